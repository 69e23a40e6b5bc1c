"""Pushing a run's work as a branch, on top of history that the remote already has."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from bus.errors import QuestError
from bus.failures import WithheldPath
from bus.merge_feedback import format_withheld_instructions
from bus.specs import Isolation
from bus.system.git import GitRunner
from bus.text import format_path_list
from coordinator.workspaces.command_runner import WorktreeCommandRunner
from coordinator.workspaces.exporting import COMMIT_HOOKS, Exporter, list_exports, open_exporter
from coordinator.workspaces.manager import WorktreeManager
from coordinator.workspaces.ref_names import get_run_branch

_PUSH_TIMEOUT_SECONDS = 300


class Pusher:
    def __init__(self, git: GitRunner, exporter: Exporter, run_id: str, base: str) -> None:
        """`base` is the user's commit that the run started from."""
        self._exporter, self._branch, self._base = exporter, get_run_branch(run_id), base
        # A credential cache or an ssh master that git starts would inherit the lock, and never release it.
        self._git = git = replace(git, lock_descriptors=(), timeout_seconds=_PUSH_TIMEOUT_SECONDS)
        self._remote = get_default_remote(git)
        self._url = git("remote", "get-url", "--push", "--", self._remote)
        location = self._remote if self._url == git("remote", "get-url", "--", self._remote) else self._url
        listing = git("ls-remote", "--heads", "--", location).splitlines()
        commits_by_ref = {ref: commit for commit, ref in map(str.split, listing)}
        self.published_base = self._find_published_base(list(commits_by_ref.values()))
        self._remote_commit = commits_by_ref.get(f"refs/heads/{self._branch}")
        own_commits = (git.get_branch_tip(self._branch), *(commit for _, commit in list_exports(git, run_id)))
        # If someone else has pushed to the branch, the push must fail, and not undo their commit.
        self.previous_commit = self._remote_commit if self._remote_commit in own_commits else None

    def transplant_changes(self, old_tree: str, new_tree: str) -> str:
        merge = self._exporter.transplant_changes(old_tree, new_tree, self.published_base)
        if paths := format_path_list(merge.conflicted_paths):
            raise QuestError(f"Nothing was pushed: the changes to {paths} depend on unpushed changes of the user's.")
        return merge.tree

    def push_tree(self, tree: str, message: str, run_tree: str, checkpoint: str | None = None) -> str:
        """Return the pushed commit. It is `checkpoint` itself, if nothing needs to be left out, checked or signed."""
        exporter, git = self._exporter, self._git
        if checkpoint and self.published_base == self._base and not exporter.has_rules((*COMMIT_HOOKS, "pre-push")):
            commit = exporter.git.commit_tree(tree, (self.previous_commit, checkpoint), message)
        else:
            commit = exporter.create_commit(tree, (self.previous_commit, self.published_base), message, self._branch)
        exporter.run_pre_push_hook(commit, self._remote, self._url, self._remote_commit)
        ref = exporter.store_commit(commit, run_tree, (self.previous_commit, self.published_base))
        search = ("grep", "-q", "filter=lfs", commit, "--", ":(glob)**/.gitattributes")
        if not git.extend_environment(GIT_LITERAL_PATHSPECS="0").run(*search, allowed_exit_codes=(0, 1)).exit_code:
            git("lfs", "push", self._remote, ref)
        options = ("--quiet", "--no-follow-tags", "--recurse-submodules=no")
        git("push", *options, "--", self._remote, f"{commit}:refs/heads/{self._branch}")
        return commit

    def describe_push(self, withheld: Sequence[WithheldPath]) -> str:
        omissions = f"\n{format_withheld_instructions(withheld)}" if withheld else ""
        return f"Pushed {self._branch} to {self._remote}.{omissions}"

    def _find_published_base(self, remote_commits: list[str]) -> str:
        """Return the newest ancestor of the base that the remote has. An empty remote gets the base's history."""
        arguments = (
            "--boundary",
            "--topo-order",
            "--ignore-missing",
            self._base,
            "--stdin",
            "--not",
            f"--remotes={self._remote}",
        )
        lines = self._git(
            "rev-list", *arguments, stdin="".join(f"^{commit}\n" for commit in remote_commits).encode()
        ).split()
        if boundary := [line.removeprefix("-") for line in lines if line.startswith("-")]:
            return self._git("merge-base", "--independent", *boundary).split()[0]
        if lines and remote_commits:
            raise QuestError(
                f"Nothing was pushed: {self._remote} has no known commit in common with the run. Fetch it."
            )
        return self._base


def push_worktree(isolation: Isolation, runner: WorktreeCommandRunner, env: Mapping[str, str], message: str) -> str:
    manager = WorktreeManager(runner.project, runner.run_id, isolation, env)
    with (
        manager.commit_for_push(message) as (worktree, checkpoint, withheld),
        open_exporter(worktree.source, isolation, runner, env, worktree) as exporter,
    ):
        pusher = Pusher(worktree.source.git, exporter, runner.run_id, isolation.base)
        base_tree, run_tree = map(exporter.git.get_tree_id, (isolation.base, checkpoint))
        pusher.push_tree(pusher.transplant_changes(base_tree, run_tree), message, run_tree, checkpoint)
        return pusher.describe_push(withheld)


def get_default_remote(git: GitRunner) -> str:
    remotes, branch = git("remote").splitlines(), git("branch", "--show-current")
    config_keys = (f"branch.{branch}.pushRemote", "remote.pushDefault", f"branch.{branch}.remote")
    for name in (*map(git.get_config, config_keys), "origin"):
        if name in remotes:
            return name
    if len(remotes) == 1:
        return remotes[0]
    remedy = "Choose one with `git config remote.pushDefault NAME`" if remotes else "Add one with `git remote add`"
    raise QuestError(f"The repository has no default remote to push to. {remedy}.")
