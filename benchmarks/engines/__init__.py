"""The barrier workload on each engine: members that do no work pass through levels, and each check-in is durable.

Each engine is a program. `python -m benchmarks.engines.baseline 16:200 64:50` runs 200 levels with 16 seats and
then 50 with 64, and prints the seconds per level of each.
"""

import sys
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple


class Workload(NamedTuple):
    seat_count: int
    timed_levels: int

    @property
    def warmup_levels(self) -> int:
        return max(1, self.timed_levels // 5)

    @property
    def total_levels(self) -> int:
        return self.warmup_levels + self.timed_levels


def parse_workloads() -> list[Workload]:
    return [Workload(*map(int, argument.split(":"))) for argument in sys.argv[1:]]


async def time_workloads(run_levels: Callable[[int, int], Awaitable[object]]) -> None:
    """Print the seconds per level of `run_levels(seat_count, level_count)` for each workload, after a warm-up call."""
    for workload in parse_workloads():
        await run_levels(workload.seat_count, workload.warmup_levels)
        started_at = time.perf_counter()
        await run_levels(workload.seat_count, workload.timed_levels)
        print((time.perf_counter() - started_at) / workload.timed_levels)
