"""The installed `quest` on a local Dask cluster of two workers."""

import math

from distributed import LocalCluster

from benchmarks.engines import Workload, parse_workloads
from benchmarks.engines.dask import LOOPBACK_OPTIONS
from benchmarks.project import BenchmarkProject


def measure_seconds_per_level(project: BenchmarkProject, workload: Workload) -> float:
    slots = math.ceil(workload.seat_count / 2)
    project.write_questline(workload.total_levels)
    project.create_repository()
    with LocalCluster(n_workers=2, threads_per_worker=slots, resources={"hero": slots}, **LOOPBACK_OPTIONS) as cluster:
        options = ("--heroes", f"noop:{workload.seat_count}", "--cluster", cluster.scheduler_address)
        project.run_cli("start", "--template", "bench", *options, "--json")
    return project.get_seconds_per_level(warmup_levels=workload.warmup_levels)


if __name__ == "__main__":
    for workload in parse_workloads():
        with BenchmarkProject() as project:
            print(measure_seconds_per_level(project, workload))
