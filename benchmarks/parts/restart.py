"""Time from killing the coordinator until a long run continues, compared with a cold start."""

import os
import signal
import time
from functools import partial

from benchmarks.context import BenchmarkContext
from benchmarks.history_setup import PARTY_SIZE
from benchmarks.measurement import COMPARISON_HEADINGS, ResultTable, Trial, build_comparison_row, measure_medians
from benchmarks.parts.start import time_cold_start
from benchmarks.project import BenchmarkProject


def _time_restart(project: BenchmarkProject) -> float:
    """The party checks in while no coordinator runs. The sample ends when every hero has its next prompt."""
    os.kill(project.get_coordinator_pid(), signal.SIGKILL)
    started_at = time.monotonic()
    project.hero_controller.release_all()
    project.spawn_cli("daemon", "run")
    return project.hero_controller.wait_for_heroes(PARTY_SIZE) - started_at


def run_benchmark(context: BenchmarkContext) -> ResultTable:
    trials: dict[str, Trial] = {"restart": partial(_time_restart, context.large_project), "cold": time_cold_start}
    medians = measure_medians(trials, context.get_round_count(5))
    label = f"Restart with {context.event_count:,} events"
    row = build_comparison_row(label, medians["restart"], "Cold start", medians["cold"], max_ratio=2)
    return ResultTable(COMPARISON_HEADINGS, [row])
