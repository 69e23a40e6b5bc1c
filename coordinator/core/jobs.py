"""The slow work that a run waits for, and the events that each result leads to.

A job is a value. It is due for as long as `list_due_jobs` returns it, across crashes too, so every job must be
idempotent. The result of a job that is no longer due is dropped.
"""

from collections.abc import Iterable
from itertools import islice

from msgspec import Struct

from bus import events as e
from bus.failures import Failure
from coordinator.core import attempts, checks, merging
from coordinator.core.checks import CheckResult
from coordinator.core.state import Run, SeatState
from coordinator.core.transaction import Transaction


class Job(Struct, frozen=True):
    epoch: int


class ConditionJob(Job, frozen=True):
    """Evaluate the next level's `when`."""


class PrepareJob(Job, frozen=True):
    """Update the worktrees to the tip of the run's branch, or take a snapshot of a shared checkout."""


class GateJob(Job, frozen=True):
    seat: str
    turn: int  # the seat's latest


class MergeJob(Job, frozen=True):
    pass


class BaselineJob(Job, frozen=True):
    """Run the tests on the base commit, beside whatever else the run is doing. Its epoch is 0."""


class VerifyJob(Job, frozen=True):
    """Run the level's `tests` and `verify`."""


class CleanupJob(Job, frozen=True):
    """Terminate the processes that the run left, and save its unmerged work."""


class JobResult(Struct, frozen=True):
    rejection: str | None = None  # why the condition or the gate did not pass
    error: str | None = None  # why the job could not run at all
    digests: dict[str, str] = {}
    merges: list[merging.SeatMerge] = []
    checks: list[CheckResult] = []
    commit: str | None = None  # the tip of the run's branch after a merge, or a snapshot of a shared checkout
    notices: list[str] = []


_JOB_BY_PHASE = {"between_levels": ConditionJob, "preparing": PrepareJob, "merging": MergeJob, "verifying": VerifyJob}


def list_due_jobs(run: Run) -> list[Job]:
    """Call this only after `advance_run`."""
    if run.stopping:
        return [] if run.host_count else [CleanupJob(run.epoch)]
    if run.state != "running" or run.phase == "queued" or run.is_past_last_level:
        return []
    if run.needs_baseline:  # it has the worktree that a VerifyJob needs
        return [BaselineJob(0), *(() if run.phase == "verifying" else _list_level_jobs(run))]
    return _list_level_jobs(run)


def _list_level_jobs(run: Run) -> list[Job]:
    if run.phase == "working":
        idle_seats: Iterable[SeatState] = (run.seats[name] for name in run.gated_seats if not run.seats[name].turns)
        if run.current.has_exclusive_gate:
            idle_seats = islice(idle_seats, 0 if run.open_turn_count else 1)
        return [GateJob(run.epoch, seat.seat.name, seat.turn_count) for seat in idle_seats]
    return [_JOB_BY_PHASE[run.phase](run.epoch)]


def finish_job(tx: Transaction, job: Job, result: JobResult) -> None:
    run = tx.run
    for notice in result.notices:  # these name work that was saved, so they hold even for a stale job
        if notice not in run.notices:
            tx.emit(e.NoticeAdded(notice))
    if job not in list_due_jobs(run):
        return
    if run.stopping:
        if result.error:
            tx.emit(e.NoticeAdded(result.error))
        tx.emit(e.RunStopped(run.stopping.state, run.stopping.reason, run.stopping.code))
    elif result.error:
        tx.stop_run("parked", "job_failed", result.error)
    elif isinstance(job, ConditionJob):
        tx.emit(e.LevelSkipped(run.level_number) if result.rejection else e.LevelOpened(run.level_number))
    elif isinstance(job, PrepareJob):
        tx.emit(e.WorkspacesPrepared(run.level_number, result.commit))
    elif isinstance(job, BaselineJob):
        tx.emit(e.BaselineTaken())
    elif isinstance(job, GateJob):
        if result.rejection:
            attempts.fail_attempt(tx, job.seat, Failure("gate_rejected", result.rejection))
        else:
            tx.emit(e.GatePassed(job.seat, run.level_number, result.digests))
    elif isinstance(job, MergeJob):
        merging.finish_merge(tx, result.merges, result.commit)
    else:
        checks.finish_checks(tx, result.checks)
