"""Restate's server and one service handler, which gathers one durable step per seat at every level."""

import asyncio
import logging
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory

import httpx2
import restate
import tenacity

from benchmarks.engines import time_workloads

# Fixed ports are safe, because benchmarks/run has its own network namespace.
_HOST, _INGRESS_PORT, _ADMIN_PORT, _SERVICE_PORT = "127.0.0.1", 8080, 9070, 9080
_TIMEOUT_SECONDS = 120
_SERVER_SETTINGS = {
    "RESTATE_BIND_IP": _HOST,
    "RESTATE_ADVERTISED_HOST": _HOST,
    "RESTATE_LISTEN_MODE": "tcp",
    "RESTATE_DEFAULT_NUM_PARTITIONS": "1",  # an invocation runs on one partition, so others would only add load
    "RESTATE_DISABLE_TELEMETRY": "true",
    "RESTATE_LOG_FILTER": "error",
}

service = restate.Service("barrier")


async def check_in(seat: int) -> int:
    return seat


@service.handler()
async def run_levels(context: restate.Context, sizes: dict[str, int]) -> int:
    """Return the number of check-ins. A step per seat is faster than a service call per seat."""
    seats, check_in_count = range(sizes["seat_count"]), 0
    for _ in range(sizes["level_count"]):
        steps = [context.run_typed("check_in", check_in, seat=seat) for seat in seats]
        check_in_count += len(await restate.gather(*steps))
    return check_in_count


@contextmanager
def run_server() -> Iterator[None]:
    env = os.environ | _SERVER_SETTINGS
    with (
        TemporaryDirectory() as directory,
        subprocess.Popen([env["SERVER_PATH"]], cwd=directory, env=env, stdout=subprocess.DEVNULL) as server,
    ):
        try:
            yield
        finally:
            server.kill()


async def invoke_handler(client: httpx2.AsyncClient, seat_count: int, level_count: int) -> None:
    sizes = {"seat_count": seat_count, "level_count": level_count}
    response = await client.post(f"http://{_HOST}:{_INGRESS_PORT}/barrier/run_levels", json=sizes)
    assert response.raise_for_status().json() == seat_count * level_count


@tenacity.retry(wait=tenacity.wait_fixed(0.1), stop=tenacity.stop_after_delay(_TIMEOUT_SECONDS), reraise=True)
async def register_service(client: httpx2.AsyncClient) -> None:
    """Retry until the server has started and can invoke the handler."""
    deployment = {"uri": f"http://{_HOST}:{_SERVICE_PORT}"}
    (await client.post(f"http://{_HOST}:{_ADMIN_PORT}/deployments", json=deployment)).raise_for_status()
    await invoke_handler(client, seat_count=1, level_count=1)


async def main() -> None:
    logging.disable(logging.INFO)  # uvicorn writes its access log to stdout, which holds the results
    serve_task = asyncio.create_task(restate.serve(restate.app([service]), host=_HOST, port=_SERVICE_PORT))
    with run_server():
        async with httpx2.AsyncClient(timeout=_TIMEOUT_SECONDS, trust_env=False) as client:
            await register_service(client)
            await time_workloads(partial(invoke_handler, client))
    signal.raise_signal(signal.SIGTERM)  # the documented way to stop restate.serve
    await serve_task


if __name__ == "__main__":
    asyncio.run(main())
