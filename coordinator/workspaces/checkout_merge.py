"""`quest merge`: bringing a run's work, and nothing else, into the user's branch."""

from collections.abc import Mapping

from bus.errors import QuestError
from bus.specs import Isolation
from bus.system import git_trees
from bus.system.git import GitRunner
from bus.system.processes import run_command
from bus.system.project import Project
from bus.text import format_path_list
from coordinator.workspaces import ref_names
from coordinator.workspaces.checkout import list_uncommitted_paths, lock_run_refs
from coordinator.workspaces.command_runner import WorktreeCommandRunner
from coordinator.workspaces.exporting import COMMIT_HOOKS, list_exports, open_exporter

_POST_MERGE_TIMEOUT_SECONDS = 3600
_OPERATIONS_BY_STATE_FILE = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
}


def merge_into_checkout(
    project: Project, run_id: str, isolation: Isolation, env: Mapping[str, str], message: str
) -> str:
    """Merge the run's branch, or raise with nothing changed. `message` is for the commit, if the work is squashed."""
    runner, branch = WorktreeCommandRunner(project, run_id), ref_names.get_run_branch(run_id)
    with lock_run_refs(project, run_id, env) as source, open_exporter(source, isolation, runner, env) as exporter:
        git = source.git
        tip, head = git.get_branch_tip(branch), git.resolve_revision("HEAD")
        target = (current_branch := git("branch", "--show-current")) or "the detached HEAD"
        if not tip:
            raise QuestError(f"There is no branch {branch} to merge.")
        if not head:
            raise QuestError(f"{target} has no commit to merge into. Switch to another branch.")
        tree = git.get_tree_id(tip)
        merged_tree = next((old for old, commit in list_exports(git, run_id) if git.has_ancestor(head, commit)), None)
        if tree == merged_tree or git.has_ancestor(head, tip):
            return f"{target} already has everything on {branch}."
        _require_idle_checkout(git)
        # Otherwise a merge would also bring the user's commits from the branch that the run started on.
        shares_base = git.has_ancestor(head, isolation.base)
        keeps_history = shares_base and not exporter.has_rules((*COMMIT_HOOKS, "pre-merge-commit"))
        if keeps_history or (shares_base and not merged_tree):
            merge = git_trees.merge_commits(exporter.git, head, tip)
        else:
            merge = exporter.transplant_changes(merged_tree or git.get_tree_id(isolation.base), tree, head)
        if paths := format_path_list(merge.conflicted_paths):
            remedy = f"To resolve that yourself, run `git merge {branch}`."
            raise QuestError(f"Nothing was merged: {branch} conflicts with {target} in {paths}. {remedy}")
        try:
            if keeps_history:
                commit = exporter.git.commit_tree(merge.tree, (head, tip), f"Merge branch '{branch}'")
            else:
                commit = exporter.create_commit(
                    merge.tree, (head,), message, current_branch or branch, "pre-merge-commit"
                )
            exporter.store_commit(commit, tree, (head, tip))
            options = ("--quiet", "--ff-only", "--no-overwrite-ignore", "--no-verify-signatures", "--no-squash")
            git.extend_environment(GIT_REFLOG_ACTION=f"merge {branch}")("merge", *options, "--commit", commit)
        except QuestError as error:  # git names the untracked files that would be overwritten
            raise QuestError(f"Nothing was merged. {error}") from error
    hook_command = ["git", "hook", "run", "--ignore-missing", "post-merge", "--", "0"]  # git ignores its result too
    run_command(hook_command, cwd=git.cwd, env=env, timeout_seconds=_POST_MERGE_TIMEOUT_SECONDS, max_output_bytes=1)
    return f"Merged {branch} into {target}{'' if keeps_history else ', as one commit'}."


def _require_idle_checkout(git: GitRunner) -> None:
    for state_file, operation in _OPERATIONS_BY_STATE_FILE.items():
        if git.resolve_path("--git-path", state_file).exists():
            raise QuestError(f"Nothing was merged: finish or abort the {operation} in your checkout first.")
    if paths := format_path_list(list_uncommitted_paths(git, include_untracked=False)):
        raise QuestError(f"Nothing was merged: there are uncommitted changes to {paths}. Commit or stash them first.")
