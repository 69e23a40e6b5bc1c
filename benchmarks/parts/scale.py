"""Time per check-in with many seats, levels or past runs."""

from functools import partial

from benchmarks.context import BenchmarkContext
from benchmarks.engines import Workload
from benchmarks.engines.quest import measure_seconds_per_level
from benchmarks.history_setup import add_past_runs
from benchmarks.measurement import COMPARISON_HEADINGS, ResultTable, build_comparison_row, measure_medians
from benchmarks.project import BenchmarkProject

_MAX_RATIO = 1.5


def _measure_check_in(project: BenchmarkProject, workload: Workload) -> float:
    return measure_seconds_per_level(project, workload) / workload.seat_count


def _measure_in_new_project(workload: Workload) -> float:
    with BenchmarkProject() as project:
        return _measure_check_in(project, workload)


def run_benchmark(context: BenchmarkContext) -> ResultTable:
    small_party = context.select_size(Workload(16, 100), quick=Workload(2, 10))
    large_party = context.select_size(Workload(256, 100), quick=Workload(8, 10))
    short_run = Workload(1, 250)
    long_run = Workload(1, context.select_size(8334, quick=500))  # with its warm-up, the limit of 10,000 levels
    with BenchmarkProject() as project_with_history:
        add_past_runs(project_with_history, context.past_run_count)
        trials = {
            "small": partial(_measure_in_new_project, small_party),
            "large": partial(_measure_in_new_project, large_party),
            "short": partial(_measure_in_new_project, short_run),
            "history": partial(_measure_check_in, project_with_history, short_run),
        }
        times = measure_medians(trials, context.get_round_count(3))
    times["long"] = _measure_in_new_project(long_run)
    comparisons = (
        (f"{large_party.seat_count} seats", times["large"], f"{small_party.seat_count} seats", times["small"]),
        (f"{long_run.total_levels:,} levels", times["long"], f"{short_run.total_levels:,} levels", times["short"]),
        (f"{context.past_run_count:,} past runs", times["history"], "none", times["short"]),
    )
    rows = [build_comparison_row(*comparison, _MAX_RATIO) for comparison in comparisons]
    return ResultTable(("A check-in with", *COMPARISON_HEADINGS[1:]), rows)
