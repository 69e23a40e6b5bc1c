"""Temporal's development server on SQLite: a workflow that gathers one activity per seat at every level."""

import asyncio
import os
from datetime import timedelta
from tempfile import TemporaryDirectory
from uuid import uuid4

from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.engines import time_workloads

_TASK_QUEUE = "barrier"
_ACTIVITY_TIMEOUT = timedelta(minutes=5)
_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL")
_SETTINGS = (
    "frontend.enableServerVersionCheck=false",
    # These two keep an activity from waiting in the server's queues.
    "system.enableActivityEagerExecution=true",
    "history.transferProcessorMaxPollRPS=10000",
)


@activity.defn
async def check_in(seat: int) -> int:
    return seat


@workflow.defn
class BarrierWorkflow:
    @workflow.run
    async def run_levels(self, seat_count: int, level_count: int) -> None:
        for _ in range(level_count):
            check_ins = (
                workflow.execute_activity(check_in, seat, start_to_close_timeout=_ACTIVITY_TIMEOUT)
                for seat in range(seat_count)
            )
            await asyncio.gather(*check_ins)


async def main(directory: str) -> None:
    server = await WorkflowEnvironment.start_local(
        dev_server_existing_path=os.environ["SERVER_PATH"],
        dev_server_database_filename=f"{directory}/log.db",
        dev_server_log_level="never",
        dev_server_extra_args=[
            *(f"--sqlite-pragma={pragma}" for pragma in _PRAGMAS),
            *(f"--dynamic-config-value={setting}" for setting in _SETTINGS),
        ],
    )
    worker = Worker(
        server.client,
        task_queue=_TASK_QUEUE,
        workflows=[BarrierWorkflow],
        activities=[check_in],
        workflow_runner=UnsandboxedWorkflowRunner(),
    )

    async def run_workflow(seat_count: int, level_count: int) -> None:
        await server.client.execute_workflow(
            BarrierWorkflow.run_levels, args=(seat_count, level_count), id=uuid4().hex, task_queue=_TASK_QUEUE
        )

    async with server, worker:
        await time_workloads(run_workflow)


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        asyncio.run(main(directory))
