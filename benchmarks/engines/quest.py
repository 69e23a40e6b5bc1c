"""The installed `quest`, with a process for each Python hero."""

import os

from benchmarks.engines import Workload, parse_workloads
from benchmarks.project import BenchmarkProject


def measure_seconds_per_level(project: BenchmarkProject, workload: Workload, *, verbose: bool = False) -> float:
    output_options = () if verbose else ("--json",)  # like the peers, `--json` prints nothing until the end
    project.write_questline(workload.total_levels)
    project.run_cli("start", "--template", "bench", "--heroes", f"noop:{workload.seat_count}", *output_options)
    return project.get_seconds_per_level(warmup_levels=workload.warmup_levels)


def main(*, verbose: bool) -> None:
    for workload in parse_workloads():
        with BenchmarkProject() as project:
            print(measure_seconds_per_level(project, workload, verbose=verbose))
    os.sync()  # otherwise the next engine's syncs would wait for the attempt directories to be written


if __name__ == "__main__":
    main(verbose=False)
