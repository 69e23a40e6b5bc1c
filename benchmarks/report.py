"""Formats result tables, and writes them into README.md."""

import os
import platform
import re
import sqlite3
import statistics
import tempfile
from pathlib import Path

import psutil
from tabulate import tabulate

from benchmarks.measurement import ResultTable, format_milliseconds, time_call

_README_PATH = Path(__file__).resolve().with_name("README.md")


def format_markdown_table(table: ResultTable) -> str:
    grid = tabulate(table.rows, table.headings, tablefmt="github", disable_numparse=True)
    return f"{grid}\n\n{table.note}".strip()


def update_readme(part_name: str, table: ResultTable, machine: str, readme_path: Path = _README_PATH) -> None:
    """Replace the text between the markers of `part_name`, and save the table's charts next to `readme_path`."""
    start_marker, end_marker = f"<!-- {part_name} -->", f"<!-- /{part_name} -->"
    prefix, remainder = readme_path.read_text().split(start_marker)
    _, suffix = remainder.split(end_marker)
    images = "".join(f"![The table below, as a chart]({file_name})\n\n" for file_name in table.charts)
    section = f"{images}{format_markdown_table(table)}\n\n<sub>`benchmarks/run {part_name}` on {machine}</sub>"
    readme_path.write_text(f"{prefix}{start_marker}\n{section}\n{end_marker}{suffix}")
    for file_name, svg in table.charts.items():
        readme_path.with_name(file_name).write_text(svg)


def describe_machine() -> str:
    model_match = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model_match[1] if model_match else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB, "
        f"a disk that syncs in {format_milliseconds(_measure_sync_seconds())}; "
        f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}, "
        f"SQLite {sqlite3.sqlite_version}; load {os.getloadavg()[0]:.1f} beforehand."
    )


def _measure_sync_seconds() -> float:
    with tempfile.TemporaryFile() as file:

        def sync_page() -> None:
            os.pwrite(file.fileno(), os.urandom(4096), 0)
            os.fdatasync(file.fileno())

        return statistics.median(time_call(sync_page) for _ in range(100))
