"""Reading files, directories and git history."""

import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from bus.errors import QuestError
from heroes.builtin.bench import MAX_RESULT_CHARACTERS, Bench, Proposal, ResolvedToolPath
from heroes.builtin.tools.subprocesses import DIFF_ARGUMENTS, EXCLUDE_CRYSTL_PATHSPEC, create_git_runner

_PAGE_CHARACTERS = MAX_RESULT_CHARACTERS - 200  # leaves space for the continuation hint
_MAX_MATCH_CHARACTERS = 300
_GIT_QUERIES = {
    "status": ("status", "--short", "--branch", "--ignore-submodules=dirty"),
    "diff": DIFF_ARGUMENTS,
    "log": ("log", "--max-count=100", "--no-show-signature", "--date=short", "--format=%h %ad %an%d %s"),
}


def propose_repository_read(
    bench: Bench,
    path: str = ".",
    line: int = 1,
    search: str = "",
    git: Literal["status", "diff", "log"] | None = None,
    revisions: str = "",
) -> Proposal:
    """Read a file, list a directory's files, search them, or query git about them.

    Args:
        path: A file or directory in the workspace, $QUEST_INPUTS or $CRYSTL_STAGE_DIR.
        line: The line to continue from, in a long result.
        search: Show only the lines that contain this text, ignoring case.
        git: Show git's status, diff or log instead of the files.
        revisions: For a diff or a log, such as v1.0..HEAD. A diff is against HEAD by default.
    """
    target = bench.locate(path)
    if git:
        args, runner = _build_git_query(git, revisions, target), create_git_runner(bench)
        return Proposal(shlex.join(["git", *args]), lambda: _format_page(_split_lines(runner(*args)), line))
    if not target.path.exists():
        raise QuestError(f"There is no file or directory {target.name}.")
    return Proposal(
        f"search {target.name} for {search!r}" if search else f"read {target.name}",
        lambda: _format_page(_search_files(bench, target, search) if search else _read_lines(bench, target), line),
        approval_mode=target.approval_mode,
    )


def _build_git_query(query: str, revisions: str, target: ResolvedToolPath) -> list[str]:
    if target.is_stage_path:
        raise QuestError("`git` applies only to paths in the workspace.")
    names = revisions.split() or (["HEAD"] if query == "diff" else [])
    if any(name.startswith("-") or ":" in name for name in names):
        raise QuestError("`revisions` takes commits and ranges, and no options or paths.")
    pathspecs = (f":(literal){target.name}", EXCLUDE_CRYSTL_PATHSPEC)
    return [*_GIT_QUERIES[query], *(() if query == "status" else names), "--", *pathspecs]


def _read_lines(bench: Bench, target: ResolvedToolPath) -> Iterable[str]:
    if target.path.is_dir():
        return (file.name for file in _iter_files(bench, target))
    return _split_lines(target.read_text())


def _search_files(bench: Bench, target: ResolvedToolPath, text: str) -> Iterator[str]:
    folded_text = text.casefold()
    for file in _iter_files(bench, target) if target.path.is_dir() else [target]:
        with suppress(QuestError, OSError):
            for line_number, line in enumerate(_split_lines(file.read_text()), 1):
                if folded_text in line.casefold():
                    yield f"{file.name}:{line_number}: {line[:_MAX_MATCH_CHARACTERS]}"


def _iter_files(bench: Bench, directory: ResolvedToolPath) -> Iterator[ResolvedToolPath]:
    """Yield the files that the hero may read and git does not ignore."""
    names: list[str] = []
    if not directory.is_stage_path:
        with suppress(QuestError):  # there is no repository, or no git
            args = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", f":(literal){directory.name}")
            names = sorted(set(create_git_runner(bench).read_fields(*args)))
    for path in [bench.workspace / name for name in names] or _walk_files(directory.path):
        with suppress(QuestError):
            yield bench.locate(str(path))


def _walk_files(directory: Path) -> Iterator[Path]:
    for parent, subdirectories, file_names in os.walk(directory):
        subdirectories[:] = sorted(name for name in subdirectories if name != ".git")
        yield from (Path(parent, name) for name in sorted(file_names))


def _split_lines(text: str) -> list[str]:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\n").split("\n")


def _format_page(lines: Iterable[str], first_line_number: int) -> str:
    page: list[str] = []
    capacity = _PAGE_CHARACTERS
    for line_number, line in enumerate(lines, 1):
        if line_number < first_line_number:
            continue
        if page and len(line) > capacity:
            page.append(f"[There is more: ask again with line={line_number}.]")
            break
        page.append(line if len(line) <= capacity else f"{line[:capacity]} [The line is truncated.]")
        capacity -= len(line) + 1
    return "\n".join(page) or "[No output.]"
