"""One worktree: creating it, checking out another commit, and saving its work in the user's repository.

A hero can change anything in the worktree, so every git call gets its location explicitly, and its `WorktreeState` is
stored outside it. Files, branch, HEAD and index change only in `check_out_commit`, which stores its plan first. The
next caller to open the worktree completes that plan, so a partial checkout is never mistaken for a hero's work.
"""

import glob
import os
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import msgspec

from bus.errors import QuestError
from bus.failures import WithheldPath
from bus.system import git_trees
from bus.system.files import delete_path
from bus.system.git import GitRunner
from bus.system.project import RunPaths
from coordinator.workspaces import conflicts, ref_names, submodules
from coordinator.workspaces.ignored_sources import find_ignored_sources
from coordinator.workspaces.private_repository import SourceRepository, list_private_commits, write_gitfile
from coordinator.workspaces.ref_names import escape_ref_component
from coordinator.workspaces.worktree_contents import ContentsReader, WorktreeContents
from coordinator.workspaces.worktree_state import PendingCheckout, WorktreeState, get_state_path

# What an interrupted git command leaves in a worktree's git directory.
_STALE_FILE_PATTERNS = (
    "*.lock",
    "refs/**/*.lock",
    "MERGE_*",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "rebase-*",
    "sequencer",
)
_WITHHELD_SUFFIX = ".quest-withheld"


class Worktree:
    def __init__(
        self, source: SourceRepository, run_paths: RunPaths, seat: str | None, path: Path | None = None
    ) -> None:
        run_id, path, self._state_directory = (
            run_paths.run_id,
            path or run_paths.get_worktree_path(seat),
            run_paths.state_directory,
        )
        self.source, self.seat, self.path, self._run_id = source, seat, path, run_id
        self._label = "run" if seat is None else escape_ref_component(seat)
        self._run_branch = ref_names.get_run_branch(run_id)
        self.branch = f"{ref_names.get_seat_branch_prefix(run_id)}/{self._label}" if seat else self._run_branch
        self.git_directory, self._state_path = path.parent / ".repositories" / path.name, get_state_path(path)
        self.git = replace(source.git.extend_environment(GIT_DIR=self.git_directory, GIT_WORK_TREE=path), cwd=path)
        self.state = WorktreeState.from_file(self._state_path)

    @property
    def exists(self) -> bool:
        return self._state_path.exists() and self.path.is_dir()

    def create_or_repair(self, start_commit: str) -> None:
        if self.exists:
            self.link_repository()
            self._complete_checkout()
            return
        if self.path.exists() and any(entry.name != ".git" for entry in self.path.iterdir()):
            raise QuestError(f"{self.path} contains files that this run has no record of. Move them elsewhere.")
        self._state_path.unlink(missing_ok=True)
        self.path.mkdir(parents=True, exist_ok=True)
        self.state = WorktreeState(start_commit)
        self.link_repository()
        commit = self.git.get_branch_tip(self.branch) or start_commit
        self.check_out_commit(git_trees.create_empty_tree(self.git), commit)

    def link_repository(self) -> None:
        """Point the worktree at its own repository, and that at the current path of the user's."""
        # In format 1, this was a linked worktree of the user's repository.
        linked_name = f"quest-{escape_ref_component(self._run_id)}-{escape_ref_component(self.path.name)}"
        linked_directory = self.source.common_directory / "worktrees" / linked_name
        if not self.git_directory.exists():
            template = linked_directory if linked_directory.exists() else None
            self.source.create_private_repository(self.git_directory, f"ref: refs/heads/{self.branch}", template)
        self.source.link_private_repository(self.git_directory)
        write_gitfile(self.path, self.git_directory)
        if linked_directory.exists() or (self.exists and not (self.git_directory / "index").exists()):
            self._restore_head()
            delete_path(linked_directory)
            if (self.git_directory / "modules").exists():
                self.git("submodule", "absorbgitdirs")  # it also repairs the paths in each submodule's `.git`

    def update_state(self, **fields: object) -> None:
        self.state = msgspec.structs.replace(self.state, **fields)
        self.state.write_file(self._state_path)

    def exclude_patterns(self, patterns: Iterable[str]) -> None:
        with (self.git_directory / "info/exclude").open("ab") as file:
            file.write(b"".join(b"\n" + os.fsencode(pattern) for pattern in patterns) + b"\n")

    def create_reader(self) -> ContentsReader:
        return ContentsReader(self.git, self.state, self.source.git.cwd, self._state_directory)

    def read_contents(self) -> WorktreeContents:
        if self.state.is_set_up and not self.state.pending_checkout:
            return self.create_reader().read_files()
        tree = self.git.get_tree_id(self.state.base_commit)  # no hero has worked here since the last save
        return WorktreeContents(tree, tree, (self.state.base_commit,))

    def list_ignored_sources(self) -> list[WithheldPath]:
        excluded_paths = {*self.state.local_paths, *self.state.generated_ignored_paths}
        return [WithheldPath(p, "ignored") for p in find_ignored_sources(self.git, self.source.git.cwd, excluded_paths)]

    def find_conflicted_paths(self, contents: WorktreeContents) -> list[str]:
        """Return the paths that are unresolved, from our merge or from one that the hero started."""
        git, tree = self.git, contents.tree_without_notes
        paths = conflicts.find_paths_with_run_markers(git, self._run_id, self.state.base_commit, tree)
        if self.state.conflict:
            return paths + conflicts.find_unresolved_paths(git, self.state.conflict, contents.files_tree)
        unmerged_paths = {stage.partition("\t")[2] for stage in git.read_fields("ls-files", "-z", "--unmerged")}
        return paths + conflicts.find_paths_with_markers(git, tree, unmerged_paths, contents.parents)

    def create_commit(self, contents: WorktreeContents, message: str) -> str:
        """Commit to no branch. In a shared worktree, the result descends from what was checked out there."""
        history = () if self.seat else (self.state.base_commit,)
        return self.git.commit_tree(contents.tree_without_notes, (*history, *contents.parents), message)

    def back_up_contents(self, contents: WorktreeContents, tip: str) -> None:
        conflict, message = self.state.conflict, f"Keep the unmerged work of {self.seat or 'the run'}"
        if conflict and contents.files_tree == conflict.tree:  # unedited, so back up the version without markers
            commit = conflict.ours
        else:
            commit = self.git.commit_tree(contents.tree_without_notes, contents.parents, message)
        self._create_backup_branch(contents.digest, commit, tip)

    def back_up_abandoned_branch(self, tip: str) -> None:
        """Back up the worktree's branch if HEAD has left it behind, since the next checkout resets it."""
        branch_tip, head = self.git.get_branch_tip(self.branch), self.git.resolve_revision("HEAD") or tip
        if (
            branch_tip
            and branch_tip not in (head, tip)
            and not any(self.git.has_ancestor(c, branch_tip) for c in (head, tip))
        ):
            self.back_up_commit(branch_tip, tip)

    def list_side_commits(self, tip: str) -> list[str]:
        """Return the hero's stash entries and other branches that are neither merged nor backed up."""
        saved_commits = (tip, self.state.base_commit, "HEAD", *self.state.saved_commits)
        return list_private_commits(self.git, self.git_directory, saved_commits)

    def back_up_commit(self, commit: str, tip: str) -> None:
        contents = self.create_reader().read_commit(commit)
        backup = self.git.commit_tree(contents.files_tree, contents.parents, f"Keep the work of {commit[:8]}")
        self._create_backup_branch(commit[:8], backup, tip)
        self.update_state(saved_commits=(*self.state.saved_commits, commit))

    def check_out_commit(
        self,
        files_tree: str,
        commit: str,
        conflict: conflicts.ConflictState | None = None,
        withheld: Iterable[WithheldPath] = (),
    ) -> None:
        """Change the files from `files_tree` to `commit`. A path in neither, or identical in both, is not touched."""
        if withheld_files := [self.path / item.path for item in withheld if (self.path / item.path).is_file()]:
            changes = git_trees.diff_trees(self.git, files_tree, conflict.tree if conflict else commit)
            for file in (file for file in withheld_files if str(file.relative_to(self.path)) in changes):
                file.rename(file.with_name(file.name + _WITHHELD_SUFFIX))  # it is in no commit, so it would be lost
        checkout = PendingCheckout(files_tree, commit)
        self.update_state(pending_checkout=checkout, conflict=conflict, has_rejected_markers=False)
        self._complete_checkout()

    def delete_worktree(self) -> None:
        if self.path.exists():  # renamed first, so that a partial deletion is not mistaken for a hero's work
            self.path.rename(self.path.with_name(f".deleted-{os.urandom(4).hex()}"))

    def _create_backup_branch(self, digest: str, commit: str, tip: str) -> None:
        """The name includes `digest`, so that repeating a backup creates no second branch."""
        branch = f"{ref_names.get_backup_branch_prefix(self._run_id)}/{self._label}-{digest}"
        if not self.source.git.get_branch_tip(branch):
            self.source.import_commits(self.git, {f"refs/heads/{branch}": commit}, [tip])
        self.update_state(unreported_backups=tuple(dict.fromkeys((*self.state.unreported_backups, branch))))

    def _restore_head(self) -> None:
        """Rebuild what the repository needs if it is new, and the files are not."""
        self._delete_git_files("*.lock", "refs/**/*.lock")
        if not self.git.get_branch_tip(self.branch):
            commit = self.source.git.get_branch_tip(self.branch) or self.state.base_commit
            self.git.update_refs({f"refs/heads/{self.branch}": commit})
        if not (self.git_directory / "index").exists():
            self.git("read-tree", self.state.base_commit)

    def _complete_checkout(self) -> None:
        checkout, conflict = self.state.pending_checkout, self.state.conflict
        if not checkout:
            return
        self._delete_git_files(*_STALE_FILE_PATTERNS)
        tree = conflict.tree if conflict else checkout.commit
        old_submodules = list(submodules.iter_submodules(self.git, checkout.files_tree))
        with git_trees.use_temporary_index(self.git, copy=True) as git:
            git("read-tree", "--reset", "-i", checkout.files_tree)
            git("read-tree", "--reset", "-u", checkout.files_tree, tree)
            self._widen_sparse_checkout(git, tree)
            self._delete_stale_bytecode(checkout.files_tree, tree)
            if conflict:
                paths = conflict.paths_with_markers + conflict.paths_with_notes
                git.write_fields("update-index", "-z", "--force-remove", "--stdin", fields=paths)
                git.write_fields("update-index", "-z", "--index-info", fields=conflict.stages)
            shutil.copy2(git.env["GIT_INDEX_FILE"], self.git_directory / "index.lock")
        (self.git_directory / "index.lock").replace(self.git_directory / "index")
        refs = {f"refs/heads/{self.branch}": checkout.commit}
        self.git.update_refs(refs | ({"refs/quest/conflict": conflict.tree} if conflict else {}))  # against `git gc`
        self.git("symbolic-ref", "HEAD", f"refs/heads/{self.branch}")
        if conflict:
            (self.git_directory / "MERGE_HEAD").write_text(f"{conflict.theirs}\n")
        submodules.update_submodules(self.git, self.source.git.cwd, old_submodules)
        self.update_state(pending_checkout=None, base_commit=checkout.commit)

    def _widen_sparse_checkout(self, git: GitRunner, tree: str) -> None:
        """Check out the party's changes even outside the user's patterns, or the tests would not see them."""
        if not (self.git_directory / "info/sparse-checkout").exists():
            return
        changes = git_trees.diff_trees(git, self.state.base_commit, tree)
        entries = git.read_fields("ls-files", "-z", "-t") if changes else []
        if paths := [entry[2:] for entry in entries if entry.startswith("S ") and entry[2:] in changes]:
            is_cone = git("config", "--type=bool", "--default=false", "core.sparseCheckoutCone") == "true"
            patterns = {os.path.dirname(path) if is_cone else git_trees.to_ignore_pattern(path) for path in paths}
            git("sparse-checkout", "add", "--skip-checks", "--stdin", stdin=os.fsencode("\n".join(patterns)))

    def _delete_stale_bytecode(self, old_tree: str, new_tree: str) -> None:
        """Python misses a change that keeps a file's size, within the second of its previous version."""
        paths = git_trees.diff_trees(self.git, old_tree, new_tree) if self.state.is_set_up else ()
        for file in (self.path / path for path in paths if path.endswith(".py")):
            for compiled in file.parent.glob(f"__pycache__/{glob.escape(file.stem)}.*.pyc"):
                compiled.unlink(missing_ok=True)

    def _delete_git_files(self, *patterns: str) -> None:
        for path in [path for pattern in patterns for path in self.git_directory.glob(pattern)]:
            delete_path(path)
