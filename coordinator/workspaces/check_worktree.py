"""The worktree in which the coordinator runs tests. No hero works there, and its environment is its own."""

from collections.abc import Mapping
from pathlib import Path

from bus.specs import Isolation
from coordinator.workspaces.command_runner import WorktreeCommandRunner
from coordinator.workspaces.worktree import Worktree
from coordinator.workspaces.worktree_environment import EnvironmentUpdater


class CheckWorktree:
    """Only one job uses it at a time, so it needs no lock."""

    def __init__(
        self, worktree: Worktree, isolation: Isolation, env: Mapping[str, str], runner: WorktreeCommandRunner
    ) -> None:
        self._worktree, self._base = worktree, isolation.base
        self._environments = EnvironmentUpdater(runner.project, isolation, env, runner)
        self.git, self.root, self.subdirectory = worktree.git, worktree.path, isolation.subdirectory
        self.directory: Path = worktree.path / isolation.subdirectory

    def build_environment(self) -> dict[str, str]:
        return self._environments.build_environment(self._worktree)

    def check_out(self, commit: str) -> str | None:
        """Discard what the last command left, except ignored files. Returns why the dependencies are not up to date."""
        worktree = self._worktree
        worktree.create_or_repair(self._base)
        if not worktree.state.is_set_up and (failure := self._environments.update_environment(worktree, self._base)):
            return failure
        worktree.check_out_commit(worktree.read_contents().files_tree, commit)
        return self._environments.update_environment(worktree, commit)
