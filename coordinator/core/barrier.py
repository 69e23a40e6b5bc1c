"""The events that follow from the state alone: attempts start, levels clear, and the run ends."""

from typing import Literal

from bus import events as e
from bus.output_excerpts import to_failure_line
from coordinator.core import approvals, chat, provider_limits
from coordinator.core.state import Run
from coordinator.core.transaction import Transaction


def advance_run(tx: Transaction) -> None:
    """Emit events until nothing more follows."""
    run = tx.run
    while run.is_active and _advance_once(tx):
        pass
    if run.pending_approvals:
        approvals.deny_orphaned_approvals(tx)


def _advance_once(tx: Transaction) -> bool:
    run, event_count = tx.run, len(tx.events)
    if run.limits and (run.phase == "working" or run.is_past_last_level):
        provider_limits.reassign_limited_seats(tx)
        if not run.is_active:
            return False
    if run.phase == "working":
        if run.gated_seats and not run.open_turn_count and run.current.has_exclusive_gate:
            return False  # no turn starts until every gate has run
        for seat_name in list(run.due_seats):
            if run.can_queue_turn(seat_name):
                tx.emit(e.AttemptStarted(seat_name, run.level_number, run.current.members[seat_name].attempts + 1))
        if not run.awaited_seats and not _must_wait_for_turns(run):
            tx.emit(e.LevelCleared(run.level_number))
        else:
            chat.wake_recipients(tx)
            if not run.awaited_seats and not run.open_turn_count and not _has_final_mail(run):
                _close_level(tx)
    elif run.phase == "verifying":
        if run.current.level.verify is None and not run.must_run_tests:
            complete_level(tx)
    elif run.phase == "between_levels":
        if run.is_past_last_level:
            chat.wake_recipients(tx)
            if not run.open_turn_count and not run.seats_to_wake:
                tx.stop_run("cleared", "completed")
        elif run.current.level.when is None:
            tx.emit(e.LevelOpened(run.level_number))
    return len(tx.events) > event_count


def complete_level(tx: Transaction) -> None:
    """Call this once the level's work is merged and verified."""
    run = tx.run
    tx.emit(e.ClosingPostponed(run.level_number) if _has_final_mail(run) else e.LevelCleared(run.level_number))


def _has_final_mail(run: Run) -> bool:
    """With no later level to deliver it in, such mail gets its own turn, which may change the work."""
    return bool(run.seats_to_wake) and run.level_number == len(run.levels)


def _must_wait_for_turns(run: Run) -> bool:
    """A plain level clears at its last check-in. Any other waits until every turn has ended."""
    repeats_gate = run.current.has_gate and _has_final_mail(run)
    return bool(run.needs_merging or run.current.level.waits_for_turn_end or repeats_gate or get_blocked_policy(run))


def get_blocked_policy(run: Run) -> Literal["park", "stop", "continue"] | None:
    """Return what the level's blocked members mean for the run, or None if the level can clear."""
    progress = run.current
    exhausted_count = sum(progress.members[seat_name].by == "coordinator" for seat_name in progress.blocked_seats)
    if exhausted_count and progress.level.on_fail != "block":
        return progress.level.on_fail
    if exhausted_count == len(progress.members) or (progress.blocked_seats and progress.level.on_blocked == "park"):
        return "park"
    return None


def _close_level(tx: Transaction) -> None:
    run = tx.run
    policy = get_blocked_policy(run)
    if policy is None:
        needs_jobs = run.needs_merging or run.current.level.has_checks
        tx.emit(e.LevelClosing(run.level_number) if needs_jobs else e.LevelCleared(run.level_number))
        return
    reason = _describe_blocked_level(run)
    if policy != "park":
        tx.emit(e.LevelFailed(run.level_number, reason))
    if policy != "continue":
        tx.stop_run("parked" if policy == "park" else "failed", "level_blocked", reason)


def _describe_blocked_level(run: Run) -> str:
    progress = run.current
    seat_name = next(iter(progress.blocked_seats))
    member = progress.members[seat_name]
    reason = to_failure_line(member.reason or "", 1000)
    if len(progress.members) > 1:
        return f"No hero got through '{progress.level.title}'. {seat_name}: {reason}"
    return f"'{progress.level.title}' {'is blocked' if member.by == 'hero' else 'failed'}: {reason}"
