"""State + event → state. An event has already happened, so nothing here decides or refuses.

An event that breaks the transition tables of state.py raises ValueError: that is a bug, or a damaged log.
"""

from collections.abc import Callable, Iterable
from typing import Any, get_args

from msgspec.structs import replace

from bus import events as e
from bus.failures import Failure
from bus.specs import EVERYONE, USER, Level
from bus.status import LevelState, Mail, MemberState
from bus.verification import Verification
from coordinator.core.state import (
    MEMBER_TRANSITIONS,
    PHASE_TRANSITIONS,
    AccountLimit,
    ApprovalState,
    HostState,
    LevelProgress,
    Member,
    Phase,
    Run,
    SeatState,
    TurnState,
)

COORDINATOR = "coordinator"  # as the author of a decision
TURN_GRACE_SECONDS = 60  # how long a turn may continue after its check-in
MAIL_TURN_TIMEOUT_SECONDS = 600

type _Handler[E: e.Event] = Callable[[Run, E, float], None]
_HANDLERS: dict[type, _Handler[Any]] = {}
_FINAL_LEVEL_STATES: dict[type, LevelState] = {
    e.LevelCleared: "cleared",
    e.LevelSkipped: "skipped",
    e.LevelFailed: "failed",
}


def apply_event(run: Run, event: e.Event, now: float) -> None:
    _HANDLERS[type(event)](run, event, now)


def _register_handler[E: e.Event](handler: _Handler[E]) -> _Handler[E]:
    annotation = handler.__annotations__["event"]
    _HANDLERS.update(dict.fromkeys(get_args(annotation) or [annotation], handler))
    return handler


def _enter_phase(run: Run, phase: Phase) -> None:
    if phase not in PHASE_TRANSITIONS[run.phase]:
        raise ValueError(f"run {run.id} cannot go from phase {run.phase!r} to {phase!r}")
    run.phase = phase
    run.epoch += 1


def _set_member_state(run: Run, seat_name: str, state: MemberState) -> Member:
    """Also updates the run's indexes of members by state."""
    member = run.current.members[seat_name]
    if state not in MEMBER_TRANSITIONS[member.state]:
        raise ValueError(f"member {seat_name} of run {run.id} cannot go from {member.state!r} to {state!r}")
    member.state = state
    if state == "in":
        run.awaited_seats.pop(seat_name, None)
    else:
        run.awaited_seats[seat_name] = None
    run.due_seats.pop(seat_name, None)
    run.gated_seats.pop(seat_name, None)
    if state == "due":
        run.due_seats[seat_name] = None
    elif state == "judging":
        run.gated_seats[seat_name] = None
    return member


def _reset_member(run: Run, seat_name: str, retry_reason: Failure | None) -> Member:
    member = _set_member_state(run, seat_name, "due")
    member.retry_reason = retry_reason
    member.outcome = member.by = member.reason = member.result = member.checked_in_at = member.digests = None
    run.current.blocked_seats.pop(seat_name, None)
    return member


def _return_work(run: Run, seat_name: str, reason: Failure) -> None:
    if seat_name in run.current.members:
        _reset_member(run, seat_name, reason)
    _enter_phase(run, "working")


def _record_checks(run: Run, new_levels: Iterable[Level]) -> None:
    for level in new_levels:
        run.has_checks |= level.has_checks
        run.has_tests |= bool(level.tests)


def _record_verification(run: Run, verification: Verification) -> None:
    _drop_failed_verifications(run)
    run.verifications.pop(verification.command or "", None)
    run.verifications[verification.command or ""] = verification
    run.tip = verification.commit or run.tip


def _drop_failed_verifications(run: Run) -> None:
    """The user may have replaced or removed the command, since a level does not otherwise get past its failure."""
    run.verifications = {command: result for command, result in run.verifications.items() if result.state != "failed"}


def _queue_turn(run: Run, seat: SeatState, attempt: int, now: float) -> None:
    seat.turn_count += 1
    seat.turns.append(TurnState(seat.turn_count, run.level_number, attempt))
    run.open_turn_count += 1
    if len(seat.turns) == 1:
        _start_turn(run, seat, now)


def _start_turn(run: Run, seat: SeatState, now: float) -> None:
    turn = seat.turns[0]
    timeout = run.levels[turn.level - 1].level.timeout
    turn.deadline = now + (timeout if turn.attempt else min(timeout, MAIL_TURN_TIMEOUT_SECONDS))
    turn.inbox_start = seat.delivered_count


def _end_turn(run: Run, seat: SeatState, now: float, *, interrupted: bool) -> None:
    turn = seat.turns.pop(0)
    run.open_turn_count -= 1
    seat.deliveries.clear()
    if interrupted and turn.outcome is None:
        seat.delivered_count = turn.inbox_start  # the mail may never have been read
        _update_wake_index(run, seat)
    if seat.turns:
        _start_turn(run, seat, now)


def _update_wake_index(run: Run, seat: SeatState) -> None:
    if seat.delivered_count < seat.direct_mail_end:
        run.seats_to_wake[seat.seat.name] = None
    else:
        run.seats_to_wake.pop(seat.seat.name, None)


def _drop_claims(run: Run, seat_name: str) -> None:
    run.claims = {path: holder for path, holder in run.claims.items() if holder != seat_name}


@_register_handler
def _on_run_admitted(run: Run, event: e.RunAdmitted, now: float) -> None:
    run.clock_started_at = now
    _enter_phase(run, "between_levels")


@_register_handler
def _on_run_stopping(run: Run, event: e.RunStopping, now: float) -> None:
    run.stopping = event
    run.elapsed_seconds, run.clock_started_at = run.get_elapsed_seconds(now), None
    run.epoch += 1
    for seat in run.seats.values():
        if seat.host:
            seat.host.stop_reason = Failure("run_stopped")
        while seat.turns:
            _end_turn(run, seat, now, interrupted=True)
    for seat_name in list(run.awaited_seats):
        if run.current.members[seat_name].state == "working":
            _reset_member(run, seat_name, Failure("run_stopped"))


@_register_handler
def _on_run_stopped(run: Run, event: e.RunStopped, now: float) -> None:
    run.state, run.reason, run.reason_code, run.stopping = event.state, event.reason, event.code, None


@_register_handler
def _on_run_resumed(run: Run, event: e.RunResumed, now: float) -> None:
    run.state, run.reason, run.reason_code, run.budget = "running", None, None, event.budget
    run.elapsed_seconds, run.clock_started_at = run.get_elapsed_seconds(now), None if run.phase == "queued" else now
    run.current.reopen_count, run.has_baseline = 0, False
    run.resume_count += 1
    run.limits, run.is_user_away = {}, False
    run.current.answer = event.answer or run.current.answer


@_register_handler
def _on_clock_shifted(run: Run, event: e.ClockShifted, now: float) -> None:
    if run.clock_started_at is not None:
        run.clock_started_at += event.seconds
    for seat in run.seats.values():
        for turn in seat.turns:
            turn.deadline += event.seconds
    for approval in run.pending_approvals.values():
        approval.expires_at += event.seconds


@_register_handler
def _on_notice_added(run: Run, event: e.NoticeAdded, now: float) -> None:
    run.notices.append(event.text)


@_register_handler
def _on_levels_revised(run: Run, event: e.LevelsRevised, now: float) -> None:
    run.request_keys.add(event.key)
    if event.definition is None:
        del run.levels[event.level - 1]
    elif event.action == "add":
        run.levels.append(LevelProgress(event.definition))
    else:
        run.levels[event.level - 1].level = event.definition
    _record_checks(run, [event.definition] if event.definition else [])


@_register_handler
def _on_questline_adopted(run: Run, event: e.QuestlineAdopted, now: float) -> None:
    run.request_keys.add(event.key)
    run.name, run.fixed, run.open_room = event.questline.name, event.questline.fixed, False
    run.description = event.questline.description
    run.levels += map(LevelProgress, event.questline.levels)
    _record_checks(run, event.questline.levels)


@_register_handler
def _on_level_finished(run: Run, event: e.LevelCleared | e.LevelSkipped | e.LevelFailed, now: float) -> None:
    run.current.state = _FINAL_LEVEL_STATES[type(event)]
    run.finished_levels[run.current.level.id] = run.current
    run.finished_count += 1
    run.claims.clear()
    if run.verifications:
        _drop_failed_verifications(run)
    _enter_phase(run, "between_levels")


@_register_handler
def _on_level_opened(run: Run, event: e.LevelOpened, now: float) -> None:
    roster = run.resolve_roster(run.current.level)
    run.current.state = "current"
    run.current.members = {seat_name: Member() for seat_name in roster}
    run.awaited_seats, run.due_seats = dict.fromkeys(roster), dict.fromkeys(roster)
    _enter_phase(run, "preparing" if run.needs_preparing else "working")


@_register_handler
def _on_workspaces_prepared(run: Run, event: e.WorkspacesPrepared, now: float) -> None:
    run.tip = event.snapshot or run.tip
    run.base = run.base or (run.spec.isolation.base if run.spec.isolation else event.snapshot)
    run.current.start_commit = run.current.start_commit or run.tip or run.base
    _enter_phase(run, "working")


@_register_handler
def _on_baseline_taken(run: Run, event: e.BaselineTaken, now: float) -> None:
    run.has_baseline = True


@_register_handler
def _on_verification_recorded(run: Run, event: e.VerificationRecorded, now: float) -> None:
    _record_verification(run, event.verification)
    if event.reproduction and event.verification not in run.reproductions:
        run.reproductions.append(event.verification)


@_register_handler
def _on_closing_postponed(run: Run, event: e.ClosingPostponed, now: float) -> None:
    _enter_phase(run, "working")


@_register_handler
def _on_level_closing(run: Run, event: e.LevelClosing, now: float) -> None:
    _enter_phase(run, "merging" if run.needs_merging else "verifying")


@_register_handler
def _on_work_merged(run: Run, event: e.WorkMerged, now: float) -> None:
    run.tip = event.commit or run.tip
    _enter_phase(run, "verifying")


@_register_handler
def _on_merge_conflicted(run: Run, event: e.MergeConflicted, now: float) -> None:
    run.current.conflicted_seats[event.hero] = None
    _return_work(run, event.hero, Failure("merge_conflict", ", ".join(event.files)))


@_register_handler
def _on_merge_abandoned(run: Run, event: e.MergeAbandoned, now: float) -> None:
    del run.current.mail_seats[event.hero]
    run.has_abandoned_work = True


@_register_handler
def _on_work_withheld(run: Run, event: e.WorkWithheld, now: float) -> None:
    run.withheld[run.get_worktree_owner(event.hero)] = event.paths
    if event.returned:
        run.current.returned_seats[event.hero] = None
        _return_work(run, event.hero, Failure("work_returned", ", ".join(item.path for item in event.paths)))


@_register_handler
def _on_verify_failed(run: Run, event: e.VerifyFailed, now: float) -> None:
    run.current.verify_output = event.output
    _record_verification(run, event.verification or Verification("failed", run.current.level.verify, run.tip))
    if event.reopened:
        run.current.reopen_count += 1
        for seat_name in run.current.members:
            _reset_member(run, seat_name, None).failures = 0
        _enter_phase(run, "preparing" if run.spec.isolation else "working")


@_register_handler
def _on_attempt_started(run: Run, event: e.AttemptStarted, now: float) -> None:
    member, seat = _set_member_state(run, event.hero, "working"), run.seats[event.hero]
    member.attempts = event.attempt
    member.started_at = member.started_at or now
    seat.wake_count = 0
    _queue_turn(run, seat, event.attempt, now)


@_register_handler
def _on_checked_in(run: Run, event: e.CheckedIn, now: float) -> None:
    is_blocked = event.outcome == "blocked"
    member = _set_member_state(run, event.hero, "judging" if run.current.has_gate and not is_blocked else "in")
    member.outcome, member.by, member.checked_in_at = event.outcome, event.by, now
    member.reason, member.result = event.reason, event.result
    if is_blocked:
        run.current.blocked_seats[event.hero] = None
    if event.by == "hero":
        turn = run.seats[event.hero].turns[0]
        turn.outcome, turn.deadline, turn.remaining_seconds = event.outcome, now + TURN_GRACE_SECONDS, None
        if run.limits and not run.find_active_limit(agent := run.seats[event.hero].seat.hero.agent):
            run.limits.pop(agent.account, None)


@_register_handler
def _on_gate_passed(run: Run, event: e.GatePassed, now: float) -> None:
    _set_member_state(run, event.hero, "in").digests = event.digests


@_register_handler
def _on_attempt_failed(run: Run, event: e.AttemptFailed, now: float) -> None:
    _reset_member(run, event.hero, Failure(event.kind, event.reason, event.retry_at)).failures += 1
    _drop_claims(run, event.hero)


@_register_handler
def _on_attempt_interrupted(run: Run, event: e.AttemptInterrupted, now: float) -> None:
    _reset_member(run, event.hero, Failure("crash")).interruptions += 1


@_register_handler
def _on_attempt_postponed(run: Run, event: e.AttemptPostponed, now: float) -> None:
    """What the hero was told about its previous attempt still holds."""
    previous_reason = run.current.members[event.hero].retry_reason
    _reset_member(run, event.hero, previous_reason or Failure(event.kind, event.reason))


@_register_handler
def _on_limit_reached(run: Run, event: e.LimitReached, now: float) -> None:
    limit = run.limits.setdefault(event.account, AccountLimit())
    limit.wait_count += limit.resumes_at is None
    limit.wait_seconds += event.resumes_at - (limit.resumes_at or now)
    limit.reason, limit.resumes_at = event.reason, event.resumes_at


@_register_handler
def _on_limit_lifted(run: Run, event: e.LimitLifted, now: float) -> None:
    run.limits[event.account].resumes_at = None


@_register_handler
def _on_agent_replaced(run: Run, event: e.AgentReplaced, now: float) -> None:
    seat = run.seats[event.hero]
    hero = seat.seat.hero
    agents = {agent.name: agent for agent in (*hero.fallback_agents, hero.agent)}
    hero = replace(hero, agent=agents.pop(event.agent), fallback_agents=tuple(agents.values()))
    seat.seat, seat.session = replace(seat.seat, hero=hero), None
    if seat.host:
        seat.host.stop_reason = Failure("rate_limit", f"{event.agent} takes its seat")


@_register_handler
def _on_member_retried(run: Run, event: e.MemberRetried, now: float) -> None:
    member = _reset_member(run, event.hero, Failure("blocked", run.current.members[event.hero].reason or ""))
    member.failures = member.interruptions = 0


@_register_handler
def _on_turn_ended(run: Run, event: e.TurnEnded, now: float) -> None:
    seat = run.seats[event.hero]
    is_mail_turn = not seat.turns[0].attempt
    _end_turn(run, seat, now, interrupted=event.interrupted)
    if is_mail_turn and event.interrupted:
        run.seats_to_wake.pop(event.hero, None)  # waking a failing hero again would only delay the level


@_register_handler
def _on_host_started(run: Run, event: e.HostStarted, now: float) -> None:
    seat = run.seats[event.hero]
    seat.host, seat.last_generation, seat.exit_reason = HostState(event.generation, event.pid), event.generation, None
    run.host_count += 1


@_register_handler
def _on_host_connected(run: Run, event: e.HostConnected, now: float) -> None:
    seat = run.seats[event.hero]
    seat.machine = event.machine
    if seat.host:
        seat.host.pid, seat.host.token = event.pid, event.token


@_register_handler
def _on_host_stop_requested(run: Run, event: e.HostStopRequested, now: float) -> None:
    if host := run.seats[event.hero].host:
        host.stop_reason = Failure("timeout", event.reason)


@_register_handler
def _on_host_exited(run: Run, event: e.HostExited, now: float) -> None:
    seat = run.seats[event.hero]
    seat.host, seat.exit_reason = None, event.reason
    run.host_count -= 1
    _drop_claims(run, event.hero)


@_register_handler
def _on_session_saved(run: Run, event: e.SessionSaved, now: float) -> None:
    run.seats[event.hero].session = event.session


@_register_handler
def _on_tokens_spent(run: Run, event: e.TokensSpent, now: float) -> None:
    seat = run.seats[event.hero]
    progress = run.levels[seat.turns[0].level - 1] if seat.turns else run.current
    for totals in (run, seat, seat.host, progress, progress.members.get(event.hero)):
        if totals is not None:
            totals.tokens += event.tokens
            totals.cost += event.cost


@_register_handler
def _on_message_sent(run: Run, event: e.MessageSent, now: float) -> None:
    run.request_keys.add(event.key)
    run.is_user_away &= event.sender != USER
    index = len(run.mail)
    run.mail.append(Mail(index + 1, now, event.sender, event.to, event.text))
    if event.to == EVERYONE:
        for name, seat in run.seats.items():
            if name != event.sender:
                seat.inbox.append(index)
    elif event.to != USER:
        seat = run.seats[event.to]
        seat.inbox.append(index)
        if event.wakes:
            seat.direct_mail_end = len(seat.inbox)
            seat.wake_count = seat.wake_count if event.reply else 0
        _update_wake_index(run, seat)


@_register_handler
def _on_hero_woken(run: Run, event: e.HeroWoken, now: float) -> None:
    seat = run.seats[event.hero]
    seat.wake_count += 1
    member = run.current.members.get(event.hero)
    if run.phase == "working" and member and member.digests is not None:
        _set_member_state(run, event.hero, "judging")
    elif run.phase == "working" and not member:
        run.current.mail_seats[event.hero] = None
    _queue_turn(run, seat, 0, now)


@_register_handler
def _on_mail_postponed(run: Run, event: e.MailPostponed, now: float) -> None:
    run.seats[event.hero].wake_count -= 1
    _update_wake_index(run, run.seats[event.hero])


@_register_handler
def _on_wake_limit_reached(run: Run, event: e.WakeLimitReached, now: float) -> None:
    run.seats[event.hero].wake_count += 1
    del run.seats_to_wake[event.hero]


@_register_handler
def _on_mail_delivered(run: Run, event: e.MailDelivered, now: float) -> None:
    seat = run.seats[event.hero]
    seat.deliveries[event.key] = (seat.delivered_count, seat.delivered_count + event.count)
    seat.delivered_count += event.count
    _update_wake_index(run, seat)


@_register_handler
def _on_paths_claimed(run: Run, event: e.PathsClaimed, now: float) -> None:
    run.claims.update(dict.fromkeys(event.paths, event.hero))


@_register_handler
def _on_paths_released(run: Run, event: e.PathsReleased, now: float) -> None:
    for path in event.paths:
        del run.claims[path]


@_register_handler
def _on_approval_requested(run: Run, event: e.ApprovalRequested, now: float) -> None:
    approval = ApprovalState(event, now, now + run.spec.approval_timeout)
    run.approvals[event.key] = run.pending_approvals[event.id] = approval
    for turn in run.seats[event.hero].turns[:1]:
        if turn.remaining_seconds is None and turn.outcome is None:
            turn.remaining_seconds = turn.deadline - now


@_register_handler
def _on_approval_decided(run: Run, event: e.ApprovalDecided, now: float) -> None:
    approval = run.pending_approvals.pop(event.id)
    approval.decision = event
    if event.allowed and (event.always or event.prefix):
        run.standing_approvals.append(approval)
    run.is_user_away = event.expired or (run.is_user_away and event.by == COORDINATOR)
    is_still_waiting = any(other.request.hero == event.hero for other in run.pending_approvals.values())
    for turn in run.seats[event.hero].turns[:1]:
        if turn.remaining_seconds is not None and not is_still_waiting:
            turn.deadline, turn.remaining_seconds = now + turn.remaining_seconds, None
