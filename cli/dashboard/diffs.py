"""The diff between two commits of a run's branch."""

import os

from msgspec import Struct

from bus.system.project import Project
from coordinator.workspaces.checkout import open_repository

_MAX_CHANGED_LINES, _MAX_FILES = 5_000, 200
_GIT_CONFIG = ("core.bigFileThreshold=1m", "core.quotePath=false")  # git treats a file over the threshold as binary
_DIFF_ARGS = ("diff-tree", "-r", "--no-renames")  # a plumbing command, which runs no external diff program


class FileDiffStat(Struct):
    path: str
    added_count: int | None = None  # None for a binary file
    removed_count: int | None = None
    is_in_patch: bool = False


class CommitDiff(Struct):
    files: list[FileDiffStat]
    omitted_count: int
    patch: str


def compute_diff(project: Project, old_commit: str, new_commit: str) -> CommitDiff:
    git = open_repository(project, os.environ)

    def run_diff(*args: str) -> bytes:
        return git.run(*_DIFF_ARGS, *args, config_overrides=_GIT_CONFIG).stdout

    rows = os.fsdecode(run_diff("--numstat", "-z", old_commit, new_commit)).split("\0")[:-1]
    files, remaining_lines = [], _MAX_CHANGED_LINES
    for added, removed, path in (row.split("\t", 2) for row in rows[:_MAX_FILES]):
        if added == "-":
            files.append(FileDiffStat(path))
            continue
        line_count = int(added) + int(removed)
        if is_in_patch := line_count <= remaining_lines:
            remaining_lines -= line_count
        files.append(FileDiffStat(path, int(added), int(removed), is_in_patch))
    paths = [file.path for file in files if file.is_in_patch]
    patch = run_diff("--patch", old_commit, new_commit, "--", *paths).decode(errors="replace") if paths else ""
    return CommitDiff(files, len(rows) - len(files), patch)
