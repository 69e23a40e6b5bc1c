"""The untracked files that a worktree needs: those in `.worktreeinclude`, agents' instructions, and build output."""

import os
from collections.abc import Container
from pathlib import Path

from bus.errors import UsageError
from bus.system.git import GitRunner
from bus.system.git_trees import is_within
from bus.text import decode_text

INCLUDE_FILE_NAME = ".worktreeinclude"
_PERSONAL_NAMES = ("CLAUDE.local.md", "AGENTS.override.md", ".claude/settings.local.json")
# These are local only if they are ignored. Otherwise they are the user's uncommitted work.
_SHARED_NAMES = (
    *("CLAUDE.md", "AGENTS.md", "GEMINI.md", ".claude/CLAUDE.md", ".claude/rules", ".claude/settings.json"),
    *(".pnp.cjs", ".pnp.loader.mjs", ".yarn/cache", ".yarn/unplugged", ".yarn/install-state.gz"),
)
_BUILD_SUFFIXES = (".py", ".pyi", ".so", ".dylib")  # generated inside a package, such as `_version.py`


def list_local_files(git: GitRunner, untracked_paths: list[str], dependency_directories: Container[str]) -> list[str]:
    """`untracked_paths` includes the ignored ones, and has a directory in place of its contents."""
    checkout = git.cwd
    personal, shared = (_match_names(checkout, untracked_paths, names) for names in (_PERSONAL_NAMES, _SHARED_NAMES))
    shared += (path for path in untracked_paths if _is_build_output(checkout / path))
    return list(
        dict.fromkeys(
            (*personal, *git.filter_ignored_paths(shared), *_list_included_files(git, dependency_directories))
        )
    )


def _match_names(checkout: Path, untracked_paths: list[str], names: tuple[str, ...]) -> list[str]:
    matches = []
    for path in untracked_paths:
        for name in names:
            directory, _, child = name.rpartition("/")
            if f"/{path}".endswith(f"/{name}"):
                matches.append(path)
            elif directory and f"/{path}".endswith(f"/{directory}") and (checkout / path / child).exists():
                matches.append(f"{path}/{child}")
    return matches


def _is_build_output(path: Path) -> bool:
    return path.suffix == ".egg-info" or (path.suffix in _BUILD_SUFFIXES and (path.parent / "__init__.py").exists())


def _list_included_files(git: GitRunner, dependency_directories: Container[str]) -> list[str]:
    include_file = git.cwd / INCLUDE_FILE_NAME
    options = [f"--exclude={pattern}" for pattern in _read_patterns(include_file)] if include_file.is_file() else []
    matches = git.read_fields("ls-files", "-z", "--others", "--ignored", *options) if options else []
    paths = [path.removesuffix("/") for path in matches if not is_within(path, dependency_directories)]
    for path in paths:
        if not (target := (git.cwd / path).resolve()).is_relative_to(git.cwd):
            raise UsageError(
                f"{INCLUDE_FILE_NAME} matches {path}, a link to {target}, which is outside the repository. "
                "Replace the link with a copy, or remove the entry."
            )
    return paths


def _read_patterns(include_file: Path) -> list[str]:
    if b"\0" in (content := include_file.read_bytes()):
        raise UsageError(f"{INCLUDE_FILE_NAME} is not UTF-8 text. Save it as UTF-8.")
    patterns = []
    for number, line in enumerate(map(str.strip, decode_text(content).splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        # A leading slash anchors a pattern, unless only the absolute path exists.
        is_absolute = line[0] == "/" and "/" in line.strip("/") and os.path.exists(line)
        is_absolute = is_absolute and not os.path.exists(f"{include_file.parent}{line}")
        if is_absolute or line.startswith(("~/", "$HOME/")) or ".." in line.replace("\\", "/").split("/"):
            raise UsageError(
                f"{INCLUDE_FILE_NAME}:{number}: '{line}' is outside the repository. "
                "Entries are gitignore patterns, relative to the repository's root."
            )
        patterns.append(line.removeprefix(".") if line.startswith("./") else line)
    return patterns
