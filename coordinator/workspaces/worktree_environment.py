"""Keeping each worktree's dependencies in step with its files: copied at first, and updated when a manifest changes."""

import shlex
import threading
from collections.abc import Mapping
from functools import partial

from bus.specs import Isolation
from bus.system import git_trees
from bus.system.git_trees import ABSENT_MODE, SUBMODULE_MODE, Change
from bus.system.manifests import affects_setup, is_lock_file
from bus.system.project import Project
from coordinator.environments.plan import plan_environment
from coordinator.environments.provisioning import Provisioner
from coordinator.workspaces.command_runner import WorktreeCommandRunner
from coordinator.workspaces.variables import build_worktree_variables
from coordinator.workspaces.worktree import Worktree
from coordinator.workspaces.worktree_state import WorktreeState
lazy from coordinator.environments.installs import InstallPlanner

_INSTALLER_VARIABLES = {"YARN_ENABLE_IMMUTABLE_INSTALLS": "false"}  # a lock file may lag behind its manifest


class EnvironmentUpdater:
    """Any number of threads may use it, each for another worktree."""

    def __init__(
        self, project: Project, isolation: Isolation, env: Mapping[str, str], runner: WorktreeCommandRunner
    ) -> None:
        self._project, self._isolation, self._env, self._runner = project, isolation, env, runner
        self._provisioner: Provisioner | None = None
        self._lock = threading.Lock()

    def build_environment(self, worktree: Worktree) -> dict[str, str]:
        run_id, seat, subdirectory = self._runner.run_id, worktree.seat, self._isolation.subdirectory
        return {
            **self._env,
            **build_worktree_variables(self._project, run_id, seat, worktree.path, subdirectory, self._env),
        }

    def update_environment(self, worktree: Worktree, tree: str) -> str | None:
        """`tree` has the worktree's files. Returns why a command failed, in which case the next call repeats it."""
        is_fresh = self._provision_worktree(worktree)
        git, state, setup = worktree.git, worktree.state, self._isolation.setup
        installed_tree = state.installed_tree or self._isolation.base
        changes = {} if tree == installed_tree else git_trees.diff_trees(git, installed_tree, tree)
        needs_setup = (
            is_fresh
            or not state.is_set_up
            or any(
                affects_setup(path, setup or "") or change.new.startswith(SUBMODULE_MODE)
                for path, change in changes.items()
            )
        )
        directory, env = worktree.path / self._isolation.subdirectory, self.build_environment(worktree)
        directory.mkdir(parents=True, exist_ok=True)
        read_old_content = partial(git_trees.read_file, git, installed_tree)
        copies = state.environment.directories if state.environment else ()
        planner = InstallPlanner(worktree.path, directory, copies, env, read_old_content) if changes else None
        installs = planner.plan_installs(list(changes)) if planner else []
        is_trusted = not state.is_set_up and not changes
        if not (installs or (setup and needs_setup)) or (self._runner.is_offline and not is_trusted):
            if not state.is_set_up:
                worktree.update_state(is_set_up=True)
            return None

        run = partial(self._runner.run_command, worktree.seat, writable_paths=None if is_trusted else (worktree.path,))
        old_files = worktree.create_reader().snapshot_files()[0] if state.is_set_up else tree
        old_ignored = set(worktree.list_ignored_sources() if state.is_set_up else ())
        failure = None
        if setup and needs_setup and (cause := run(["/bin/sh", "-c", setup], directory, env)):
            failure = f"The setup command `{setup}` {cause}"
        for argv, cwd, may_fail in () if failure else installs:
            # `setup` may have installed it in a way that only the user knows, such as from a local index.
            if (cause := run(argv, cwd, env | _INSTALLER_VARIABLES)) and not (setup or may_fail):
                failure = f"The dependencies could not be updated: `{shlex.join(argv)}` {cause}"
                break
        self._record_output(
            worktree, old_files, [item.path for item in set(worktree.list_ignored_sources()) - old_ignored]
        )
        if not failure:
            git.update_refs({"refs/quest/installed": tree})  # against a hero's `git gc`
            worktree.update_state(is_set_up=True, installed_tree=tree)
        return failure

    def _provision_worktree(self, worktree: Worktree) -> bool:
        """Copy the environment unless it is intact, and return whether it did. A hero may have deleted a dependency
        directory, or replaced it with a link through which nothing must be installed."""
        if (layout := worktree.state.environment) and worktree.state.environment_root == str(worktree.path):
            paths = (worktree.path / path for path in layout.directories)
            if not any(path.is_symlink() or (path.parent.is_dir() and not path.exists()) for path in paths):
                return False
            worktree.update_state(environment_root=None)
        with self._lock:
            if self._provisioner is None:
                plan = plan_environment(worktree.source.git, self._isolation, self._env)
                self._provisioner = Provisioner(plan, worktree.path.parent / ".large-files")
        layout = self._provisioner.layout
        if layout.directories:
            self._runner.on_output(worktree.seat, f"Copying {', '.join(layout.directories)}\n")
        worktree.exclude_patterns(map(git_trees.to_ignore_pattern, (*layout.directories, *layout.files)))
        # The tests that decide a level share no file with a hero.
        self._provisioner.provision_worktree(worktree.path, share_large_files=worktree.seat is not None)
        worktree.update_state(environment=layout, environment_root=str(worktree.path), installed_tree=None)
        return True

    def _record_output(self, worktree: Worktree, old_files: str, ignored_paths: list[str]) -> None:
        """Restore the lock files that the commands rewrote, and exclude their other output from merges."""
        git, state = worktree.git, worktree.state
        changes = git_trees.diff_trees(git, old_files, worktree.create_reader().snapshot_files()[0])
        lock_files = [path for path, change in changes.items() if _is_rewritten_lock_file(path, change, state)]
        git.write_fields(
            "restore", f"--source={old_files}", "--pathspec-from-file=-", "--pathspec-file-nul", fields=lock_files
        )
        edits = git_trees.diff_trees(git, state.base_commit, old_files)
        work = {path for path, change in edits.items() if state.generated_entries.get(path) != change.new}
        generated = {
            path: change.new for path, change in changes.items() if path not in work and path not in lock_files
        }
        worktree.update_state(
            generated_entries=state.generated_entries | generated,
            generated_ignored_paths=(*state.generated_ignored_paths, *ignored_paths),
        )


def _is_rewritten_lock_file(path: str, change: Change, state: WorktreeState) -> bool:
    return is_lock_file(path) and not change.old.startswith(ABSENT_MODE) and path not in state.generated_entries
