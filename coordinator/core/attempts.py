"""The ways in which an attempt ends: a check-in, a turn without one, a lost host, or a timeout."""

from collections.abc import Mapping

from bus import events as e
from bus.durations import format_duration
from bus.errors import QuestError, StaleRequestError, UsageError
from bus.failures import Failure
from bus.messages import Acknowledgement, CheckIn, GetNextTurn, SaveSession
from bus.status import Activity
from bus.text import require_text_size
from coordinator.core import provider_limits
from coordinator.core.reducer import TURN_GRACE_SECONDS
from coordinator.core.state import SeatState, TurnState
from coordinator.core.transaction import Transaction

_MAX_FREE_INTERRUPTIONS = 5  # after this many crashes, the hero itself is their likely cause
_NO_CHECK_IN = Failure("no_check_in", "its turn ended without a check-in")


def check_in(tx: Transaction, request: CheckIn) -> Acknowledgement:
    if request.outcome == "blocked" and not (request.reason or "").strip():
        raise UsageError("A blocked check-in needs a reason. Say why you are blocked.")
    require_text_size("reason", request.reason or "")
    turn = require_current_turn(tx, tx.require_seat(request.host), request.turn)
    if not turn.attempt:
        raise QuestError("This turn is for mail: you have no level to check in on.")
    if turn.outcome is None:
        tx.emit(e.CheckedIn(request.host.seat, turn.level, request.outcome, "hero", request.reason, request.result))
    elif turn.outcome != request.outcome:
        raise QuestError(f"You have already checked in on level {turn.level} as {turn.outcome}.")
    return Acknowledgement(f"Checked in on level {turn.level}: {request.outcome}. End your turn now.", turn.number)


def require_current_turn(tx: Transaction, seat: SeatState, turn_number: int) -> TurnState:
    confirm_turn_started(tx, seat, turn_number)
    if not seat.turns or seat.turns[0].number != turn_number:
        raise StaleRequestError("Refused: the turn that this belongs to is over.")
    return seat.turns[0]


def confirm_turn_started(tx: Transaction, seat: SeatState, turn_number: int) -> None:
    """A host that is in its next turn has ended the previous one, even if it never reported that."""
    if len(seat.turns) > 1 and seat.turns[1].number == turn_number:
        tx.emit(e.TurnEnded(seat.seat.name))


def end_turn(tx: Transaction, request: GetNextTurn) -> None:
    seat, seat_name = tx.require_seat(request.host), request.host.seat
    while seat.turns and seat.turns[0].number <= request.ended_turn:
        turn = seat.turns[0]
        failure = request.failure if turn.outcome is None and turn.number == request.ended_turn else None
        is_postponed = failure is not None and provider_limits.is_account_failure(tx.run, failure)
        tx.emit(e.TurnEnded(seat_name, interrupted=turn.awaits_check_in or is_postponed))
        if failure and is_postponed:
            provider_limits.postpone_turn(tx, seat, failure, is_attempt=turn.attempt > 0)
        elif turn.awaits_check_in:
            fail_attempt(tx, seat_name, request.failure or _NO_CHECK_IN)
        elif failure:
            tx.emit(e.NoticeAdded(f"The mail turn of {seat_name} failed: {failure.message}"))


def save_session(tx: Transaction, request: SaveSession) -> None:
    if tx.require_seat(request.host).session != request.session:
        tx.emit(e.SessionSaved(request.host.seat, request.session))


def record_host_loss(tx: Transaction, seat_name: str, cause: str, *, in_crash: bool = False) -> None:
    """All of a seat's processes have exited. `in_crash` means that they went down with a coordinator."""
    run = tx.run
    seat = run.seats[seat_name]
    stop_reason = seat.host.stop_reason if seat.host else None
    if seat.host:
        tx.emit(e.HostExited(seat_name, None if stop_reason else cause))
    if not seat.turns:
        return
    turn, failure, level = seat.turns[0], stop_reason or Failure("host_lost", cause), run.current.level
    tx.emit(e.TurnEnded(seat_name, interrupted=True))
    if not turn.attempt:
        tx.emit(
            e.NoticeAdded(f"{seat_name} did not finish its mail turn, so the mail stays queued: {failure.message}.")
        )
    elif not turn.awaits_check_in:
        return
    elif not stop_reason and level.effects == "external":
        tx.emit(e.AttemptInterrupted(seat_name, turn.level))
        reason = f"'{level.title}' was interrupted ({cause}), and what it did outside the workspace is unknown."
        tx.stop_run("parked", "external_effects_unknown", f"{reason} Resume to run it again.")
    elif not stop_reason and in_crash and run.current.members[seat_name].interruptions < _MAX_FREE_INTERRUPTIONS:
        tx.emit(e.AttemptInterrupted(seat_name, turn.level))
    else:
        fail_attempt(tx, seat_name, failure)


def stop_overdue_turns(tx: Transaction, activity: Mapping[str, Activity]) -> None:
    """The attempt fails only once its host has exited, so that a retry never runs beside it."""
    for seat_name, seat in tx.run.seats.items():
        if not seat.turns or seat.turns[0].deadline > tx.now or seat.turns[0].remaining_seconds is not None:
            continue
        turn = seat.turns[0]
        if turn.awaits_check_in:
            reason = f"it did not check in within {format_duration(tx.run.current.level.timeout)}"
            if seat_name in activity and activity[seat_name].text:
                reason += f", and was last at: {activity[seat_name].text}"
        elif turn.attempt:
            reason = f"its turn was still running {TURN_GRACE_SECONDS}s after its check-in"
        else:
            reason = "its mail turn timed out"
        if seat.host is None:
            record_host_loss(tx, seat_name, reason)
        elif seat.host.stop_reason is None:
            tx.emit(e.HostStopRequested(seat_name, reason))


def fail_attempt(tx: Transaction, seat_name: str, failure: Failure) -> None:
    run = tx.run
    tx.emit(e.AttemptFailed(seat_name, run.level_number, failure.message, failure.kind, failure.retry_at))
    if run.current.members[seat_name].failures > run.current.level.retries:
        tx.emit(e.CheckedIn(seat_name, run.level_number, "blocked", "coordinator", failure.message))
