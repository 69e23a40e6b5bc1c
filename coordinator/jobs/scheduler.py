"""Reconciling the running jobs with those that the state machine lists as due."""

import threading
from functools import partial

from bus.errors import QuestError
from bus.status import Activity
from bus.system.project import Project
from bus.text import to_single_line
from coordinator.core import jobs
from coordinator.core.jobs import Job, JobResult
from coordinator.jobs.executor import JobExecutor
from coordinator.runtime.reactor import Reactor
from coordinator.runtime.run_repository import LoadedRun, RunRepository


class JobScheduler:
    def __init__(self, project: Project, repository: RunRepository, reactor: Reactor) -> None:
        self._project, self._repository, self._reactor = project, repository, reactor
        self._running: dict[str, dict[Job, threading.Event]] = {}  # each job's cancellation flag, by run

    def skip_needless_jobs(self, loaded: LoadedRun) -> None:
        """Finish the jobs that would change nothing before the commit, so that they need no commit of their own."""
        while loaded.worktree_sync and loaded.run.id not in self._running:
            due_jobs = jobs.list_due_jobs(loaded.run)
            if not (due_jobs and loaded.worktree_sync.can_skip(due_jobs[0])):
                return
            self._repository.execute_command(loaded, jobs.finish_job, due_jobs[0], JobResult())

    def reconcile_jobs(self, loaded: LoadedRun) -> None:
        """Start the jobs that are due, and cancel those that no longer are."""
        due_jobs, running = jobs.list_due_jobs(loaded.run), self._running.get(loaded.run.id, {})
        if stale_jobs := running.keys() - due_jobs:
            for job in stale_jobs:
                running[job].set()
            return  # the next job may need the locks that these still hold
        for job in due_jobs:
            if job not in running and (loaded.env is not None or isinstance(job, jobs.CleanupJob)):
                cancelled = self._running.setdefault(loaded.run.id, {})[job] = threading.Event()
                work = JobExecutor(
                    self._project, loaded, job, cancelled, partial(self._report_activity, loaded)
                ).plan_work()
                self._reactor.run_in_thread(work, partial(self._on_job_finished, loaded.run.id, job))

    def _report_activity(self, loaded: LoadedRun, seat_names: list[str], text: str) -> None:
        """Any thread may call this. The text shows until the job ends."""

        def set_activity() -> None:
            loaded.activity |= dict.fromkeys(seat_names, Activity(to_single_line(text)))
            self._repository.revision += 1

        self._reactor.call_soon(set_activity)

    def _on_job_finished(self, run_id: str, job: Job, result: JobResult | QuestError) -> None:
        del self._running[run_id][job]
        if not self._running[run_id]:
            del self._running[run_id]
        if isinstance(result, QuestError):
            result = JobResult(error=str(result))
        if loaded := self._repository.find_run(run_id):
            loaded.activity = {name: value for name, value in loaded.activity.items() if loaded.run.seats[name].turns}
            if loaded.worktree_sync:
                loaded.worktree_sync.record_job(job, succeeded=result.error is None)
            self._repository.execute_command(loaded, jobs.finish_job, job, result)
            self._repository.mark_dirty(loaded)
