"""Deadlines that take too long to test with real processes."""

import pytest

from bus import events as e
from bus.errors import QuestError
from bus.failures import Failure
from bus.messages import CheckIn, DecideApproval, GetNextTurn, HostId, RequestApproval, ResumeRun
from bus.specs import Agent, Budget, Hero, Level, Questline, RunSpec, Seat
from coordinator.core import approvals, attempts, jobs, run_control
from coordinator.core.barrier import advance_run
from coordinator.core.state import create_run
from coordinator.core.transaction import Transaction

HOST = HostId("run", "a", 1)


def start_run(**spec):
    levels = tuple(Level(name, name, "", timeout=1000) for name in ("one", "two"))
    seat = Seat("a", Hero("a", Agent("script", "script")))
    run = create_run("run", RunSpec("quest", Questline("Q", levels), (seat,), **spec), 0)
    execute_at(run, 0, Transaction.emit, e.RunAdmitted())
    execute_at(run, 0, Transaction.emit, e.HostStarted("a", 1, 7))
    return run


def execute_at(run, now, command, *args):
    tx = Transaction(run, now)
    command(tx, *args)
    advance_run(tx)
    return [type(event) for event in tx.events]


def test_turn_is_stopped_60s_after_its_check_in_and_the_check_in_counts():
    run = start_run()
    execute_at(run, 10, attempts.check_in, CheckIn(HOST, 1, "complete"))
    assert execute_at(run, 69, run_control.enforce_deadlines) == []
    assert execute_at(run, 70, run_control.enforce_deadlines) == [e.HostStopRequested]
    execute_at(run, 71, attempts.record_host_loss, "a", "killed")
    assert run.levels[0].members["a"].outcome == "complete"
    assert (run.current.members["a"].attempts, run.current.members["a"].failures) == (1, 0)


def test_level_timeout_starts_when_the_previous_turn_ends():
    run = start_run()
    execute_at(run, 10, attempts.check_in, CheckIn(HOST, 1, "complete"))
    execute_at(run, 50, attempts.end_turn, GetNextTurn(HOST, 1))
    assert run_control.get_next_deadline(run) == 1050


def test_wall_clock_budget_excludes_parked_time():
    run = start_run(budget=Budget(wall_clock=100))
    execute_at(run, 40, run_control.pause_run)
    execute_at(run, 41, attempts.record_host_loss, "a", "killed")
    execute_at(run, 41, jobs.finish_job, jobs.list_due_jobs(run)[0], jobs.JobResult())
    execute_at(run, 5000, run_control.resume_run, ResumeRun("run", {}))
    assert run_control.get_next_deadline(run) == 5060


def test_approval_after_expiry_is_rejected():
    run = start_run(approval_timeout=60)
    execute_at(run, 0, approvals.request_approval, RequestApproval(HOST, "key", "shell", "rm -r build"))
    with pytest.raises(QuestError, match="already denied"):
        execute_at(run, 61, approvals.decide_approval, DecideApproval("run", "run-1", True, "user"))
    assert not run.approvals["key"].decision.allowed


def fail_turn_at(run, now, failure):
    return execute_at(run, now, attempts.end_turn, GetNextTurn(HOST, run.seats["a"].turn_count, failure))


def test_wait_for_approval_is_not_charged_and_only_one_request_expires():
    run = start_run(approval_timeout=900)
    execute_at(run, 500, approvals.request_approval, RequestApproval(HOST, "first", "shell", "make"))
    assert run_control.get_next_deadline(run) == 1400
    assert execute_at(run, 1400, run_control.enforce_deadlines) == [e.ApprovalDecided]
    assert run_control.get_next_deadline(run) == 1900

    execute_at(run, 1401, approvals.request_approval, RequestApproval(HOST, "second", "shell", "make"))
    assert run.approvals["second"].decision.reason == "nobody answered an earlier request"
    execute_at(run, 1402, run_control.resume_run, ResumeRun("run", {}))
    execute_at(run, 1403, approvals.request_approval, RequestApproval(HOST, "third", "shell", "make"))
    assert run.approvals["third"].decision is None


def test_outage_backs_off_without_a_retry_until_max_limit_wait():
    run, now, delays = start_run(max_limit_wait=3000), 0, []
    while fail_turn_at(run, now, Failure("provider_unavailable", "down")) and run.is_active:
        delays.append(run_control.get_next_deadline(run) - now)
        now += delays[-1]
        assert execute_at(run, now, run_control.enforce_deadlines) == [e.LimitLifted, e.AttemptStarted]
        assert run_control.get_next_deadline(run) == now + 1000
    assert delays == [5, 10, 20, 40, 80, 160, 320, 640, 900]
    assert (run.stopping.code, run.current.members["a"].failures) == ("provider_limit", 0)


def test_reset_later_than_max_limit_wait_parks_at_once():
    run = start_run()
    fail_turn_at(run, 0, Failure("rate_limit", "weekly limit", 13 * 3600))
    assert "`max_limit_wait` (12h)" in run.stopping.reason
