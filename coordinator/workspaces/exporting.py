"""Creating a commit that leaves the run, for the user's branch or for a remote, under the repository's own rules.

A run's checkpoint commits skip hooks and signing. So if the repository has either, its work leaves as one new commit.
The hooks are the checkout's, and run in a temporary worktree, where a refusal leaves nothing to undo.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from bus.errors import QuestError
from bus.specs import Isolation
from bus.system import git_trees
from bus.system.files import delete_path
from bus.system.git import GitRunner
from bus.system.git_trees import ABSENT_MODE
from bus.system.manifests import is_named_in
from bus.text import decode_text
from coordinator.workspaces import ref_names
from coordinator.workspaces.command_runner import WorktreeCommandRunner
from coordinator.workspaces.private_repository import SourceRepository
from coordinator.workspaces.worktree import Worktree
from coordinator.workspaces.worktree_environment import EnvironmentUpdater

COMMIT_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg")
_HOOK_SETTINGS = (
    *(".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", ".lintstagedrc", ".lintstagedrc.json"),
    *(".gitleaks.toml", ".gitleaksignore", ".secrets.baseline"),
)
_COMMIT_STEP = "commit -q --no-gpg-sign --allow-empty -F -"
# The hook that Git LFS installs only uploads objects, which a push does anyway.
_LFS_HOOK = re.compile(rb'#!/bin/sh\s+command -v git-lfs [^\n]*\s+git lfs pre-push "\$@"\s*')


class Exporter:
    def __init__(
        self, worktree: Worktree, isolation: Isolation, runner: WorktreeCommandRunner, env: Mapping[str, str]
    ) -> None:
        self._worktree, self._isolation, self._runner = worktree, isolation, runner
        self._environments = EnvironmentUpdater(runner.project, isolation, env, runner)
        self._source, self._is_checked_out = worktree.source, False
        # It has the user's settings, since a hook may have changed the worktree's. New objects stay in the worktree.
        self.git = self._source.git.extend_environment(GIT_OBJECT_DIRECTORY=worktree.git_directory / "objects")

    def has_rules(self, hook_names: Iterable[str]) -> bool:
        return self._is_signing or any(map(self._has_hook, hook_names))

    def transplant_changes(self, old_tree: str, new_tree: str, onto: str) -> git_trees.TreeMergeResult:
        """Apply the changes from `old_tree` to `new_tree` to the commit `onto`, as a cherry-pick would."""
        git = self.git
        root = git.commit_tree(old_tree, (), "Base")
        sides = (git.commit_tree(tree, (root,), "Side") for tree in (git.get_tree_id(onto), new_tree))
        return git_trees.merge_commits(git, *sides)

    def create_commit(
        self, tree: str, parents: Sequence[str | None], message: str, branch: str, extra_hook: str = ""
    ) -> str:
        """Commit as `git commit` would on `branch`: hooks may refuse, or change the tree and the message."""
        git, commit = self.git, self.git.commit_tree(tree, parents, message)
        if commit in parents:
            return commit
        if any(map(self._has_hook, filter(None, (*COMMIT_HOOKS, extra_hook)))):
            self._check_out(commit)
            steps = (
                f"checkout -q -B {shlex.quote(branch)}",
                "reset -q --soft HEAD~",
                extra_hook and f"hook run --ignore-missing {extra_hook}",
                _COMMIT_STEP,
            )
            script = " && ".join(f'git "$@" {step}' for step in steps if step)
            settings = (f"core.hooksPath={self._hooks_directory}", "gc.auto=0", *git.list_identity_settings())
            self._run_hooks(["sh", "-c", script, "sh", *(f for s in settings for f in ("-c", s))], message)
            result = (self._worktree.git_directory / "refs/heads" / branch).read_text().strip()
            tree, _, message = git(
                "log", "-1", "--no-show-signature", "--format=%T%n%B", "--end-of-options", result
            ).partition("\n")
        return git.commit_tree(tree, parents, message.rstrip("\n"), sign=self._is_signing)

    def run_pre_push_hook(self, commit: str, remote: str, url: str, remote_commit: str | None) -> None:
        if self._has_hook("pre-push"):
            self._check_out(commit)
            ref, hook = f"refs/heads/{self._worktree.branch}", str(self._hooks_directory / "pre-push")
            script = f'git update-ref HEAD {commit} && GIT_LFS_SKIP_PUSH=1 "$0" "$@"'
            self._run_hooks(
                ["sh", "-c", script, hook, remote, url], f"{ref} {commit} {ref} {remote_commit or '0' * len(commit)}\n"
            )

    def store_commit(self, commit: str, run_tree: str, known_commits: Iterable[str | None]) -> str:
        """Import `commit` into the user's repository, and return a ref which records that it delivers `run_tree`."""
        ref = f"{ref_names.get_export_ref_prefix(self._runner.run_id)}/{run_tree}-{commit}"
        self._source.import_commits(self.git, {ref: commit}, filter(None, known_commits))
        return ref

    @cached_property
    def _is_signing(self) -> bool:
        return self.git("config", "--type=bool", "--default=false", "commit.gpgSign") == "true"

    @cached_property
    def _hooks_directory(self) -> Path:
        return find_hooks_directory(self._source)

    def _has_hook(self, name: str) -> bool:
        path = self._hooks_directory / name
        return path.is_file() and os.access(path, os.X_OK) and not _LFS_HOOK.fullmatch(path.read_bytes())

    def _check_out(self, commit: str) -> None:
        if self._is_checked_out:
            return
        worktree, base, self._is_checked_out = self._worktree, self._isolation.base, True
        worktree.create_or_repair(base)
        failure = self._environments.update_environment(worktree, base)  # before any hero's file is there
        worktree.check_out_commit(base, commit)
        if failure := failure or self._environments.update_environment(worktree, commit):
            raise QuestError(f"The repository's hooks could not be run. {failure}")
        self._restore_hook_settings(base, commit)

    def _restore_hook_settings(self, base: str, commit: str) -> None:
        """The work is checked by the hooks' settings and scripts as they were before it. It still changes them."""
        git, changes = self._worktree.git, git_trees.diff_trees(self._worktree.git, base, commit)
        settings = "\n".join(decode_text(git_trees.read_file(git, base, name)) for name in _HOOK_SETTINGS)
        commands = "\n".join(re.findall(r"(?m)^[\s-]*(?:entry|run):.*", settings))
        paths = [
            path
            for path, change in changes.items()
            if not change.old.startswith(ABSENT_MODE)
            and (path in _HOOK_SETTINGS or is_named_in(path, commands.replace("./", " ")))
        ]
        git.write_fields("restore", f"--source={base}", "--pathspec-from-file=-", "--pathspec-file-nul", fields=paths)
        present_paths = (path for path in paths if not changes[path].new.startswith(ABSENT_MODE))
        git.write_fields("update-index", "-z", "--assume-unchanged", "--stdin", fields=present_paths)

    def _run_hooks(self, argv: Sequence[str], stdin: str) -> None:
        worktree = self._worktree
        failure = self._runner.run_command(
            ".hooks",
            argv,
            worktree.path,
            self._environments.build_environment(worktree),
            writable_paths=(worktree.git_directory,),
            readable_paths=(self._source.git.cwd, self._hooks_directory),
            stdin=stdin.encode(errors="replace"),
        )
        if failure:
            hint = "\nIf it needs an ignored file, list that in .worktreeinclude." if "not found" in failure else ""
            raise QuestError(f"A hook in {self._hooks_directory} refused the work. It {failure}{hint}")


@contextmanager
def open_exporter(
    source: SourceRepository,
    isolation: Isolation,
    runner: WorktreeCommandRunner,
    env: Mapping[str, str],
    origin: Worktree | None = None,
) -> Iterator[Exporter]:
    """The caller holds the lock on the run's refs. The exporter can also read the commits of `origin`."""
    paths = runner.project.get_run_paths(runner.run_id)
    delete_path(directory := paths.internal / "export")
    try:
        worktree = Worktree(source, paths, None, directory / "tree")
        worktree.path.mkdir(parents=True)
        worktree.link_repository()
        if origin:
            with (worktree.git_directory / "objects/info/alternates").open("ab") as alternates:
                alternates.write(bytes(origin.git_directory / "objects") + b"\n")
        yield Exporter(worktree, isolation, runner, env)
    finally:
        delete_path(directory)


def find_hooks_directory(source: SourceRepository) -> Path:
    """A runner overrides `core.hooksPath` on its command line, so this reads the last value from a file."""
    fields = source.git("config", "-z", "--show-scope", "--type=path", "--get-all", "core.hooksPath").split("\0")[:-3]
    return source.git.cwd / fields[-1] if fields else source.common_directory / "hooks"


def list_exports(git: GitRunner, run_id: str) -> list[tuple[str, str]]:
    """Return the run's tree and the commit that delivered it, for each export, newest first."""
    refs = git.list_refs("--sort=-committerdate", ref_names.get_export_ref_prefix(run_id))
    return [(tree, commit) for ref in refs for tree, commit in [ref.rpartition("/")[2].split("-")]]
