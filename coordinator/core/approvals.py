"""Approval requests. A request is denied unless it is approved before `expires_at`, while its turn is running."""

from bus import events as e
from bus.durations import format_duration
from bus.errors import QuestError, UsageError
from bus.messages import DecideApproval, RequestApproval
from bus.text import require_text_size
from coordinator.core.reducer import COORDINATOR
from coordinator.core.transaction import Transaction


def request_approval(tx: Transaction, request: RequestApproval) -> None:
    run = tx.run
    seat_name = tx.require_seat(request.host).seat.name
    if request.key in run.approvals:
        return
    require_text_size("request", request.detail)
    approval_id = f"{run.id}-{len(run.approvals) + 1}"
    action = (request.tool, request.detail, request.key, request.scope, request.reason, request.words)
    tx.emit(event := e.ApprovalRequested(seat_name, approval_id, run.level_number, *action))
    if run.spec.approvals == "auto":
        _emit_decision(tx, approval_id, True, "the run has --approvals auto")
    elif run.spec.approvals == "deny":
        _emit_decision(tx, approval_id, False, "the run is unattended, so nobody can approve it")
    elif not _apply_standing_approvals(tx, event) and run.is_user_away:
        _emit_decision(tx, approval_id, False, "nobody answered an earlier request")


def decide_approval(tx: Transaction, request: DecideApproval) -> str:
    run = tx.run
    require_text_size("reason", request.reason)
    expire_approvals(tx)
    if target := run.pending_approvals.get(request.approval):
        if request.prefix != target.request.words[: len(request.prefix)]:
            raise UsageError(
                "--prefix must be the first words of the request's command, "
                "which cannot have a pipe, redirect, variable or second command."
            )
        verdict = (request.allowed, request.by, request.reason, request.always, request.prefix)
        tx.emit(e.ApprovalDecided(target.request.hero, request.approval, *verdict))
        for approval in list(run.pending_approvals.values()):
            _apply_standing_approvals(tx, approval.request)
    decision = next((a.decision for a in run.approvals.values() if a.request.id == request.approval), None)
    if decision is None:
        raise QuestError(f"There is no approval {request.approval}. See `quest approvals`.")
    outcome = "approved" if decision.allowed else "denied"
    if decision.allowed != request.allowed:
        raise QuestError(f"{decision.id} was already {outcome} by {decision.by}: {decision.reason or 'no reason'}.")
    return f"{decision.id} is {outcome}."


def expire_approvals(tx: Transaction) -> None:
    for approval_id, approval in list(tx.run.pending_approvals.items()):
        if approval.expires_at <= tx.now:
            timeout = format_duration(tx.run.spec.approval_timeout)
            reason = f"nobody answered in {timeout}"
            tx.emit(e.ApprovalDecided(approval.request.hero, approval_id, False, COORDINATOR, reason, expired=True))


def deny_orphaned_approvals(tx: Transaction) -> None:
    """Deny the requests of turns that have ended, so that a late approval allows nothing."""
    for approval_id, approval in list(tx.run.pending_approvals.items()):
        seat = tx.run.seats[approval.request.hero]
        if not (seat.has_active_host and seat.turns):
            _emit_decision(tx, approval_id, False, "the turn that asked is over")


def _apply_standing_approvals(tx: Transaction, request: e.ApprovalRequested) -> bool:
    for approval in tx.run.standing_approvals:
        if approval.decision and approval.covers_request(request):
            _emit_decision(tx, request.id, True, "allowed for the rest of the run", approval.decision.by)
            return True
    return False


def _emit_decision(tx: Transaction, approval_id: str, allowed: bool, reason: str, by: str = COORDINATOR) -> None:
    seat_name = tx.run.pending_approvals[approval_id].request.hero
    tx.emit(e.ApprovalDecided(seat_name, approval_id, allowed, by, reason))
