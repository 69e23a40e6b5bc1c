"""Time from a cold start until four heroes are running, compared with LangGraph's startup."""

import sys
import time
from functools import partial

from benchmarks.context import BenchmarkContext
from benchmarks.history_setup import PARTY_SIZE
from benchmarks.measurement import COMPARISON_HEADINGS, ResultTable, Trial, build_comparison_row, measure_medians
from benchmarks.project import BenchmarkProject


def time_cold_start() -> float:
    """Start a quest in a project that has no coordinator and no store."""
    with BenchmarkProject() as project:
        project.write_questline(3)
        started_at = time.monotonic()
        project.spawn_cli("start", "--template", "bench", "--heroes", f"held:{PARTY_SIZE}")
        return project.hero_controller.wait_for_heroes(PARTY_SIZE) - started_at


def _time_langgraph_start(project: BenchmarkProject) -> float:
    started_at = time.monotonic()
    output = project.run_command(sys.executable, "-P", "-m", "benchmarks.engines.langgraph_start", str(PARTY_SIZE))
    return float(output) - started_at


def run_benchmark(context: BenchmarkContext) -> ResultTable:
    with BenchmarkProject() as project:
        trials: dict[str, Trial] = {"quest": time_cold_start, "langgraph": partial(_time_langgraph_start, project)}
        medians = measure_medians(trials, context.get_round_count(15), warmup_rounds=1)
    label = "`quest start` to four heroes running"
    row = build_comparison_row(label, medians["quest"], "LangGraph", medians["langgraph"], max_ratio=1)
    return ResultTable(COMPARISON_HEADINGS, [row])
