"""The files that define a command's checks, and the work with those files as they were in a trusted commit."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from posixpath import basename, join, normpath

from pathspec import GitIgnoreSpec

from bus.system import git_trees
from bus.system.git import GitRunner
from bus.system.git_trees import ABSENT_MODE, Change, is_within
from bus.system.manifests import affects_setup
from coordinator.verification.command_analysis import CommandAnalysis
from coordinator.verification.harmless_edits import is_harmless_edit
from coordinator.verification.runner_settings import MIXED_FILE_NAMES, restore_runner_settings

# These two are matched against a path in lower case.
_TEST_FILES = GitIgnoreSpec.from_lines(
    [
        *(
            "test/",
            "tests/",
            "spec/",
            "e2e/",
            "/testing/",
            "testdata/",
            "*.tests/",
            "__tests__/",
            "__mocks__/",
            "*.snap",
        ),
        *(
            "test.*",
            "tests.*",
            "test_*",
            "test-*",
            "*_test.*",
            "*-test.*",
            "*.test.*",
            "*.spec.*",
            "*_spec.*",
            "*.bats",
        ),
    ]
)
_RUNNER_FILES = GitIgnoreSpec.from_lines(
    [
        *(
            "conftest.py",
            "pytest.ini",
            ".pytest.ini",
            "pytest.toml",
            ".pytest.toml",
            "tox.ini",
            "tox.toml",
            "noxfile.py",
        ),
        *(".coveragerc", "sitecustomize.py", "usercustomize.py", "/*.pth", "/pytest.py", "/pytest/", "/unittest.py"),
        *("jest.config.*", "jest.setup.*", "vitest.config.*", "vitest.workspace.*", "vitest.setup.*", ".mocharc*"),
        *("ava.config.*", "karma.conf.*", "playwright.config.*", ".taprc", ".nycrc*", ".c8rc*", ".npmrc", ".yarnrc*"),
        *(".rspec", "phpunit.xml*", "**/.cargo/config*", "nextest.toml"),
    ]
)


@dataclass(frozen=True)
class OriginalChecks:
    tree: str  # the work, with the protected files restored and the added tests removed
    changed_paths: list[str]  # the protected files that were edited, moved, deleted, or added to override the others
    needs_run: bool  # False if the changes are known to leave every original test as it was
    moved_paths: list[str]  # the test files that were only moved, which is harmless if the runner still finds them
    kept_paths: list[str]  # the added tests that the command names, which therefore stay in `tree`


class ProtectedFiles:
    def __init__(self, git: GitRunner, trusted: str, command: str, subdirectory: str, patterns: Sequence[str]) -> None:
        """`patterns` are the user's additions, relative to `subdirectory`."""
        self._git, self._trusted, self._prefix = git, trusted, f"{subdirectory}/" if subdirectory else ""
        self._user_files = GitIgnoreSpec.from_lines(patterns)
        self._analysis = CommandAnalysis(partial(git_trees.read_file, git, trusted))
        self._analysis.add_command(command, subdirectory)
        self._named_paths: set[str] = set()
        with suppress(ValueError):
            self._named_paths = {normpath(join(subdirectory, word.partition("::")[0])) for word in shlex.split(command)}

    def restore_checks(self, candidate: str) -> OriginalChecks:
        git, changes = self._git, git_trees.diff_trees(self._git, self._trusted, candidate)
        added_entries = {change.new for change in changes.values() if change.old.startswith(ABSENT_MODE)}
        entries, changed, moved, kept, needs_run = {}, [], [], [], False
        for path, change in changes.items():
            if basename(path) in MIXED_FILE_NAMES and not self._is_strictly_protected(path) and not self._is_test(path):
                if entry := self._restore_mixed_file(path, change, candidate):
                    entries[path], needs_run = entry, True
                    changed.append(path)
            elif self._is_strictly_protected(path) or self._is_test(path):
                is_added, is_test = change.old.startswith(ABSENT_MODE), not self._is_strictly_protected(path)
                if is_test and is_added and self._is_named_addition(path):
                    kept.append(path)
                    continue
                entries[path] = change.old
                if is_test and change.new.startswith(ABSENT_MODE) and change.old in added_entries:
                    moved.append(path)
                elif not (is_test and self._is_harmless(path, change, candidate)):
                    changed.append(path)
                    needs_run = True
        return OriginalChecks(
            git_trees.edit_tree(git, git.get_tree_id(candidate), entries), changed, needs_run, moved, kept
        )

    def isolate_tests(self, candidate: str) -> str | None:
        """Return the work without its edits to the product's existing files, or None if it changes no check."""
        changes = git_trees.diff_trees(self._git, self._trusted, candidate)
        checks = {path for path in changes if self._is_test(path) or self._is_strictly_protected(path)}
        edits = {
            p: c.old
            for p, c in changes.items()
            if not (p in checks or c.old.startswith(ABSENT_MODE) or affects_setup(p, ""))
        }
        return git_trees.edit_tree(self._git, self._git.get_tree_id(candidate), edits) if checks else None

    def _is_test(self, path: str) -> bool:
        """For a command such as a linter, tests are its subject and not its checks."""
        return self._analysis.may_run_tests and _TEST_FILES.match_file(path.removeprefix(self._prefix).lower())

    def _is_strictly_protected(self, path: str) -> bool:
        analysis, relative_path = self._analysis, path.removeprefix(self._prefix)
        if path in analysis.scripts or path in analysis.build_files or self._user_files.match_file(relative_path):
            return True
        return analysis.may_run_tests and _RUNNER_FILES.match_file(relative_path.lower())

    def _is_named_addition(self, path: str) -> bool:
        names = (name for name in self._named_paths if is_within(path, {name}))
        return any(not self._git.resolve_revision(f"{self._trusted}:{name}") for name in names)

    def _is_harmless(self, path: str, change: Change, candidate: str) -> bool:
        is_added = change.old.startswith(ABSENT_MODE)
        if change.new.startswith(ABSENT_MODE) or (not is_added and change.old[:6] != change.new[:6]):
            return False
        if is_added and not path.endswith(("py", "js", "jsx", "ts", "tsx")):
            return True
        old = b"" if is_added else git_trees.read_file(self._git, self._trusted, path)
        return bool(old or is_added) and is_harmless_edit(path, old, git_trees.read_file(self._git, candidate, path))

    def _restore_mixed_file(self, path: str, change: Change, candidate: str) -> str | None:
        """Return its entry with the runner's settings restored, or None if they are unchanged."""
        if not self._analysis.may_run_tests:
            return None
        old, new = (git_trees.read_file(self._git, tree, path) for tree in (self._trusted, candidate))
        restored = restore_runner_settings(basename(path), old, new, self._analysis.npm_scripts)
        if restored == new:
            return None
        return change.old if restored == old or not new else git_trees.write_blob(self._git, restored.decode())
