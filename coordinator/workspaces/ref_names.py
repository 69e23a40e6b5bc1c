"""The names of a run's refs and working directories. Nothing here runs git."""

import re
from pathlib import Path

from bus.specs import Isolation
from bus.system.project import Project


def get_run_branch(run_id: str) -> str:
    return f"quest-run/{escape_ref_component(run_id)}"  # git would refuse `quest/…` if a branch `quest` exists


def get_seat_branch_prefix(run_id: str) -> str:
    return f"quest-seat/{escape_ref_component(run_id)}"


def get_backup_branch_prefix(run_id: str) -> str:
    return f"quest-kept/{escape_ref_component(run_id)}"


def get_verify_residue_ref_prefix(run_id: str) -> str:
    return f"refs/quest-leftovers/{escape_ref_component(run_id)}"


def get_pin_ref(run_id: str) -> str:
    """It follows the run's branch, so that the worktrees keep their history if the user deletes that."""
    return f"refs/quest-pins/{escape_ref_component(run_id)}"


def get_export_ref_prefix(run_id: str) -> str:
    """Each ref is named `TREE-COMMIT`: a tree of the run, and the commit that merged or pushed it."""
    return f"refs/quest-exports/{escape_ref_component(run_id)}"


def list_branch_ref_prefixes(run_id: str) -> list[str]:
    names = get_run_branch(run_id), get_backup_branch_prefix(run_id), get_seat_branch_prefix(run_id)
    return [f"refs/heads/{name}" for name in names]


def list_ref_prefixes(run_id: str) -> list[str]:
    return [
        *list_branch_ref_prefixes(run_id),
        get_verify_residue_ref_prefix(run_id),
        get_pin_ref(run_id),
        get_export_ref_prefix(run_id),
    ]


def get_workspace_directory(project: Project, run_id: str, isolation: Isolation, seat: str | None) -> Path:
    """Return the working directory of `seat` or, if that is None, the one on the run's branch."""
    worktree_path = project.get_run_paths(run_id).get_worktree_path(seat if isolation.per_seat else None)
    return worktree_path / isolation.subdirectory


def escape_ref_component(name: str) -> str:
    """Distinct names give distinct components."""
    return re.sub(r"[^A-Za-z0-9-]", lambda match: f"_{ord(match[0]):x}_", name)
