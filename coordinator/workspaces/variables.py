"""The variables that heroes, `setup`, gates and `verify` get for their workspace. Nothing here runs git."""

from collections.abc import Mapping
from pathlib import Path

from bus.specs import Isolation
from bus.system.project import Project
from coordinator.environments.variables import EnvironmentLayout, build_path_variables
lazy from coordinator.workspaces.worktree_state import WorktreeState, get_state_path


def build_workspace_variables(
    project: Project, run_id: str, isolation: Isolation | None, seat: str | None, env: Mapping[str, str]
) -> dict[str, str]:
    """`seat` is None for a command that concerns the whole party."""
    if isolation is None:
        return project.build_seat_variables(run_id, seat)
    owner = seat if isolation.per_seat else None
    worktree = project.get_run_paths(run_id).get_worktree_path(owner)
    return build_worktree_variables(project, run_id, owner, worktree, isolation.subdirectory, env)


def build_worktree_variables(
    project: Project, run_id: str, owner: str | None, worktree: Path, subdirectory: str, env: Mapping[str, str]
) -> dict[str, str]:
    layout = WorktreeState.from_file(get_state_path(worktree)).environment or EnvironmentLayout()
    path_variables = build_path_variables(env, layout, project.checkout, worktree, subdirectory)
    return path_variables | project.build_seat_variables(run_id, owner)
