"""Projects a run's state onto the types of `bus.status`, and formats its reason codes as text."""

import time
from bisect import bisect_left
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import astuple

from bus.failures import Failure
from bus.merge_feedback import CONFLICT_TEMPLATE, describe_withheld_path
from bus.output_excerpts import to_failure_line
from bus.specs import Plan
from bus.status import (
    Activity,
    ApprovalStatus,
    HeroState,
    HeroStatus,
    LevelStatus,
    MailStatus,
    MemberStatus,
    RunResult,
    Status,
    StatusWindow,
)
from bus.system.project import Project
from bus.verification import Verification, format_verification_heading
from coordinator.core.state import LevelProgress, Run, SeatState
from coordinator.workspaces.ref_names import get_run_branch, get_workspace_directory

_PHASE_LABELS = {
    "queued": "waiting for the workspace",
    "preparing": "preparing worktrees",
    "merging": "merging",
    "verifying": "verifying",
}
# Any other kind of failure has its whole text in its message.
_RETRY_REASON_TEMPLATES = {
    "run_stopped": "the run was stopped before it checked in",
    "crash": "a crash interrupted it",
    "blocked": "it was blocked: {}",
    "merge_conflict": CONFLICT_TEMPLATE,
    "work_returned": "it left paths that cannot be committed: {}",
}


def describe_retry_reason(failure: Failure) -> str:
    return _RETRY_REASON_TEMPLATES.get(failure.kind, "{}").format(failure.message)


def describe_limit(reason: str, resumes_at: float) -> str:
    return f"until {time.strftime('%a %H:%M:%S', time.localtime(resumes_at))}: {reason}"


def describe_phase(run: Run) -> str | None:
    if not run.is_active:
        return "stopping" if run.stopping else None
    if run.phase in ("preparing", "merging") and not run.spec.isolation:
        return "reading the checkout"
    return (
        "running the baseline tests"
        if run.phase == "verifying" and run.needs_baseline
        else _PHASE_LABELS.get(run.phase)
    )


def count_blocked(run: Run) -> int:
    return sum(len(progress.blocked_seats) for progress in run.levels)


def get_result(run: Run) -> RunResult | None:
    if run.state == "running" or run.state == "parked":
        return None
    if run.state != "cleared":
        return run.state
    has_unmerged_work = run.has_abandoned_work or any(item.is_work for items in run.withheld.values() for item in items)
    is_unverified = get_verification(run).state in ("failed", "weakened")
    return "incomplete" if has_unmerged_work or is_unverified or count_blocked(run) else "succeeded"


def get_verification(run: Run) -> Verification:
    """Combine the latest result of each command. A pass counts only if it is of the work as it now stands."""
    latest_first, command = list(reversed(run.verifications.values())), run.spec.checks and run.spec.checks.test_command
    for state in ("failed", "weakened", "passed"):
        for result in latest_first:
            if result.state == state and (state != "passed" or result.commit in (None, run.tip)):
                return result
    if latest_first and latest_first[0].state == "passed":
        reason = f"`{latest_first[0].command}` passed on an earlier level, and the work has changed since."
        return Verification("not_run", latest_first[0].command, latest_first[0].commit, reason)
    if latest_first:
        return latest_first[0]
    if not run.has_checks:
        return Verification("not_run", reason="no level has `tests` or `verify`.")
    if run.has_tests and not command:
        return Verification("not_run", reason="the run has no test command. Give one with --test-command.")
    return Verification("not_run", command or None, reason="no test run is on record for the work.")


def find_merge_objection(run: Run) -> str | None:
    """Return why the run's branch should not be merged without the user's insistence."""
    if (verification := get_verification(run)).state in ("failed", "weakened"):
        return " ".join(filter(None, (format_verification_heading(verification), verification.reason)))
    latest = next((progress for progress in reversed(run.levels[: run.level_number]) if progress.members), run.current)
    for seat_name in latest.blocked_seats:
        member = latest.members[seat_name]
        if member.by == "hero" or run.state == "parked":
            return f"{seat_name} is blocked on '{latest.level.title}': {to_failure_line(member.reason or '', 500)}"
    return None


def list_notices(project: Project, run: Run) -> list[str]:
    notices = list(run.notices)
    for owner, items in run.withheld.items():
        if items:
            paths = "; ".join(map(describe_withheld_path, items))
            notices.append(f"Not merged, and left in {get_workspace_path(project, run, owner or None)}: {paths}.")
    return notices


def get_branch(run: Run) -> str | None:
    return get_run_branch(run.id) if run.spec.isolation else None


def get_workspace_path(project: Project, run: Run, seat_name: str | None) -> Path:
    """Return the seat's working directory, or with no `seat_name` the one that holds the party's merged work."""
    isolation = run.spec.isolation
    return get_workspace_directory(project, run.id, isolation, seat_name) if isolation else project.root


def find_deliverable(project: Project, run: Run) -> Path | None:
    """Return the last version of a cleared run's deliverable that passed a gate."""
    name = run.spec.deliverable
    if name and run.state == "cleared":
        for progress in reversed(run.levels):
            for seat_name, member in progress.members.items():
                if name in (member.digests or {}):
                    subdirectory = run.get_attempt_subdirectory(progress.level, seat_name, member.attempts)
                    return project.get_run_paths(run.id).artifacts / subdirectory / name
    return None


def build_status(project: Project, run: Run, activity: Mapping[str, Activity]) -> Status:
    status = _build_status_without_levels(project, run, activity)
    status.levels = [_build_level(run, p, list_members(status.directory or "", run, p)) for p in run.levels]
    return status


def build_status_window(
    project: Project, run: Run, activity: Mapping[str, Activity], level_radius: int
) -> StatusWindow:
    """The window has `2 * level_radius + 1` levels if the run has that many, centred on the current one if possible."""
    status, size = _build_status_without_levels(project, run, activity), 2 * level_radius + 1
    start = max(0, min(run.level_number - 1 - level_radius, len(run.levels) - size))
    status.levels = [
        _build_level(
            run, progress, list_members(status.directory or "", run, progress) if progress is run.current else []
        )
        for progress in run.levels[start : start + size]
    ]
    return StatusWindow(status, start, len(run.levels) - start - len(status.levels))


def _build_status_without_levels(project: Project, run: Run, activity: Mapping[str, Activity]) -> Status:
    return Status(
        run=run.id,
        kind=run.spec.kind,
        name=run.name,
        state=run.state,
        result=get_result(run),
        verification=get_verification(run),
        reason=run.reason,
        reason_code=run.reason_code,
        level=run.level_number,
        phase=describe_phase(run),
        goal=run.spec.goal,
        tokens=run.tokens,
        token_budget=run.budget.tokens,
        cost_budget=run.budget.cost,
        cost=round(run.cost, 6),
        seconds=round(run.get_elapsed_seconds(time.time()), 3),
        branch=get_branch(run),
        directory=str(project.get_run_paths(run.id).artifacts),
        deliverable=str(path) if (path := find_deliverable(project, run)) else None,
        blocked_count=count_blocked(run),
        heroes=list_heroes(project, run, activity),
        approvals=list_pending_approvals(run),
        notices=list_notices(project, run),
    )


def build_plan_status(plan: Plan) -> Status:
    levels = [
        LevelStatus(
            level.id,
            level.title,
            level.brief,
            "ahead",
            [*map(MemberStatus, level.roster)],
            verify=level.verify,
            tests=level.tests,
            read_only=level.read_only,
        )
        for level in plan.questline.levels
    ]
    state = "ready" if plan.ready else "planning"
    return Status(run=None, kind="plan", name=plan.questline.name, state=state, goal=plan.goal, levels=levels)  # type: ignore[arg-type]


def list_pending_approvals(run: Run) -> list[ApprovalStatus]:
    return [
        ApprovalStatus(r.id, run.id, r.hero, r.level, r.tool, r.full_detail, approval.requested_at, approval.expires_at)
        for approval in run.pending_approvals.values()
        for r in [approval.request]
    ]


def list_messages(run: Run, start: int, stop: int | None) -> list[MailStatus]:
    """Return the messages in `run.mail[start:stop]`."""
    messages = run.mail[start:stop]
    queued_for: dict[int, list[str]] = {}
    for seat_name, seat in run.seats.items():
        first, last = (bisect_left(seat.inbox, index, seat.delivered_count) for index in (start, start + len(messages)))
        for index in seat.inbox[first:last]:
            queued_for.setdefault(index, []).append(seat_name)
    return [
        MailStatus(*astuple(mail), "queued" if index in queued_for else "delivered", queued_for.get(index, []))  # type: ignore[call-arg]
        for index, mail in enumerate(messages, start)
    ]


def list_heroes(project: Project, run: Run, activity: Mapping[str, Activity]) -> list[HeroStatus]:
    asking_seats = {approval.request.hero for approval in run.pending_approvals.values()}
    heroes = []
    for name, seat in run.seats.items():
        is_busy = seat.turns or (run.is_active and (run.phase != "working" or name in run.gated_seats))
        current = (activity.get(name) if is_busy else None) or Activity("")
        limit = run.find_active_limit(seat.seat.hero.agent) if run.is_active and not seat.turns else None
        if limit and limit.resumes_at:
            current = Activity(describe_limit(limit.reason, limit.resumes_at), is_error=True)
        heroes.append(
            HeroStatus(
                name,
                "asking" if name in asking_seats else "limited" if limit else _get_hero_state(run, seat),
                seat.host.pid or None if seat.host else None,
                seat.seat.hero.agent.name,
                None if current.is_error else current.text or None,
                current.text if current.is_error else seat.exit_reason,
                seat.tokens,
                round(seat.cost, 6),
                len(seat.inbox) - seat.delivered_count,
                str(get_workspace_path(project, run, name)),
                seat.machine,
                limit.resumes_at if limit else None,
            )
        )
    return heroes


def _get_hero_state(run: Run, seat: SeatState) -> HeroState:
    if seat.exit_reason:
        return "dead"
    if run.state != "running":
        return "stopped"
    if seat.turns:
        return "working"
    return "waiting" if seat.seat.name in run.current.members else "idle"


def list_members(artifacts_directory: str, run: Run, progress: LevelProgress) -> list[MemberStatus]:
    level = progress.level
    return [
        MemberStatus(
            seat_name,
            m.outcome,
            m.reason,
            m.by,
            m.attempts,
            f"{artifacts_directory}/{run.get_attempt_subdirectory(level, seat_name, m.attempts)}"
            if m.attempts
            else None,
            m.state,
            describe_retry_reason(m.retry_reason) if m.retry_reason else None,
            m.result,
            m.started_at,
            m.checked_in_at,
            m.tokens,
            round(m.cost, 6),
        )
        for seat_name, m in progress.members.items()
    ] or [MemberStatus(seat_name) for seat_name in run.resolve_roster(level)]


def _build_level(run: Run, progress: LevelProgress, members: list[MemberStatus]) -> LevelStatus:
    level, state, cost = progress.level, progress.state, round(progress.cost, 6)
    if progress is run.current and state == "ahead" and not run.is_finished:
        state = "current"  # it is about to open, or the run is queued
    return LevelStatus(
        level.id,
        level.title,
        level.brief,
        state,
        members,
        level.writes,
        progress.tokens,
        cost,
        level.verify,
        level.tests,
        level.read_only,
    )
