"""CPU and memory use of a party that waits for one of its heroes."""

import psutil

from benchmarks.context import BenchmarkContext
from benchmarks.measurement import IDLE_HEADINGS, ResultTable, format_target_result, measure_cpu_utilization, wait_until
from benchmarks.project import BenchmarkProject

_MAX_CPU_UTILIZATION = 0.005
_MAX_HOST_MEGABYTES = 25


def _measure_host_megabytes(pid: int) -> float:
    """Include the host's watchdog shell."""
    host = psutil.Process(pid)
    return sum(process.memory_full_info().pss for process in (host, *host.children())) / 1e6


def run_benchmark(context: BenchmarkContext) -> ResultTable:
    seats_per_kind, table = context.select_size(8, quick=2), ResultTable(IDLE_HEADINGS)
    with BenchmarkProject() as project:
        project.start_detached(f"held,noop:{seats_per_kind - 1},shell:{seats_per_kind}", level_count=1)
        project.hero_controller.wait_for_heroes(1)
        wait_until(lambda: sum(hero["state"] == "working" for hero in project.run_json("status")["heroes"]) == 1)
        host_pids = {hero["name"]: hero["pid"] for hero in project.run_json("status")["heroes"]}
        coordinator_pid = project.get_coordinator_pid()

        utilization = measure_cpu_utilization(coordinator_pid, context.select_size(10, quick=1))
        target = f"< {_MAX_CPU_UTILIZATION:.1%}", format_target_result(utilization < _MAX_CPU_UTILIZATION)
        table.rows.append((f"A party of {len(host_pids)}, in total", f"{utilization:.2%} of a core", *target))

        for kind, hero in (("Python", "noop"), ("script", "shell")):
            megabytes = max(_measure_host_megabytes(pid) for seat, pid in host_pids.items() if seat.startswith(hero))
            target = f"< {_MAX_HOST_MEGABYTES} MB", format_target_result(megabytes < _MAX_HOST_MEGABYTES)
            table.rows.append((f"The largest host of a {kind} hero", f"{megabytes:.1f} MB (PSS)", *target))

        megabytes = psutil.Process(coordinator_pid).memory_full_info().pss / 1e6
        table.rows.append(("The coordinator", f"{megabytes:.1f} MB (PSS)", "", ""))
    return table
