"""Pausing, resuming and aborting a run, and enforcing its budgets and deadlines."""

import math
from collections.abc import Mapping

from bus import events as e
from bus.durations import format_duration
from bus.errors import QuestError, UsageError
from bus.failures import StopCode
from bus.messages import AbortRun, ReportUsage, ResumeRun
from bus.specs import USER, Budget
from bus.status import Activity
from bus.text import require_text_size
from coordinator.core import approvals, attempts, barrier, provider_limits
from coordinator.core.state import Run
from coordinator.core.transaction import Transaction


def pause_run(tx: Transaction, code: StopCode = "user_request", reason: str = "Paused.") -> None:
    tx.require_unfinished()
    if tx.run.is_active:
        tx.stop_run("parked", code, reason)


def abort_run(tx: Transaction, request: AbortRun) -> str:
    if (tx.run.stopping or tx.run).state != "aborted":
        if request.host:
            tx.require_seat(request.host)
        tx.require_unfinished()
        if request.host:
            tx.stop_run("aborted", "hero_request", f"Aborted by {request.host.seat}.")
        else:
            tx.stop_run("aborted", "user_request", "Aborted.")
    return f"Run {tx.run.id} is aborted."


def resume_run(tx: Transaction, request: ResumeRun) -> None:
    run = tx.run
    tx.require_unfinished()
    require_text_size("answer", request.answer or "")
    if run.stopping:
        raise QuestError(f"Run {run.id} is still stopping. Try again in a moment.")
    cost = run.budget.cost if request.cost is None else request.cost or None
    budget = Budget(request.tokens or run.budget.tokens, request.wall_clock or run.budget.wall_clock, cost)
    if run.state == "running" and budget == run.budget and not request.answer and not run.is_user_away:
        return
    if overrun := _find_budget_overrun(run, budget, tx.now):
        raise UsageError(overrun[1])
    tx.emit(e.RunResumed(budget, request.answer))
    if run.phase == "working" and not run.awaited_seats and barrier.get_blocked_policy(run) == "park":
        for seat_name in list(run.current.blocked_seats):
            tx.emit(e.MemberRetried(seat_name, run.level_number))
    if request.answer and not run.due_seats:
        _send_answer_as_mail(tx, request.answer)


def _send_answer_as_mail(tx: Transaction, answer: str) -> None:
    """No attempt is about to start with the answer in its prompt. Mail reaches a next turn, or gets one of its own."""
    run = tx.run
    for seat_name in run.resolve_roster(run.current.level):
        tx.emit(e.MessageSent(USER, seat_name, answer, f"answer-{run.resume_count}-{seat_name}"))


def record_usage(tx: Transaction, request: ReportUsage) -> None:
    # Not `require_seat`: the usage of a host that is being stopped still counts.
    if (host := tx.run.find_host(request.host.seat, request.host.generation)) is None:
        return
    tokens, cost = max(0, request.tokens - host.tokens), max(0.0, round(request.cost - host.cost, 9))
    if tokens or cost:
        tx.emit(e.TokensSpent(request.host.seat, tokens, cost))
        _enforce_budget(tx)
    if tx.run.budget.cost and tx.run.is_active and not request.is_price_known:
        reason = f"The model of {request.host.seat} has no known price, so --max-cost cannot be enforced."
        tx.stop_run("parked", "cost_budget", f"{reason} Resume with `--max-cost none`, and perhaps --tokens.")


def enforce_deadlines(tx: Transaction, activity: Mapping[str, Activity] = frozendict()) -> None:
    _enforce_budget(tx)
    if tx.run.is_active:
        approvals.expire_approvals(tx)
        provider_limits.lift_expired_limits(tx)
        attempts.stop_overdue_turns(tx, activity)


def get_next_deadline(run: Run) -> float:
    deadlines = [approval.expires_at for approval in run.pending_approvals.values()]
    deadlines += (
        seat.turns[0].deadline
        for seat in run.seats.values()
        if seat.turns and seat.turns[0].remaining_seconds is None and not (seat.host and seat.host.stop_reason)
    )
    deadlines += (limit.resumes_at for limit in run.limits.values() if limit.resumes_at is not None and run.is_active)
    if run.budget.wall_clock and run.clock_started_at is not None:
        deadlines.append(run.clock_started_at + run.budget.wall_clock - run.elapsed_seconds)
    return min(deadlines, default=math.inf)


def _enforce_budget(tx: Transaction) -> None:
    run = tx.run
    if run.is_active and (overrun := _find_budget_overrun(run, run.budget, tx.now)):
        if run.is_past_last_level:
            tx.stop_run("cleared", "completed")  # this only ends turns that have already checked in, or read mail
        else:
            tx.stop_run("parked", *overrun)


def _find_budget_overrun(run: Run, budget: Budget, now: float) -> tuple[StopCode, str] | None:
    if budget.tokens and run.tokens >= budget.tokens:
        usage = f"{run.tokens:,} of {budget.tokens:,}"
        return "token_budget", f"The token budget is spent: {usage}. Resume with a higher --tokens to continue."
    if budget.cost and run.cost >= budget.cost:
        usage = f"${run.cost:,.2f} of ${budget.cost:,.2f}"
        return "cost_budget", f"The cost budget is spent: {usage}. Resume with a higher --max-cost to continue."
    if budget.wall_clock and run.get_elapsed_seconds(now) >= budget.wall_clock:
        limit = format_duration(budget.wall_clock)
        return (
            "time_budget",
            f"The wall clock budget of {limit} is spent. Resume with a longer --wall-clock to continue.",
        )
    return None
