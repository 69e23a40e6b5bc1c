"""The one place that builds a `RunSpec`, after checking that this machine can run it."""

import os
from collections.abc import Callable, Sequence
from typing import Literal, TypedDict, Unpack

from bus.specs import ApprovalMode, Budget, Isolation, LimitPolicy, Questline, RunKind, RunSpec, Seat
from bus.system.project import Project
from bus.text import format_count, format_path_list
lazy from coordinator.launching.check_settings import add_final_tests, build_check_settings
lazy from coordinator.launching.cost_caps import require_known_prices
lazy from coordinator.workspaces.checkout import plan_isolation
lazy from heroes.sandbox import require_confinable_agent, require_sandbox
lazy from heroes.sandbox.command_sandbox import find_command_sandbox_problem
lazy from questlines.sequences.compiler import CompiledSequence
lazy from questlines.settings.config import load_settings

type WarningHandler = Callable[[str], None]
type WorkspaceMode = Literal["checkout", "worktree", "worktree_per_seat"]


class RunOptions(TypedDict, total=False):
    """The fields of `RunSpec` that a caller chooses."""

    source: str
    goal: str
    open_room: bool
    budget: Budget
    approvals: ApprovalMode
    on_limit: LimitPolicy
    cluster: str | None
    planning: bool
    deliverable: str | None
    shares_checkout: bool
    push_verb: bool


def generate_run_id() -> str:
    return os.urandom(5).hex()


def ignore_warning(_: str) -> None:
    pass


def build_run_spec(
    project: Project,
    kind: RunKind,
    questline: Questline,
    seats: Sequence[Seat],
    *,
    workspace: WorkspaceMode = "checkout",
    on_warning: WarningHandler = ignore_warning,
    test_command: str | None = None,
    **options: Unpack[RunOptions],
) -> RunSpec:
    """`test_command` overrides the project's, and "" turns the tests off."""
    require_sandboxes(questline, seats)
    if options.get("budget", Budget()).cost:
        require_known_prices(seats)
    runs_claude_here = not options.get("cluster") and any(seat.hero.agent.driver == "claude" for seat in seats)
    if runs_claude_here and (problem := find_command_sandbox_problem(os.environ)):
        on_warning(problem)
    settings = load_settings(project)
    isolation: Isolation | None = None
    if workspace != "checkout":
        isolation, uncommitted = plan_isolation(
            project, per_seat=workspace == "worktree_per_seat", setup=settings.setup
        )
        if uncommitted:
            count = format_count(len(uncommitted), "uncommitted path")
            on_warning(
                f"The run starts from the last commit, and will not see {count}: {format_path_list(uncommitted)}"
            )
    questline, checks = add_final_tests(questline) if test_command else questline, None
    if kind == "quest" or any(level.has_checks or level.read_only for level in questline.levels):
        checks = build_check_settings(project, settings, questline, test_command, on_warning)
    return RunSpec(
        kind,
        questline,
        tuple(seats),
        isolation=isolation,
        checks=checks,
        approval_timeout=settings.approval_timeout,
        max_limit_wait=settings.max_limit_wait,
        **options,
    )


def build_compiled_spec(
    project: Project,
    kind: RunKind,
    compiled: CompiledSequence,
    on_warning: WarningHandler,
    **options: Unpack[RunOptions],
) -> RunSpec:
    options |= {"source": compiled.sequence.id, "budget": compiled.budget}
    workspace: WorkspaceMode = "worktree" if compiled.uses_worktree else "checkout"
    return build_run_spec(
        project, kind, compiled.questline, compiled.seats, workspace=workspace, on_warning=on_warning, **options
    )


def require_sandboxes(questline: Questline, seats: Sequence[Seat]) -> None:
    confined_rosters = {level.roster for level in questline.levels if level.capabilities is not None}
    commands = (level.accept.command for level in questline.levels if level.accept)
    if confined_rosters or any(command and command.capabilities is not None for command in commands):
        require_sandbox(os.environ)
        for seat in seats:
            if any(map(seat.is_on_roster, confined_rosters)):
                for agent in seat.hero.agents:
                    require_confinable_agent(agent)
