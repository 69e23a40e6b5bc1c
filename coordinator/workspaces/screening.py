"""Finding the changes that must not be committed: secrets, links out of the worktree, dependencies and huge files."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path, PurePosixPath

from bus import limits
from bus.credentials import CREDENTIAL_NAME, TOKEN_PATTERN, find_credential_values, parse_env_file
from bus.failures import WithheldKind, WithheldPath
from bus.system import git_trees
from bus.system.git import GitRunner
from bus.system.git_trees import ABSENT_MODE, SUBMODULE_MODE, SYMLINK_MODE, Change
from bus.text import decode_text

_DEPENDENCY_DIRECTORY = re.compile(
    r"(.*?/)??(?:node_modules|bower_components|site-packages|__pypackages__|\.tox|\.nox)(?=/)"
    r"|.+(?=/(?:pyvenv\.cfg|conda-meta/history|[^/]+\.dist-info/RECORD)$)"
)
_SAMPLE_PATH = re.compile(
    r"(?i)(^|[/_.-])(tests?|spec|fixtures?|testdata|examples?|samples?|template|dist|docs?)([/_.-]|$)"
)
_ENV_FILE_NAME = re.compile(r"\.env(\..*)?|.*\.env|\.envrc")


class ChangeScreen:
    """Screens the changes that are made to `base`. Each method returns the reason for each path that it rejects."""

    def __init__(self, git: GitRunner, base: str, checkout: Path, private_directories: Collection[Path]) -> None:
        """Links into `private_directories` are rejected, as are links into `checkout`."""
        self._git, self._base, self._checkout = git, base, checkout
        self._private_directories = (checkout, *private_directories)
        self._is_in_base: dict[bytes, bool] = {}

    def screen_untracked_files(self, paths: list[str]) -> dict[str, WithheldPath]:
        """Reject what would be slow to hash, by name and by size."""
        rejected = self._find_dependencies(paths)
        root = self._git.cwd
        large_paths = [p for p in paths if p not in rejected and _get_size(root / p) > limits.MAX_COMMITTED_FILE_BYTES]
        filters = self._git.read_fields("check-attr", "-z", "filter", "--", *large_paths)[2::3] if large_paths else []
        return rejected | {
            p: WithheldPath(p, "too_large") for p, name in zip(large_paths, filters, strict=True) if name != "lfs"
        }

    def screen_changes(self, changes: Mapping[str, Change]) -> dict[str, WithheldPath]:
        written = {path: c for path, c in changes.items() if not c.new.startswith((ABSENT_MODE, SUBMODULE_MODE))}
        added_paths = [path for path, change in written.items() if change.old.startswith(ABSENT_MODE)]
        moved_entries = {change.old for change in changes.values() if change.new.startswith(ABSENT_MODE)}
        rejected = self._find_crowded_directories(
            [path for path in added_paths if written[path].new not in moved_entries]
        )
        rejected |= self._find_dependencies(added_paths)
        remaining = {path: c for path, c in written.items() if path not in rejected and c.new not in moved_entries}
        return rejected | {withheld.path: withheld for withheld in self._screen_contents(remaining)}

    def _screen_contents(self, changes: Mapping[str, Change]) -> Iterator[WithheldPath]:
        sizes = git_trees.read_sizes(self._git, [change.new for change in changes.values()])
        small_paths = defaultdict(list)
        for path, (old, new) in changes.items():
            if sizes[new] <= limits.MAX_COMMITTED_FILE_BYTES:
                small_paths[new].append(path)
            elif (
                old.startswith(ABSENT_MODE)
                or git_trees.read_sizes(self._git, [old])[old] <= limits.MAX_COMMITTED_FILE_BYTES
            ):
                yield WithheldPath(path, "too_large")
        for entry, content in git_trees.iter_contents(self._git, {entry: sizes[entry] for entry in small_paths}):
            for path in small_paths[entry]:
                if entry.startswith(SYMLINK_MODE):
                    yield from [WithheldPath(path, "link")] if self._is_private_link(path, content) else ()
                elif withheld := self._find_secret(path, content, is_new=changes[path].old.startswith(ABSENT_MODE)):
                    yield withheld

    def _is_private_link(self, path: str, content: bytes) -> bool:
        target = os.path.normpath(os.path.join(os.path.dirname(path), os.fsdecode(content)))
        if not os.path.isabs(target):
            return target.split("/")[0] == ".."
        return any(map(Path(target).resolve().is_relative_to, self._private_directories))

    def _find_secret(self, path: str, content: bytes, *, is_new: bool) -> WithheldPath | None:
        is_sample, is_env_file = _SAMPLE_PATH.search(path), _ENV_FILE_NAME.fullmatch(PurePosixPath(path).name)
        kind: WithheldKind = "env_file" if is_env_file and is_new and not is_sample else "secret"
        candidates = {value: name for value, name in self._secret_values.items() if value in content}
        if not is_sample:  # tests and docs have tokens that are made up
            candidates |= {token.split()[-1]: "" for token in TOKEN_PATTERN.findall(content) if token not in candidates}
        for value, name in candidates.items():
            if not self._occurs_in_base(value):
                return WithheldPath(path, kind, name)
        if kind == "env_file":
            variables = parse_env_file(decode_text(content))
            names = list(find_credential_values(variables).values())
            if path.endswith((".env", ".local")):  # these are private by convention, so a weak password counts too
                names += (
                    n for n, value in variables.items() if CREDENTIAL_NAME.search(n) and value.strip("0123456789")
                )
            return WithheldPath(path, kind, names[0]) if names else None
        return None

    @cached_property
    def _secret_values(self) -> dict[bytes, str]:
        """The credentials that a hero can read in its environment, or in the checkout's `.env` files."""
        values = find_credential_values(self._git.env)
        for file in (file for depth in range(3) for file in self._checkout.glob(f"{'*/' * depth}.env*")):
            if file.is_file() and not _SAMPLE_PATH.search(file.name):
                values |= find_credential_values(parse_env_file(decode_text(file.read_bytes())))
        return {os.fsencode(value): name for value, name in values.items()}

    def _occurs_in_base(self, value: bytes) -> bool:
        """What the repository already holds is a default or a sample, and committing it again discloses nothing."""
        if value not in self._is_in_base:
            git, arguments = self._git.extend_environment(GIT_NO_LAZY_FETCH="1"), ("-qF", "-f", "-", self._base)
            pattern = max(value.splitlines(), key=len)
            self._is_in_base[value] = not git.run(
                "grep", *arguments, stdin=pattern, allowed_exit_codes=range(129)
            ).exit_code
        return self._is_in_base[value]

    def _find_dependencies(self, paths: list[str]) -> dict[str, WithheldPath]:
        directories = {match[0] for match in map(_DEPENDENCY_DIRECTORY.match, paths) if match}
        directories = {d for d in directories if not _SAMPLE_PATH.search(d) and d not in self._base_directories}
        rejected = {}
        for path in paths if directories else ():
            if directory := next((d for d in git_trees.list_parents(path) if d in directories), None):
                rejected[path] = WithheldPath(f"{directory}/", "dependencies")
        return rejected

    def _find_crowded_directories(self, added_paths: list[str]) -> dict[str, WithheldPath]:
        paths_by_directory = defaultdict(list)
        for path in added_paths if len(added_paths) > limits.MAX_ADDED_FILES else ():
            parents = git_trees.list_parents(path) or ["."]
            paths_by_directory[next((d for d in parents if d not in self._base_directories), parents[-1])].append(path)
        crowded = {d: paths for d, paths in paths_by_directory.items() if len(paths) > limits.MAX_ADDED_FILES}
        return {
            path: WithheldPath(f"{directory}/", "too_many") for directory, paths in crowded.items() for path in paths
        }

    @cached_property
    def _base_directories(self) -> set[str]:
        return set(self._git.read_fields("ls-tree", "-z", "-r", "-d", "--name-only", self._base))


def list_distinct(withheld: Iterable[WithheldPath]) -> tuple[WithheldPath, ...]:
    return tuple(sorted(set(withheld), key=lambda item: item.path))


def _get_size(path: Path) -> int:
    try:
        return path.lstat().st_size
    except FileNotFoundError:
        return 0
