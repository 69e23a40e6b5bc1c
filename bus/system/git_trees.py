"""Creating, comparing, editing and merging git trees. No working file and no real index is changed.

An entry is the text "<mode> <object id>" of one path.
"""

import os
import re
import shutil
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bus.limits import MB
from bus.system.git import GitError, GitRunner
from bus.text import decode_text

ABSENT_MODE = "000000"
SUBMODULE_MODE = "160000"
SYMLINK_MODE = "120000"
_BATCH_BYTES = 64 * MB
_DIFF_OPTIONS = ("-r", "-z", "--no-renames", "--ignore-submodules=none")


class Change(NamedTuple):
    old: str
    new: str


@dataclass(frozen=True)
class TreeMergeResult:
    tree: str  # with conflict markers, if there are stages
    stages: tuple[str, ...]  # "<entry> <stage>\t<path>" for each side of each conflict
    explanations: dict[str, str]  # git's, by conflicted path; a renamed directory has one, but no stages

    @property
    def conflicted_paths(self) -> list[str]:
        return list(self.explanations)


@contextmanager
def use_temporary_index(git: GitRunner, *, copy: bool = False) -> Iterator[GitRunner]:
    """Yield a runner with a private index, which neither needs nor leaves the real `index.lock`."""
    with TemporaryDirectory(prefix="quest-index-") as directory:
        index = Path(directory, "index")
        if copy and (real_index := git.resolve_path("--git-path", "index")).exists():
            shutil.copy2(real_index, index)  # with its mtime, by which git detects racily clean entries
        yield git.extend_environment(GIT_INDEX_FILE=index)


def snapshot_worktree(git: GitRunner, select_untracked: Callable[[list[str]], list[str]] = list) -> str:
    """Return the tree of all files that are not ignored. `git` must run at the root of the working tree.

    Unlike `git add -A`, this adds a nested repository's files as regular files, and starts no git inside one,
    since a hero may have written its configuration.
    """
    with use_temporary_index(git, copy=True) as git:
        # A file counts even if it is marked assume-unchanged or skip-worktree. The setting clears the second mark.
        git = replace(git, config_overrides=(*git.config_overrides, "core.sparseCheckout=true"))
        git("update-index", "-q", "--unmerged", "--ignore-submodules", "--really-refresh", allowed_exit_codes=(0, 1))
        fields = git.read_fields("diff-files", "-z", "--name-status", "--ignore-submodules=dirty")
        status = dict(zip(fields[1::2], fields[::2], strict=True))
        _remove_paths(git, [path for path in status if status[path] == "D"])
        _add_paths(git, [path for path in status if status[path] != "D"])
        placeholders: list[str] = []
        while True:
            untracked = select_untracked(_list_untracked(git))
            _add_paths(git, [path for path in untracked if not path.endswith("/")])
            # git descends into a nested repository once the index has an entry there.
            nested = [f"{path}.quest-placeholder" for path in untracked if path.endswith("/")]
            if not nested:
                break
            _set_entries(git, dict.fromkeys(nested, write_blob(git, "")))
            placeholders += nested
        _remove_paths(git, placeholders)
        return git("write-tree")


def diff_trees(git: GitRunner, old_tree: str, new_tree: str) -> dict[str, Change]:
    """Return the old and the new entry of each path that differs."""
    if old_tree == new_tree:
        return {}
    fields = git.read_fields("diff-tree", *_DIFF_OPTIONS, old_tree, new_tree)
    return {path: _parse_change(summary) for summary, path in zip(fields[::2], fields[1::2], strict=True)}


def list_commit_changes(git: GitRunner, commits: list[str]) -> list[dict[str, Change]]:
    """Return what each commit changes. For a merge, that is what differs from all of its parents."""
    stdin, changes = "".join(f"{commit}\n" for commit in commits).encode(), list[dict[str, Change]]()
    fields = iter(
        git.read_fields("diff-tree", *_DIFF_OPTIONS, "--stdin", "--root", "-c", stdin=stdin) if commits else ()
    )
    for field in fields:
        if field.startswith(":"):
            changes[-1][next(fields)] = _parse_change(field)
        else:
            changes.append({})
    return changes


def _parse_change(summary: str) -> Change:
    words = summary.lstrip(":").split()[:-1]  # the mode in each parent and in the result, and then their ids
    modes, object_ids = words[: len(words) // 2], words[len(words) // 2 :]
    return Change(f"{modes[0]} {object_ids[0]}", f"{modes[-1]} {object_ids[-1]}")


def read_file(git: GitRunner, tree: str, path: str) -> bytes:
    """Return b"" if `tree` has no such file."""
    return git.run("cat-file", "blob", f"{tree}:{path}", allowed_exit_codes=(0, 128)).stdout


def read_sizes(git: GitRunner, entries: list[str]) -> dict[str, int]:
    output = git("cat-file", "--batch-check=%(objectsize)", stdin=_format_object_ids(entries)) if entries else ""
    return dict(zip(entries, map(int, output.split()), strict=True))


def iter_contents(git: GitRunner, sizes: Mapping[str, int]) -> Iterator[tuple[str, bytes]]:
    """Yield each entry of `sizes` with its content, which is read in batches of bounded size."""
    batches, batch_bytes = list[list[str]](), _BATCH_BYTES
    for entry, size in sizes.items():
        if batch_bytes >= _BATCH_BYTES:
            batches.append([])
            batch_bytes = 0
        batches[-1].append(entry)
        batch_bytes += size
    for batch in batches:
        output, offset = git.run("cat-file", "--batch=", stdin=_format_object_ids(batch)).stdout, 0
        for entry in batch:  # each is between two newlines
            yield entry, output[offset + 1 : offset + 1 + sizes[entry]]
            offset += sizes[entry] + 2


def _format_object_ids(entries: Iterable[str]) -> bytes:
    return "".join(f"{entry.split()[1]}\n" for entry in entries).encode()


def list_entries(git: GitRunner, tree: str) -> dict[str, str]:
    return {path: entry for path, (_, entry) in diff_trees(git, create_empty_tree(git), tree).items()}


def edit_tree(git: GitRunner, tree: str, entries: Mapping[str, str | None]) -> str:
    """Return `tree` with `entries` applied. An entry of None removes its path."""
    if not entries:
        return tree
    with use_temporary_index(git) as git:
        git("read-tree", tree)
        _set_entries(git, {path: entry or f"{ABSENT_MODE} {'0' * len(tree)}" for path, entry in entries.items()})
        return git("write-tree", "--missing-ok")  # a partial clone would otherwise fetch the unchanged files


def merge_commits(git: GitRunner, ours: str, theirs: str) -> TreeMergeResult:
    """Conflict markers are labelled with `ours` and `theirs` as they are spelled here."""
    options = ("--write-tree", "-z", "--allow-unrelated-histories")
    result = git.run("merge-tree", *options, ours, theirs, allowed_exit_codes=(0, 1))
    fields = iter(os.fsdecode(result.stdout).split("\0"))
    tree = git.get_tree_id(next(fields))  # raises if git printed no tree
    stages = tuple(iter(fields.__next__, ""))
    explanations = dict.fromkeys((stage.partition("\t")[2] for stage in stages), "")
    staged_paths = set(explanations)
    while (count := next(fields, "")).isdecimal():
        *paths, kind, message = (next(fields) for _ in range(int(count) + 2))
        if kind.startswith("CONFLICT"):
            explanations |= dict.fromkeys(staged_paths.intersection(paths) or paths[:1], message.strip())
    if result.exit_code and not explanations:
        raise GitError(f"git could not merge {theirs} into {ours}: {decode_text(result.stdout + result.stderr)}")
    return TreeMergeResult(tree, stages, explanations)


def write_blob(git: GitRunner, text: str) -> str:
    """Store `text`, and return the entry of a regular file that holds it."""
    return "100644 " + git("hash-object", "-w", "--stdin", stdin=os.fsencode(text))


def create_empty_tree(git: GitRunner) -> str:
    return git("mktree")


def list_parents(path: str) -> list[str]:
    """Return the directories that contain `path`, outermost first."""
    return [path[: match.start()] for match in re.finditer("/", path)]


def is_within(path: str, roots: Container[str]) -> bool:
    return path in roots or any(parent in roots for parent in list_parents(path))


def to_ignore_pattern(path: str) -> str:
    """Return the gitignore pattern that matches only `path`."""
    return "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?")


def _list_untracked(git: GitRunner) -> list[str]:
    result = git.extend_environment(LC_ALL="C").run("ls-files", "-z", "--others", "--exclude-standard")
    if b"could not open directory" in result.stderr:  # git only warns, and the files in it would be left out
        raise GitError(f"In {git.cwd}: {decode_text(result.stderr).strip()}")
    return os.fsdecode(result.stdout).split("\0")[:-1]


def _add_paths(git: GitRunner, paths: list[str]) -> None:
    git.write_fields("update-index", "-z", "--add", "--remove", "--replace", "--stdin", fields=paths)


def _remove_paths(git: GitRunner, paths: list[str]) -> None:
    git.write_fields("update-index", "-z", "--force-remove", "--stdin", fields=paths)


def _set_entries(git: GitRunner, entries: Mapping[str, str]) -> None:
    lines = (f"{entry}\t{path}" for path, entry in entries.items())
    git.write_fields("update-index", "-z", "--index-info", fields=lines)
