"""Failures of a provider's account, which are not the hero's: a limit or outage is a wait, and a lost login parks.

A wait belongs to the account, so it holds back every seat that uses it. The waits between two check-ins on an
account add up to at most `max_limit_wait`.
"""

from bus import events as e
from bus.durations import format_duration
from bus.failures import Failure
from coordinator.core.state import AccountLimit, Run, SeatState
from coordinator.core.transaction import Transaction

_TRANSIENT_KINDS = frozenset({"rate_limit", "provider_unavailable"})
_KINDS_THAT_NEED_USER = frozenset({"authentication", "billing", "conversation_busy"})
_FIRST_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 5, 900


def is_account_failure(run: Run, failure: Failure) -> bool:
    return run.spec.on_limit != "fail" and failure.kind in _TRANSIENT_KINDS | _KINDS_THAT_NEED_USER


def postpone_turn(tx: Transaction, seat: SeatState, failure: Failure, *, is_attempt: bool) -> None:
    run = tx.run
    if is_attempt:
        tx.emit(e.AttemptPostponed(seat.seat.name, run.level_number, failure.message, failure.kind))
    else:
        tx.emit(e.MailPostponed(seat.seat.name))
    if failure.kind in _KINDS_THAT_NEED_USER:
        tx.stop_run("parked", "agent_unavailable", failure.message)
    elif is_attempt and run.current.level.effects == "external":
        reason = f"{failure.message}\nWhat '{run.current.level.title}' did outside the workspace is unknown."
        tx.stop_run("parked", "external_effects_unknown", f"{reason} Resume to run it again.")
    else:
        account = seat.seat.hero.agent.account
        resumes_at = _compute_resume_time(run.limits.get(account), failure, tx.now)
        tx.emit(e.LimitReached(seat.seat.name, account, failure.message, resumes_at))


def lift_expired_limits(tx: Transaction) -> None:
    for account, limit in tx.run.limits.items():
        if limit.resumes_at is not None and limit.resumes_at <= tx.now:
            tx.emit(e.LimitLifted(account))


def reassign_limited_seats(tx: Transaction) -> None:
    """Hand each limited seat that has work to a fallback agent. Failing that, wait if that is allowed, or park."""
    run = tx.run
    for seat_name in (*run.due_seats, *run.seats_to_wake):
        seat = run.seats[seat_name]
        hero = seat.seat.hero
        if seat.turns or not (limit := run.find_active_limit(hero.agent)):
            continue
        if fallback := next((agent for agent in hero.fallback_agents if not run.find_active_limit(agent)), None):
            tx.emit(e.AgentReplaced(seat_name, fallback.name))
            continue
        limits = [run.limits[agent.account] for agent in hero.agents]
        delay = format_duration(max(1, min(limit.resumes_at or 0 for limit in limits) - tx.now))
        if run.spec.on_limit == "park":
            tx.stop_run("parked", "provider_limit", f"{limit.reason}\nIt can be tried again in {delay}.")
            return
        if min(limit.wait_seconds for limit in limits) > run.spec.max_limit_wait:
            excess = f"That would exceed `max_limit_wait` ({format_duration(run.spec.max_limit_wait)})."
            tx.stop_run("parked", "provider_limit", f"{limit.reason}\nIt can be tried again in {delay}. {excess}")
            return


def _compute_resume_time(limit: AccountLimit | None, failure: Failure, now: float) -> float:
    if limit and limit.resumes_at is not None:  # another seat has just met the same limit
        return max(limit.resumes_at, failure.retry_at or 0)
    backoff: float = min(_FIRST_BACKOFF_SECONDS * 2 ** (limit.wait_count if limit else 0), _MAX_BACKOFF_SECONDS)
    if failure.retry_at is None:
        return now + backoff
    return max(failure.retry_at, now + (backoff if limit else 1))  # a reset time that was wrong once is not trusted
