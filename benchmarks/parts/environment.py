"""The time that 20,000 dependency files add to the start of a sealed run, for each worktree."""

import os
import time
from functools import partial

from benchmarks.context import BenchmarkContext
from benchmarks.measurement import ResultTable, format_milliseconds, format_target_result, measure_medians, time_call
from benchmarks.project import BenchmarkProject

_TARGET_SECONDS = 1
_FILES_PER_DIRECTORY, _FILE_BYTES = 10, 4096


def _create_project(context: BenchmarkContext, file_count: int) -> BenchmarkProject:
    project = context.enter_context(BenchmarkProject())
    project.write_questline(1)
    (project.root / ".gitignore").write_text("node_modules/\n")
    project.create_repository()
    for index in range(file_count):
        directory = project.root / f"node_modules/package-{index // _FILES_PER_DIRECTORY}"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"{index}.js").write_bytes(os.urandom(_FILE_BYTES))
    return project


def _time_start(project: BenchmarkProject, seat_count: int) -> float:
    os.sync()  # or this sample would wait for the files of the previous one
    started_at = time.monotonic()
    process = project.spawn_cli("start", "--template", "bench", "--heroes", f"held:{seat_count}", "--sealed")
    seconds = project.hero_controller.wait_for_heroes(seat_count) - started_at
    project.hero_controller.release_all()
    process.wait()
    return seconds


def _time_plain_copy(project: BenchmarkProject) -> float:
    os.sync()
    return time_call(project.run_command, "cp", "-a", "node_modules", f"../copy-{time.monotonic_ns()}")


def run_benchmark(context: BenchmarkContext) -> ResultTable:
    file_count, seat_counts = context.select_size(20_000, quick=100), (1, 4)
    projects = {count: _create_project(context, count) for count in (0, file_count)}
    trials = {
        (files, seats): partial(_time_start, projects[files], seats) for files in projects for seats in seat_counts
    }
    medians = measure_medians(
        {**trials, (0, 0): partial(_time_plain_copy, projects[file_count])}, context.get_round_count(5)
    )
    table = ResultTable(("Seats", "No dependencies", f"{file_count:,} files", "Added per seat", "Target", "Result"))
    for seat_count in seat_counts:
        without, with_files = medians[0, seat_count], medians[file_count, seat_count]
        added = (with_files - without) / seat_count
        times = map(format_milliseconds, (without, with_files, added))
        table.rows.append(
            (str(seat_count), *times, f"< {_TARGET_SECONDS} s", format_target_result(added < _TARGET_SECONDS))
        )
    table.note = f"One `cp -a` of the same files takes {format_milliseconds(medians[0, 0])}."
    return table
