"""Snapshots of a shared checkout, so that its tests can be run and compared like those of a sealed run.

A snapshot is a commit in the check worktree's private repository. The user's repository does not change, and a
project need not have one.
"""

from collections.abc import Mapping

from bus import limits
from bus.errors import QuestError, UsageError
from bus.specs import Isolation
from bus.system import git_trees
from bus.system.git import GitRunner
from bus.system.project import Project
from coordinator.workspaces.check_worktree import CheckWorktree
from coordinator.workspaces.checkout import get_subdirectory, open_repository
from coordinator.workspaces.command_runner import WorktreeCommandRunner
from coordinator.workspaces.private_repository import CACHE_NAMES, SourceRepository
from coordinator.workspaces.screening import ChangeScreen
from coordinator.workspaces.worktree import Worktree

_SNAPSHOT_REF = "refs/quest/snapshot"


class CheckoutSnapshots:
    def __init__(self, project: Project, run_id: str, env: Mapping[str, str]) -> None:
        self._project, self._env, paths = project, env, project.get_run_paths(run_id)
        (worktree_path := paths.checks / "tree").mkdir(parents=True, exist_ok=True)
        try:
            self.git, self._has_repository = open_repository(project, env), True
        except UsageError:
            git_directory, self._has_repository = paths.checks / "checkout.git", False
            if not (git_directory / "objects").exists():
                GitRunner.from_directory(paths.checks, env)(
                    "init", "--quiet", "--template=", "--bare", str(git_directory)
                )
            self.git = GitRunner.from_directory(project.root, env).extend_environment(
                GIT_DIR=git_directory, GIT_WORK_TREE=project.root
            )
        self._worktree = Worktree(SourceRepository(self.git), paths, None, worktree_path)
        if not self._worktree.git_directory.exists():  # otherwise the baseline may be running there
            self._worktree.link_repository()

    def take_snapshot(self) -> str:
        """Return a commit of the files that git does not ignore. It is the previous one if none has changed."""
        own_git, head = self._worktree.git, self.git.resolve_revision("HEAD")
        git = self.git.extend_environment(GIT_OBJECT_DIRECTORY=self._worktree.git_directory / "objects")
        screen = ChangeScreen(git, head or git_trees.create_empty_tree(git), git.cwd, ())

        def select_untracked(paths: list[str]) -> list[str]:
            paths = [path for path in paths if CACHE_NAMES.isdisjoint(path.split("/"))]
            rejected = screen.screen_untracked_files(paths)
            if len(paths) - len(rejected) > limits.MAX_SNAPSHOT_FILES:
                raise QuestError(
                    f"{git.cwd} has over {limits.MAX_SNAPSHOT_FILES:,} files that git does not track or ignore."
                )
            return [path for path in paths if path not in rejected]

        tree = git_trees.snapshot_worktree(git, select_untracked)
        if not self._has_repository:  # so that only its dependency directories count as untracked
            git("read-tree", "--reset", tree)
        commit = own_git.commit_tree(
            tree, (own_git.resolve_revision(_SNAPSHOT_REF) or head,), "Snapshot of the checkout"
        )
        own_git.update_refs({_SNAPSHOT_REF: commit})
        return commit

    def list_changed_paths(self, old_commit: str, new_commit: str) -> list[str]:
        return list(git_trees.diff_trees(self._worktree.git, old_commit, new_commit))

    def has_submodule_edits(self) -> bool:
        """A snapshot has only each submodule's commit."""
        if not (self.git.cwd / ".gitmodules").exists():
            return False
        lines = self.git.read_fields("status", "--porcelain=v2", "-z", "--no-renames", "--untracked-files=no")
        return any(line.split()[2] in ("S.M.", "SCM.", "S.MU", "SCMU") for line in lines)

    def open_check_worktree(self, base: str, setup: str | None, runner: WorktreeCommandRunner) -> CheckWorktree:
        isolation = Isolation(base, False, setup, get_subdirectory(self.git, self._project))
        return CheckWorktree(self._worktree, isolation, self._env, runner)
