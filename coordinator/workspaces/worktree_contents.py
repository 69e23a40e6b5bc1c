"""Reading the work in a worktree: its files and its hero's commits, without anything that must not be committed."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from bus.failures import WithheldPath
from bus.system import git_trees
from bus.system.git import GitRunner
from bus.system.git_trees import ABSENT_MODE, SUBMODULE_MODE, Change, is_within
from coordinator.workspaces import conflicts
from coordinator.workspaces.screening import ChangeScreen, list_distinct
from coordinator.workspaces.submodules import Submodule, iter_submodules
from coordinator.workspaces.worktree_state import WorktreeState


@dataclass(frozen=True)
class WorktreeContents:
    files_tree: str  # without the files that are local, generated or withheld
    tree_without_notes: str  # also without conflict notes; this is the tree to commit
    parents: tuple[str, ...]
    withheld: tuple[WithheldPath, ...] = ()

    @property
    def digest(self) -> str:
        return sha256(" ".join((self.tree_without_notes, *self.parents)).encode()).hexdigest()[:8]


class ContentsReader:
    def __init__(self, git: GitRunner, state: WorktreeState, checkout: Path, state_directory: Path) -> None:
        self._git, self._state, self._base = git, state, state.base_commit
        self._screen = ChangeScreen(git, self._base, checkout, [state_directory])

    def read_files(self) -> WorktreeContents:
        git, conflict = self._git, self._state.conflict
        parents = tuple(filter(None, (git.resolve_revision("HEAD") or self._base, git.resolve_revision("MERGE_HEAD"))))
        committed = git_trees.diff_trees(git, self._base, parents[0]) if self._state.generated_entries else {}
        # Unless the hero aborted the merge, its commits since the conflict are dropped: they may contain markers.
        if conflict and any(git.has_ancestor(parent, conflict.theirs) for parent in parents):
            parents = (conflict.ours, conflict.theirs)
        tree, withheld = self.snapshot_files()
        changes = git_trees.diff_trees(git, self._base, tree)
        generated = {
            path: change.old for path, change in changes.items() if self._is_generated(path, change, committed)
        }
        withheld += self._list_changed_submodules(changes)
        contents = self._screen_tree(tree, changes, generated, parents, withheld)
        if not conflict:
            return contents
        tree_without_notes = conflicts.remove_conflict_notes(git, conflict, contents.files_tree)
        return WorktreeContents(contents.files_tree, tree_without_notes, contents.parents, contents.withheld)

    def read_commit(self, commit: str) -> WorktreeContents:
        """Read a commit that is not checked out, such as a stash entry."""
        tree = self._git.get_tree_id(commit)
        return self._screen_tree(tree, git_trees.diff_trees(self._git, self._base, tree), {}, (commit,), [])

    def snapshot_files(self) -> tuple[str, list[WithheldPath]]:
        """Return a tree of the files, and the untracked ones that are too many or too large to be in it."""
        withheld: list[WithheldPath] = []

        def select_untracked(paths: list[str]) -> list[str]:
            paths = [path for path in paths if not is_within(path, self._state.local_paths)]
            rejected = self._screen.screen_untracked_files(paths)
            withheld.extend(set(rejected.values()))
            return [path for path in paths if path not in rejected]

        return git_trees.snapshot_worktree(self._git, select_untracked), withheld

    def _screen_tree(
        self,
        tree: str,
        changes: Mapping[str, Change],
        reverts: dict[str, str],
        parents: tuple[str, ...],
        withheld: list[WithheldPath],
    ) -> WorktreeContents:
        """If the hero's commits contain anything that `tree` may not, the result does not descend from them."""
        git = self._git
        new_commits, known_commits = self._split_history(parents)
        local_paths = {path: self._find_local_root(path, change) for path, change in changes.items()}
        withheld += (WithheldPath(root, "local") for root in set(local_paths.values()) if root)
        reverts |= {path: changes[path].old for path, root in local_paths.items() if root}
        reverts |= {item.path: changes[item.path].old for item in withheld if item.path in changes}
        rejected = self._screen.screen_changes({path: c for path, c in changes.items() if path not in reverts})
        for commit in known_commits if rejected else ():  # what a hero merged from a published branch is not its work
            own_changes = git_trees.diff_trees(git, commit, tree)
            rejected = {path: reason for path, reason in rejected.items() if path in own_changes}
        reverts |= {path: changes[path].old for path in rejected}
        history = git_trees.list_commit_changes(git, new_commits)
        if any(not self._is_commit_clean(commit_changes, changes, reverts) for commit_changes in history):
            parents = (self._base, *known_commits)
        tree = git_trees.edit_tree(git, tree, reverts)
        return WorktreeContents(tree, tree, parents, list_distinct((*withheld, *rejected.values())))

    def _split_history(self, parents: tuple[str, ...]) -> tuple[list[str], list[str]]:
        """Return the commits that the hero made, and the other ones that those, or `parents`, directly include."""
        if parents == (self._base,):
            return [], []
        theirs = [self._state.conflict.theirs] if self._state.conflict else []
        lines = self._git("rev-list", "--boundary", *parents, "--not", self._base, *theirs, "--remotes").split()
        new_commits = [line for line in lines if not line.startswith("-")]
        known_commits = (line.removeprefix("-") for line in (*lines, *parents) if line not in new_commits)
        return new_commits, [commit for commit in dict.fromkeys(known_commits) if commit != self._base]

    def _is_commit_clean(
        self, commit_changes: Mapping[str, Change], changes: Mapping[str, Change], reverts: Mapping[str, str]
    ) -> bool:
        if any(path in reverts or self._find_local_root(path, change) for path, change in commit_changes.items()):
            return False
        unscreened = {
            p: change for p, change in commit_changes.items() if p not in changes or changes[p].new != change.new
        }
        return not self._screen.screen_changes(unscreened)

    def _find_local_root(self, path: str, change: Change) -> str | None:
        """Return the copied file or directory that `change` adds to git, if any."""
        candidates = (*git_trees.list_parents(path), path) if change.old.startswith(ABSENT_MODE) else ()
        return next((root for root in candidates if root in self._state.local_paths), None)

    def _is_generated(self, path: str, change: Change, committed: Mapping[str, Change]) -> bool:
        """The output of `setup` is work once the hero commits it, unless it is only valid in this worktree."""
        if self._state.generated_entries.get(path) != change.new:
            return False
        file = self._git.cwd / path
        is_committed = path in committed and committed[path].new == change.new
        return not is_committed or (file.is_file() and os.fsencode(self._git.cwd) in file.read_bytes())

    def _list_changed_submodules(self, changes: Mapping[str, Change]) -> Iterable[WithheldPath]:
        submodules = {module.path: (module, commit) for module, commit in iter_submodules(self._git, self._base)}
        names = {module.path: module.name for module, _ in iter_submodules(self._git)}
        for path in (path for path, change in changes.items() if change.new.startswith(SUBMODULE_MODE)):
            submodules.setdefault(path, (Submodule(self._git, path, names.get(path)), self._base))
        changed_paths = [path for path, (module, commit) in submodules.items() if module.has_local_work(commit)]
        return [WithheldPath(path, "submodule") for path in changed_paths]
