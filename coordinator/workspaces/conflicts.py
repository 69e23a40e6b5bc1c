"""Presenting a merge conflict so that editing files resolves it, and checking whether it is resolved.

A text conflict gets git's markers. Any other (binary, deleted on one side, file against directory, in a renamed
directory) gets a note next to the file, and is resolved when the file changes or the note is deleted.
"""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct, field

from bus.system import git_trees
from bus.system.git import GitRunner
from coordinator.workspaces import ref_names

_NOTE_SUFFIX = ".quest-conflict"
_THEIRS_SUFFIX = ".quest-theirs"
_MARKER_PATTERN = re.compile(rb"^(?:(?:<{7,}|\|{7,}|>{7,})(?: .*)?|={7})\r?$", re.MULTILINE)


class ConflictState(Struct, frozen=True):
    ours: str  # the seat's commit
    theirs: str  # the tip of the run's branch
    tree: str  # what was checked out for the seat, with markers and notes
    stages: tuple[str, ...]  # the unmerged index entries
    paths_with_markers: tuple[str, ...] = field(name="marked")
    paths_with_notes: tuple[str, ...] = field(name="noted")


def merge_with_labels(git: GitRunner, run_id: str, ours: str, theirs: str) -> git_trees.TreeMergeResult:
    """The markers name the run, which is how `find_paths_with_run_markers` tells them from any others."""
    labels = f"{ref_names.get_seat_branch_prefix(run_id)}/yours", f"{ref_names.get_run_branch(run_id)}/party"
    git.update_refs({f"refs/{label}": commit for label, commit in zip(labels, (ours, theirs), strict=True)})
    return git_trees.merge_commits(git, *labels)


def build_conflict_state(git: GitRunner, merge: git_trees.TreeMergeResult, ours: str, theirs: str) -> ConflictState:
    text_paths = find_paths_with_markers(git, merge.tree, merge.conflicted_paths, (ours, theirs))
    other_paths = [path for path in merge.conflicted_paths if path not in text_paths]
    entries = {tree: git_trees.list_entries(git, tree) for tree in (ours, theirs, merge.tree) if other_paths}
    new_entries = {}
    for path in other_paths:
        name, their_entry = path.rpartition("/")[2], entries[theirs].get(path)
        lines = [f"Your change to {name} conflicts with the party's, in a way that markers cannot show."]
        lines += [f"Git says: {merge.explanations[path]}"] if "directory" in merge.explanations[path] else []
        if path not in entries[ours]:
            lines.append("You deleted or moved it.")
        if their_entry is None:
            lines.append("The party's work has no such file: it was deleted or moved, or is a directory.")
        elif their_entry != entries[merge.tree].get(path) and not their_entry.startswith(git_trees.SUBMODULE_MODE):
            new_entries[path + _THEIRS_SUFFIX] = their_entry
            lines.append(f"The party's version is in {name}{_THEIRS_SUFFIX}.")
        lines.append(f"Change, replace or delete {name}. To keep it as it is now, delete this note.\n")
        new_entries[path + _NOTE_SUFFIX] = git_trees.write_blob(git, "\n".join(lines))
    tree = git_trees.edit_tree(git, merge.tree, new_entries)
    return ConflictState(ours, theirs, tree, merge.stages, tuple(text_paths), tuple(other_paths))


def find_unresolved_paths(git: GitRunner, conflict: ConflictState, tree: str) -> list[str]:
    changes = git_trees.diff_trees(git, conflict.tree, tree)
    deleted = {path for path, (_, entry) in changes.items() if entry.startswith(git_trees.ABSENT_MODE)}
    pending = [path for path in conflict.paths_with_notes if path not in changes and path + _NOTE_SUFFIX not in deleted]
    return pending + find_paths_with_markers(git, tree, conflict.paths_with_markers, (conflict.ours, conflict.theirs))


def remove_conflict_notes(git: GitRunner, conflict: ConflictState, tree: str) -> str:
    paths = (path + suffix for path in conflict.paths_with_notes for suffix in (_NOTE_SUFFIX, _THEIRS_SUFFIX))
    return git_trees.edit_tree(git, tree, dict.fromkeys(paths))


def find_paths_with_markers(git: GitRunner, tree: str, paths: Iterable[str], parents: Sequence[str]) -> list[str]:
    """Return the `paths` with more marker lines in `tree` than in all `parents`, whose text may resemble markers."""

    def count_markers(revision: str, path: str) -> int:
        return len(_MARKER_PATTERN.findall(git_trees.read_file(git, revision, path)))

    return [path for path in paths if count_markers(tree, path) > sum(count_markers(side, path) for side in parents)]


def find_paths_with_run_markers(git: GitRunner, run_id: str, base: str, tree: str) -> list[str]:
    """Return the files with a marker that names one of the run's branches, wherever a hero has moved or copied it."""
    pattern = f"^(<{{7,}}|>{{7,}}) ({ref_names.get_run_branch(run_id)}|{ref_names.get_seat_branch_prefix(run_id)})"
    return git.read_fields("diff-tree", "-r", "-z", "--name-only", "--diff-filter=AM", f"-G{pattern}", base, tree)
