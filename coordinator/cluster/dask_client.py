"""The Dask client, which inspects workers and submits hosts. Every call may block."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, Self

import msgspec
lazy import distributed

from bus.cluster_messages import RemoteHostConfig
from bus.errors import QuestError, UsageError
from bus.specs import Agent, Seat
from bus.text import format_count, to_single_line
from heroes.remote.dask_tasks import DASK_RESOURCE_NAME, WorkerInspection, inspect_worker, run_host

_CONNECT_TIMEOUT_SECONDS = 15
_HOST_RESOURCES = {DASK_RESOURCE_NAME: 1}


class DaskClusterClient:
    def __init__(self, address: str) -> None:
        try:
            self._dask: Any = distributed
        except ImportError:
            raise UsageError('A cluster needs Dask. In a clone of quest, run: pip install ".[cluster]"') from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        self._address = address
        with self._translate_errors():  # TLS settings come from Dask's own configuration
            self._client = self._dask.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)

    def get_local_address(self) -> str:
        """Return this machine's address on the interface that reaches the scheduler."""
        return str(self._dask.comm.get_address_host(self._client.scheduler_comm.comm.local_address))

    def inspect_workers(self, agents: Iterable[Agent]) -> dict[str, WorkerInspection | str]:
        """Return each worker's inspection, or an error message, by its address."""
        with self._translate_errors():
            results = self._client.run(inspect_worker, msgspec.json.encode(list(agents)), on_error="return")
        return {address: _decode_inspection(result) for address, result in sorted(results.items())}

    def require_capacity(self, seats: Iterable[Seat], releasing_slot_count: int) -> None:
        """`releasing_slot_count` slots are in use now, but will be free when the run starts."""
        seat_agents = [seat.hero.agent for seat in seats]
        probed_agents = {agent.name: agent for agent in seat_agents if agent.driver not in ("script", "python")}
        errors, free_count = [], releasing_slot_count
        for address, worker in self.inspect_workers(probed_agents.values()).items():
            if isinstance(worker, str):
                errors.append(f"{address}: {worker}")
            elif worker.slot_count:  # Dask may give it any seat, so it needs every agent
                free_count += worker.free_slot_count
                errors += (f"{address}: {name}: {note}" for name, (ok, note) in worker.agent_probes.items() if not ok)
        if free_count < len(seat_agents):
            errors.append(
                f"The cluster has {format_count(free_count, 'free slot')} for {format_count(len(seat_agents), 'seat')}."
                f" A worker offers N slots with `--resources {DASK_RESOURCE_NAME}=N --nthreads N`."
            )
        if errors:
            raise UsageError("\n".join(errors))

    def submit_host(self, config: RemoteHostConfig, on_exit: Callable[[str], None]) -> Callable[[], None]:
        """Return a function that cancels the task. `on_exit` receives the cause of the host's exit, on any thread."""

        def report_exit(future: Any) -> None:
            if future.status == "finished":
                on_exit(future.result())
            elif future.status == "error":
                on_exit(f"its worker could not run it: {future.exception()!r}")

        key = f"quest-{config.host.run}-{config.host.seat}-{config.host.generation}"
        with self._translate_errors():
            future = self._client.submit(run_host, msgspec.json.encode(config), key=key, resources=_HOST_RESOURCES)
            self._dask.fire_and_forget(future)  # so that the task survives a crash of the coordinator
            future.add_done_callback(report_exit)
        return lambda: future.cancel(force=True)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Dask's exceptions have no common base class
            raise QuestError(f"Cannot use the cluster at {self._address}: {to_single_line(str(error), 400)}") from None

    def close(self) -> None:
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _decode_inspection(result: bytes | Exception) -> WorkerInspection | str:
    expected = version("quest")
    if isinstance(result, Exception):
        return f"quest {expected} must be installed in this worker's environment ({to_single_line(repr(result))})"
    worker = msgspec.json.decode(result, type=WorkerInspection)
    return worker if worker.version == expected else f"it has quest {worker.version}, and this machine has {expected}"
