"""Overhead per stage, in a short sequence and in long ones."""

from functools import partial

from benchmarks.context import BenchmarkContext
from benchmarks.measurement import COMPARISON_HEADINGS, ResultTable, build_comparison_row, measure_medians
from benchmarks.project import BenchmarkProject

_MAX_RATIO = 1.5


def _measure_seconds_per_stage(stage_count: int) -> float:
    with BenchmarkProject() as project:
        project.publish_sequence("bench", stage_count)
        run_id = project.run_json("sequence", "run", "bench")["run"]
        return project.get_seconds_per_level(run_id, warmup_levels=stage_count // 5)


def run_benchmark(context: BenchmarkContext) -> ResultTable:
    stage_counts = context.select_size((10, 100, 1000), quick=(10, 30))
    trials = {count: partial(_measure_seconds_per_stage, count) for count in stage_counts}
    medians = measure_medians(trials, context.get_round_count(3))
    reference = f"One of {stage_counts[0]}", medians[stage_counts[0]]
    rows = [
        build_comparison_row(f"One stage of {count:,}", medians[count], *reference, _MAX_RATIO)
        for count in stage_counts[1:]
    ]
    return ResultTable(COMPARISON_HEADINGS, rows)
