"""Time per level on a Dask cluster, compared with a local party and with Dask actors."""

from functools import partial

from benchmarks.context import BenchmarkContext
from benchmarks.engine_runner import BarrierEngine
from benchmarks.measurement import ResultTable, format_milliseconds, format_speedup, measure_medians

_TARGET_SPEEDUP = 2
_CLUSTER = BarrierEngine("quest on a cluster", "cluster", 6400)
_LOCAL = BarrierEngine("quest, local", "quest", 4000)
_ACTORS = BarrierEngine("Dask actors, not durable", "dask", 1600)


def run_benchmark(context: BenchmarkContext) -> ResultTable:
    seat_count = context.select_size(16, quick=2)

    def measure_engine(engine: BarrierEngine) -> float:
        return engine.measure_level_times([seat_count], size_divisor=context.select_size(1, quick=16))[0]

    trials = {engine: partial(measure_engine, engine) for engine in (_CLUSTER, _LOCAL, _ACTORS)}
    medians = measure_medians(trials, context.get_round_count(3))
    time_rows = [(engine.label, format_milliseconds(seconds)) for engine, seconds in medians.items()]
    speedup_row = ("Actors ÷ cluster", format_speedup(medians[_ACTORS] / medians[_CLUSTER], _TARGET_SPEEDUP))
    return ResultTable((f"{seat_count} seats", "Time per level"), [*time_rows, speedup_row])
