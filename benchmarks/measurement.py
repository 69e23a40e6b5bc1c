"""Takes samples, and compares them with targets."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import psutil

type Trial = Callable[[], float]  # takes one sample, in seconds

COMPARISON_HEADINGS = ("Measure", "Time", "Reference", "Time", "Ratio", "Target", "Result")
IDLE_HEADINGS = ("Idle", "Usage", "Target", "Result")
_WAIT_TIMEOUT_SECONDS = 120


@dataclass
class ResultTable:
    headings: Sequence[str]
    rows: list[Sequence[str]] = field(default_factory=list)
    note: str = ""
    charts: dict[str, str] = field(default_factory=dict)  # SVG text by file name


def time_call(function: Callable[..., object], *args: object, **kwargs: object) -> float:
    started_at = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - started_at


def make_timed_trial(function: Callable[..., object], *args: object, **kwargs: object) -> Trial:
    return lambda: time_call(function, *args, **kwargs)


def measure_medians[K](trials: Mapping[K, Trial], round_count: int, *, warmup_rounds: int = 0) -> dict[K, float]:
    """Return each trial's median. The trials are interleaved, so that a change in load affects all of them."""
    rounds = [[trial() for trial in trials.values()] for _ in range(warmup_rounds + round_count)][warmup_rounds:]
    return dict(zip(trials, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def measure_cpu_utilization(pid: int, duration_seconds: float) -> float:
    """Return the fraction of one core that `pid` and its descendants use over the next `duration_seconds`."""
    root = psutil.Process(pid)
    processes = [root, *root.children(recursive=True)]

    def read_cpu_seconds() -> float:
        return sum(sum(process.cpu_times()[:4]) for process in processes)

    initial_cpu_seconds = read_cpu_seconds()
    time.sleep(duration_seconds)
    return (read_cpu_seconds() - initial_cpu_seconds) / duration_seconds


def wait_until[T](condition: Callable[[], T]) -> T:
    deadline = time.monotonic() + _WAIT_TIMEOUT_SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was still false after {_WAIT_TIMEOUT_SECONDS} s")
        time.sleep(0.05)
    return value


def format_milliseconds(seconds: float) -> str:
    """Format to three significant digits, or to the millisecond above one second."""
    decimal_places = sum(seconds < bound for bound in (0.001, 0.01, 0.1))
    return f"{seconds * 1000:,.{decimal_places}f} ms"


def format_target_result(met: bool) -> str:
    return "met" if met else "**missed**"


def format_speedup(speedup: float, target: float) -> str:
    return f"{speedup:.2f}× (target ≥ {target}×: {format_target_result(speedup >= target)})"


def build_comparison_row(
    label: str, seconds: float, reference_label: str, reference_seconds: float, max_ratio: float
) -> Sequence[str]:
    """Build a row for COMPARISON_HEADINGS. The target is `seconds <= max_ratio * reference_seconds`."""
    cells = (label, format_milliseconds(seconds), reference_label, format_milliseconds(reference_seconds))
    return *cells, *_build_ratio_cells(seconds / reference_seconds, max_ratio)


def build_scaling_table(
    heading: str, times: Mapping[str, tuple[float, float]], note: str, max_ratio: float | None = None
) -> ResultTable:
    """Tabulate `times` in the small and the large project. `max_ratio` adds a target for large ÷ small."""
    table = ResultTable((heading, "Small", "Large", "Ratio", *(("Target", "Result") if max_ratio else ())), note=note)
    for label, (small, large) in times.items():
        ratio_cells = _build_ratio_cells(large / small, max_ratio) if max_ratio else (f"{large / small:.2f}×",)
        table.rows.append((label, format_milliseconds(small), format_milliseconds(large), *ratio_cells))
    return table


def _build_ratio_cells(ratio: float, max_ratio: float) -> Sequence[str]:
    return f"{ratio:.2f}×", f"≤ {max_ratio}×", format_target_result(ratio <= max_ratio)
