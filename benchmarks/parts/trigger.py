"""CPU use of an idle file trigger on a large tree."""

from benchmarks.context import BenchmarkContext
from benchmarks.measurement import IDLE_HEADINGS, ResultTable, format_target_result, measure_cpu_utilization, wait_until
from benchmarks.project import BenchmarkProject

_MAX_CPU_UTILIZATION = 0.01


def run_benchmark(context: BenchmarkContext) -> ResultTable:
    file_count = context.select_size(100_000, quick=1000)
    with BenchmarkProject() as project:
        project.create_file_tree(file_count)
        stage = {"id": "check", "hero": "noop", "brief": "Check in.", "permissions": {"capabilities": ["read"]}}
        trigger = {"type": "file", "paths": ["tree"], "debounce": "2s"}
        project.write_json(".crystl/sequences/watch/sequence.json", {"trigger": trigger, "stages": [stage]})
        project.run_cli("sequence", "publish", "watch")
        coordinator_pid = project.get_coordinator_pid()
        wait_until(lambda: measure_cpu_utilization(coordinator_pid, 0.5) < 0.1)  # the initial scan has finished
        utilization = measure_cpu_utilization(coordinator_pid, context.select_size(10, quick=1))
        (project.root / "tree/0/new.txt").touch()  # it must fire: a trigger that watched nothing would be cheap too
        wait_until(lambda: project.run_json("runs"))
    target = f"< {_MAX_CPU_UTILIZATION:.0%}", format_target_result(utilization < _MAX_CPU_UTILIZATION)
    row = (f"A file trigger on {file_count:,} files", f"{utilization:.2%} of a core", *target)
    return ResultTable(IDLE_HEADINGS, [row])
