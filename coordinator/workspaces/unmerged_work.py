"""Finding the work that would be lost if a run's worktrees and branches were deleted."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from bus.system import git_trees
from bus.system.git import GitRunner
from coordinator.workspaces import ref_names
from coordinator.workspaces.exporting import list_exports
from coordinator.workspaces.worktree import Worktree
from coordinator.workspaces.worktree_contents import WorktreeContents

_LASTING_REF_PREFIXES = ("refs/heads", "refs/remotes", "refs/tags")  # a stash entry is soon dropped


def describe_unmerged_work(git: GitRunner, run_id: str, worktrees: Iterable[Worktree], tip: str) -> Iterator[str]:
    checked_refs: list[str] = []
    for prefix in ref_names.list_branch_ref_prefixes(run_id):
        for ref in git.list_refs(prefix):
            if not any(git.has_ancestor(other, ref) for other in checked_refs):
                checked_refs.append(ref)
                if not _is_merged(git, run_id, ref):
                    branch = ref.removeprefix("refs/heads/")
                    yield f"Branch {branch} is not merged. Merge it, or drop it with `git branch -D {branch}`."
    for worktree in (worktree for worktree in worktrees if worktree.state.is_set_up):
        contents = worktree.read_contents()
        is_on_branch = contents.digest == worktree.state.saved_digest or is_saved(
            worktree.git, contents, "--alternate-refs"
        )
        if not is_on_branch or worktree.list_side_commits(tip):
            yield f"The worktree {worktree.path} holds work that is on no branch."
        for directory in _find_nested_repositories(worktree, contents):
            yield f"{directory} is a nested repository with unmerged work. Move it out of the worktree."
        for item in (item for item in (*contents.withheld, *worktree.list_ignored_sources()) if item.is_work):
            yield f"{worktree.path / item.path} was not merged, and has no other copy. Move, delete or revert it."


def is_saved(git: GitRunner, contents: WorktreeContents, ref: str) -> bool:
    """Return whether all of `contents` is reachable from `ref`."""
    is_committed = contents.tree_without_notes == git.get_tree_id(contents.parents[0])
    return is_committed and not git("rev-list", "--max-count=1", *contents.parents, "--not", ref)


def _is_merged(git: GitRunner, run_id: str, ref: str) -> bool:
    """Return whether a ref outside the run contains `ref` or a squashed copy of it, or HEAD contains its changes."""
    tree = git.get_tree_id(ref)
    commits = (ref, *(commit for run_tree, commit in list_exports(git, run_id) if run_tree == tree))
    containing_refs = git.list_refs(*(f"--contains={commit}" for commit in commits), *_LASTING_REF_PREFIXES)
    if set(containing_refs) - set(git.list_refs(*ref_names.list_ref_prefixes(run_id))):
        return True
    head = git.resolve_revision("HEAD")
    if not head or git("symbolic-ref", "--quiet", "HEAD", allowed_exit_codes=(0, 1)) == ref:
        return False
    merge = git_trees.merge_commits(git, head, ref)  # a squash merge leaves no ancestry
    return not merge.conflicted_paths and merge.tree == git.get_tree_id(head)


def _find_nested_repositories(worktree: Worktree, contents: WorktreeContents) -> list[Path]:
    """Their files were merged, but not their history."""
    paths = git_trees.list_entries(worktree.git, contents.files_tree)
    directories = {worktree.path / parent for path in paths for parent in Path(path).parents}
    return sorted(directory for directory in directories if (directory / ".git").is_dir())
