"""Dask actors, one per worker process, called concurrently at every level. Nothing is durable."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from distributed import Client, LocalCluster

from benchmarks.engines import Workload, parse_workloads

# Dask binds any unspecified address to an external interface.
LOOPBACK_OPTIONS: dict[str, Any] = {
    "host": "127.0.0.1",
    "protocol": "tcp://",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "memory_limit": 0,
    "silence_logs": logging.CRITICAL,
}


class MemberActor:
    def check_in(self, level: int) -> int:
        return level


@asynccontextmanager
async def start_actors(seat_count: int) -> AsyncIterator[list[Any]]:
    async with (
        LocalCluster(n_workers=seat_count, threads_per_worker=1, asynchronous=True, **LOOPBACK_OPTIONS) as cluster,
        Client(cluster, asynchronous=True) as client,
    ):
        await client.wait_for_workers(seat_count)
        yield [await client.submit(MemberActor, actor=True, workers=[worker]) for worker in cluster.scheduler.workers]


async def measure_seconds_per_level(workload: Workload) -> float:
    async with start_actors(workload.seat_count) as actors:
        clear_times = []
        for level in range(workload.total_levels):
            futures = [actor.check_in(level) for actor in actors]
            assert [await future for future in futures] == [level] * workload.seat_count
            clear_times.append(time.perf_counter())
    return (clear_times[-1] - clear_times[workload.warmup_levels - 1]) / workload.timed_levels


if __name__ == "__main__":
    for workload in parse_workloads():
        print(asyncio.run(measure_seconds_per_level(workload)))
