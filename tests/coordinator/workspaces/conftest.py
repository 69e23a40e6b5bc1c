import os
import subprocess

import pytest

from bus.specs import Agent
from bus.system.project import Project
from coordinator.workspaces.checkout import plan_isolation
from coordinator.workspaces.checkout_merge import merge_into_checkout
from coordinator.workspaces.checkout_push import push_checkout
from coordinator.workspaces.command_runner import WorktreeCommandRunner
from coordinator.workspaces.manager import WorktreeManager
from coordinator.workspaces.pushing import push_worktree
from coordinator.workspaces.ref_names import get_run_branch, get_workspace_directory


class WorkspaceRepository:
    """A user's repository, with no git identity, and one run in it."""

    def __init__(self, directory):
        self.root = directory / "my prôject"
        self.state_directory = directory / "state"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(directory), "GIT_CONFIG_NOSYSTEM": "1"}
        self.root.mkdir(parents=True)
        self.run_shell(
            "git init -q -b main; seq 9 > a.txt; echo b > b.txt; printf '\\0one' > logo.bin;"
            "echo '*.log' > .gitignore; git add -A; git commit -qm start"
        )

    def run_shell(self, script, seat=None, cwd=None):
        """Run `script` in the user's checkout, or in the workspace of `seat`."""
        identity = {f"GIT_{role}_{key}": "someone" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
        result = subprocess.run(
            ["sh", "-ec", script],
            cwd=cwd or (self.get_workspace(seat) if seat else self.root),
            env=self.env | identity,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def plan_run(self, *, per_seat=True, setup=None, run_id="r1", subdirectory=""):
        self.project = Project(self.root / subdirectory, self.state_directory)
        self.run_id, self.branch = run_id, get_run_branch(run_id)
        self.isolation, self.uncommitted_paths = plan_isolation(self.project, per_seat=per_seat, setup=setup)
        return self.manager

    def start_run(self, *seats, **options):
        self.plan_run(**options)
        assert self.prepare_worktrees(*seats) == []
        return self.manager

    @property
    def manager(self):
        return WorktreeManager(self.project, self.run_id, self.isolation, self.env)

    def prepare_worktrees(self, *seats):
        return self.manager.prepare_worktrees(seats)

    def merge_seats(self, *seats):
        """Merge without returning any work, and return the conflicts by seat."""
        merges = self.manager.merge_seats(seats, "Build", lambda seat, withheld: False)
        self.manager.update_run_worktree()
        self.withheld = {item.path: item.kind for merge in merges for item in merge.withheld}
        return {merge.seat: merge.conflict for merge in merges if merge.conflict}

    def merge_into_checkout(self, message="Work"):
        return merge_into_checkout(self.project, self.run_id, self.isolation, self.env, message)

    def push_run(self, *paths, capabilities=None):
        """Push from the run's worktree or, if it has none, the `paths` from the checkout."""
        runner = WorktreeCommandRunner(self.project, self.run_id, capabilities)
        if self.project.get_run_paths(self.run_id).worktrees.exists():
            return push_worktree(self.isolation, runner, self.env, "Work")
        return push_checkout(runner, self.env, Agent("claude", "claude"), paths, "Work")

    def install_hook(self, name, script):
        hook = self.root / ".git/hooks" / name
        hook.write_text(f"#!/bin/sh\n{script}\n")
        hook.chmod(0o755)

    def get_workspace(self, seat=None):
        return get_workspace_directory(self.project, self.run_id, self.isolation, seat)

    def read_committed_file(self, path, branch=None):
        return self.run_shell(f"git show '{branch or self.branch}:{path}'")

    def list_added_files(self, branch=None):
        return self.run_shell(f"git diff --name-only --diff-filter=A main {branch or self.branch}").splitlines()

    def list_branches(self):
        return self.run_shell("git branch --format='%(refname:short)'").splitlines()

    def snapshot_checkout(self):
        """Return the files, the index and HEAD of the user's checkout."""
        files = {
            path: path.read_bytes() for path in self.root.rglob("*") if path.is_file() and ".git" not in path.parts
        }
        return files, (self.root / ".git/index").read_bytes(), self.run_shell("git rev-parse HEAD; cat .git/HEAD")


@pytest.fixture
def make_repo():
    return WorkspaceRepository


@pytest.fixture
def repo(tmp_path):
    return WorkspaceRepository(tmp_path)
