"""Time per level, compared with other durable engines and with quest's libraries alone."""

import statistics
from collections.abc import Mapping, Sequence
from importlib.metadata import version

from benchmarks.chart import render_barrier_chart
from benchmarks.context import BenchmarkContext
from benchmarks.engine_runner import BarrierEngine
from benchmarks.measurement import ResultTable, format_milliseconds, format_speedup, format_target_result

type EngineTimes = Mapping[BarrierEngine, Sequence[float]]  # seconds per level, for each seat count

_TARGET_SPEEDUP, _TARGET_SEAT_COUNTS = 2, (4, 16, 64)
_MAX_BASELINE_RATIO, _BASELINE_SEAT_COUNTS = 1.5, (16, 64)

_QUEST = BarrierEngine("quest", "quest", 4000)
_QUEST_VERBOSE = BarrierEngine("quest, printing every check-in", "quest_verbose", 4000, round_interval=5)
_BASELINE = BarrierEngine("Baseline", "baseline", 6400)
_PEERS = (
    BarrierEngine("Restate", "restate", 3200, "restate-sdk", server_program="restate-server"),
    BarrierEngine("LangGraph", "langgraph", 1280, "langgraph"),
    BarrierEngine("DBOS", "dbos", 512, "dbos", round_interval=5),
    BarrierEngine("Temporal", "temporal", 128, "temporalio", server_program="temporal", round_interval=5),
)


def run_benchmark(context: BenchmarkContext) -> ResultTable:
    seat_counts, size_divisor = context.select_size((1, 4, 16, 64), quick=(1, 4)), context.select_size(1, quick=8)
    peers = [peer for peer in _PEERS if peer.is_available]
    rounds = [
        {
            engine: engine.measure_level_times(seat_counts, size_divisor)
            for engine in (_QUEST_VERBOSE, _BASELINE, _QUEST, *peers)
            if round_index % engine.round_interval == 0
        }
        for round_index in range(context.get_round_count(15))
    ]
    medians = {engine: _compute_medians(engine, rounds) for engine in rounds[0]}

    def build_time_row(engine: BarrierEngine) -> Sequence[str]:
        cells = map(format_milliseconds, medians[engine]) if engine in medians else ["missing"] * len(seat_counts)
        return engine.label, *cells

    rows = [
        *map(build_time_row, (_QUEST, *_PEERS, _BASELINE)),
        *_build_ratio_rows(seat_counts, medians, rounds),
        build_time_row(_QUEST_VERBOSE),
    ]
    versions = ", ".join(f"{peer.distribution} {version(peer.distribution)}" for peer in peers if peer.distribution)
    chart = render_barrier_chart(seat_counts, {engine.label: medians[engine] for engine in (_QUEST, *peers, _BASELINE)})
    headings = ("Time per level, with seats", *map(str, seat_counts))
    return ResultTable(headings, rows, note=f"{versions}.", charts={"barrier.svg": chart})


def _compute_medians(engine: BarrierEngine, rounds: Sequence[EngineTimes]) -> list[float]:
    samples = (times[engine] for times in rounds if engine in times)
    return list(map(statistics.median, zip(*samples, strict=True)))


def _compute_speedup(times: EngineTimes, column: int) -> float:
    return min(times[peer][column] for peer in _PEERS if peer in times) / times[_QUEST][column]


def _build_ratio_rows(
    seat_counts: Sequence[int], medians: EngineTimes, rounds: Sequence[EngineTimes]
) -> list[Sequence[str]]:
    speedup_row, range_row, baseline_row = ["Fastest peer ÷ quest"], ["Range over the rounds"], ["quest ÷ baseline"]
    for column, seat_count in enumerate(seat_counts):
        speedup = _compute_speedup(medians, column)
        has_target = seat_count in _TARGET_SEAT_COUNTS
        speedup_row.append(format_speedup(speedup, _TARGET_SPEEDUP) if has_target else f"{speedup:.2f}×")

        round_speedups = [_compute_speedup(times, column) for times in rounds]
        range_row.append(f"{min(round_speedups):.1f}× to {max(round_speedups):.1f}×")

        ratio = medians[_QUEST][column] / medians[_BASELINE][column]
        aim = f" (aim ≤ {_MAX_BASELINE_RATIO}×: {format_target_result(ratio <= _MAX_BASELINE_RATIO)})"
        baseline_row.append(f"{ratio:.2f}×{aim if seat_count in _BASELINE_SEAT_COUNTS else ''}")
    return [speedup_row, range_row, baseline_row]
