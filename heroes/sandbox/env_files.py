"""Finding a project's private environment files, such as `.env`."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from bus.system.git import GitError, GitRunner

_ENV_FILE_NAME = re.compile(r"(?!.*\.(example|sample|template)\b)(\.env\..*|.*\.env|\.envrc)")
_SKIPPED_DIRECTORIES = (".git", "node_modules", "site-packages")
_MAX_DEPTH = 4  # bounds the time that a large tree adds to each stage


def find_env_files(directories: Iterable[Path], hidden_paths: Collection[Path]) -> frozenset[Path]:
    """Return the real paths of the untracked environment files in `directories` and in their repositories.

    A tracked file is readable from git's history anyway, and masking it would make it appear modified.
    """
    real_directories, hidden = set(map(Path.resolve, directories)), set(map(Path.resolve, hidden_paths))
    files: set[Path] = set()
    for root in real_directories | set(map(_find_repository_root, real_directories)):
        if candidates := set(_iter_env_files(root, hidden)):
            files |= candidates - _list_tracked_files(root)
    return frozenset(files)


def _find_repository_root(directory: Path) -> Path:
    root = next((path for path in (directory, *directory.parents) if os.path.exists(path / ".git")), directory)
    return directory if Path.home().is_relative_to(root) else root


def _iter_env_files(root: Path, hidden: set[Path]) -> Iterator[Path]:
    for directory, subdirectories, names in root.walk():
        is_deepest = len(directory.parts) - len(root.parts) >= _MAX_DEPTH
        subdirectories[:] = [
            name
            for name in subdirectories
            if not (is_deepest or name in _SKIPPED_DIRECTORIES or directory / name in hidden)
        ]
        paths = (directory / name for name in filter(_ENV_FILE_NAME.fullmatch, names))
        yield from (path.resolve() for path in paths if os.path.isfile(path))


def _list_tracked_files(root: Path) -> set[Path]:
    git = GitRunner(root, {"PATH": os.environ.get("PATH", os.defpath)})
    try:
        return {root / name for name in git.read_fields("-c", "core.fsmonitor=", "ls-files", "-z", "--", "*.env*")}
    except GitError:  # there is no repository, or no git
        return set()
