"""Branching, committing, pushing and opening a pull request.

A proposal contains commit and tree ids, so an approval cannot cover changes that are made after it.
"""

import shlex
import shutil
from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Literal

from bus.errors import QuestError
from bus.system.git import GitRunner
from heroes.builtin.bench import Bench, Proposal
from heroes.builtin.tools.git_remotes import resolve_allowed_remote
from heroes.builtin.tools.subprocesses import (
    DIFF_ARGUMENTS,
    EXCLUDE_CRYSTL_PATHSPEC,
    create_git_runner,
    run_tool_command,
)


def propose_git_operation(
    bench: Bench,
    action: Literal["branch", "commit", "push", "pull_request"],
    branch: str = "",
    message: str = "",
    paths: Sequence[str] = (".",),
    remote: str = "origin",
    base: str = "",
) -> Proposal:
    """Switch to a branch, commit, push the current branch, or open a pull request for it once it is pushed.

    Args:
        action: What to do.
        branch: For `branch`: its name. It is created if it does not exist.
        message: For `commit` and `pull_request`: a subject, then a blank line and the body.
        paths: For `commit`: the files or directories whose changes to commit. All of them by default.
        remote: For `push` and `pull_request`.
        base: For `pull_request`: the branch to merge into, if not the default one.
    """
    git = create_git_runner(bench)
    if action == "branch":
        return _propose_switch(git, branch)
    current_branch = git("symbolic-ref", "--quiet", "HEAD", allowed_exit_codes=(0, 1)).removeprefix("refs/heads/")
    if not current_branch or branch not in ("", current_branch):
        raise QuestError(f"You are on {current_branch or 'no branch'}. Switch with the action `branch` first.")
    if action == "push":
        return _propose_push(bench, git, current_branch, remote)
    if not message.strip():
        raise QuestError("Give a `message`.")
    if action == "commit":
        return _propose_commit(bench, git, current_branch, message.strip(), paths or ["."])
    return _propose_pull_request(bench, git, current_branch, remote, message.strip(), base)


def _propose_switch(git: GitRunner, branch: str) -> Proposal:
    if branch.startswith("-") or not git("check-ref-format", "--normalize", f"x/{branch}", allowed_exit_codes=(0, 1)):
        raise QuestError(f"'{branch}' is not a valid branch name. Give one in `branch`.")
    tip, head = git.get_branch_tip(branch), git.resolve_revision("HEAD")
    args = ("switch", branch) if tip else ("switch", "--create", branch)
    detail = shlex.join(["git", *args])
    return Proposal(detail, lambda: git(*args) or f"You are on {branch}.", needs="push", basis=(tip, head))


def _propose_commit(bench: Bench, git: GitRunner, branch: str, message: str, paths: Sequence[str]) -> Proposal:
    if any(map(git.resolve_revision, ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"))):
        raise QuestError("A merge, cherry-pick or revert is in progress, which the user must finish.")
    pathspecs = [*(f":(literal){bench.locate(path).name}" for path in paths), EXCLUDE_CRYSTL_PATHSPEC]
    parent = git.resolve_revision("HEAD")
    with TemporaryDirectory() as index_directory:  # a separate index, so that a denial leaves nothing staged
        staging_git = git.extend_environment(GIT_INDEX_FILE=f"{index_directory}/index")
        staging_git("read-tree", parent or "--empty")
        staging_git("add", "--all", "--", *pathspecs)
        tree, diff = staging_git("write-tree"), staging_git(*DIFF_ARGUMENTS, "--cached", "--no-relative")
    if not diff:
        raise QuestError("There is nothing to commit.")

    def create_commit() -> str:
        commit = git("commit-tree", tree, *(("-p", parent) if parent else ()), "-m", message)
        git("update-ref", "-m", f"commit: {message.partition('\n')[0]}", f"refs/heads/{branch}", commit, parent or "")
        git("reset", "--quiet", "--", *pathspecs)
        return f"Committed {commit} on {branch}."

    detail = f"{shlex.join(['git', 'commit', '-m', message])}  # on {branch}\n\n{diff}"
    return Proposal(detail, create_commit, needs="push", basis=(parent, tree))


def _propose_push(bench: Bench, git: GitRunner, branch: str, remote: str) -> Proposal:
    url, _ = resolve_allowed_remote(bench, git, remote)
    if not (tip := git.resolve_revision("HEAD")):
        raise QuestError("There is no commit to push.")
    refspec = f"{tip}:refs/heads/{branch}"
    log = git("log", "--no-show-signature", "--format=%h %s", "--stat", tip, "--not", f"--remotes={remote}", "--")

    def push_branch() -> str:
        git("push", "--no-follow-tags", "--no-recurse-submodules", "--", remote, refspec)
        return f"Pushed {tip} to {branch} of {url}."

    return Proposal(f"git push {shlex.join([remote, refspec])}  # to {url}\n\n{log}".strip(), push_branch, needs="push")


def _propose_pull_request(bench: Bench, git: GitRunner, branch: str, remote: str, message: str, base: str) -> Proposal:
    url, repository = resolve_allowed_remote(bench, git, remote)
    if repository is None:
        raise QuestError(f"{url} is a local directory, which takes no pull requests.")
    if not shutil.which("gh", path=bench.env.get("PATH")):
        raise QuestError("A pull request needs GitHub's `gh`, which is not on PATH.")
    if (tip := git.resolve_revision("HEAD")) != git.resolve_revision(f"refs/remotes/{remote}/{branch}"):
        raise QuestError(f"Push {branch} first.")
    title, _, body = message.partition("\n")
    argv = ["gh", "pr", "create", f"--repo={repository}", f"--head={branch}", f"--title={title}"]
    argv += [f"--body={body.strip()}", *([f"--base={base}"] if base else [])]

    def create_pull_request() -> str:
        env = {**git.env, "GH_PROMPT_DISABLED": "1"}
        exit_code, stdout, stderr = run_tool_command(argv, bench.workspace, env, merge_stderr=False)
        if exit_code:
            raise QuestError(f"`gh pr create` failed: {stderr.strip()}")
        return stdout

    return Proposal(f"{shlex.join(argv)}  # at {tip}", create_pull_request, needs="push")
