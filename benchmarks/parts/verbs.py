"""The most frequent commands, each as a new process."""

from benchmarks.context import BenchmarkContext
from benchmarks.measurement import (
    COMPARISON_HEADINGS,
    ResultTable,
    build_comparison_row,
    make_timed_trial,
    measure_medians,
    time_call,
)
from benchmarks.project import BenchmarkProject

_WARMUP_ROUNDS = 2
_PYTHON_LABEL, _IMPORTS_LABEL = "`python -c pass`", "Importing typer, pyzmq and msgspec"
_TARGETS = (
    ("`quest_level complete`", _PYTHON_LABEL, 1.2),
    ("`quest_level status`", _PYTHON_LABEL, 1.2),
    ("`quest status`", _IMPORTS_LABEL, 1.5),
)


def run_benchmark(context: BenchmarkContext) -> ResultTable:
    round_count = context.get_round_count(21)
    with BenchmarkProject() as project:
        project.start_detached("held", _WARMUP_ROUNDS + round_count + 1)
        controller = project.hero_controller
        controller.wait_for_heroes(1)
        verb_path = controller.waiting_heroes[0].toolkit_directory / "quest_level"

        def time_check_in() -> float:
            """This is the level's only check-in, so it is synced to disk and clears the level."""
            seconds = time_call(project.run_command, verb_path, "complete")
            controller.release_all()
            controller.wait_for_heroes(1)
            return seconds

        trials = {
            _PYTHON_LABEL: make_timed_trial(project.run_python, "pass"),
            "`quest_level complete`": time_check_in,
            "`quest_level status`": make_timed_trial(project.run_command, verb_path, "status"),
            _IMPORTS_LABEL: make_timed_trial(project.run_python, "import typer, zmq, msgspec"),
            "`quest status`": make_timed_trial(project.run_cli, "status"),
        }
        medians = measure_medians(trials, round_count, warmup_rounds=_WARMUP_ROUNDS)
    rows = [
        build_comparison_row(label, medians[label], reference, medians[reference], max_ratio)
        for label, reference, max_ratio in _TARGETS
    ]
    return ResultTable(COMPARISON_HEADINGS, rows)
