"""Tracks changes to a cluster run's worktrees. Remote heroes edit only copies, so the coordinator sees them all."""

import os

from coordinator.core import jobs


class WorktreeSync:
    def __init__(self) -> None:
        self.revision = os.urandom(8).hex()  # a remote host downloads its worktree again when this changes
        self.is_pristine = False  # nothing has changed since the worktrees were prepared

    def record_job(self, job: jobs.Job, *, succeeded: bool) -> None:
        if isinstance(job, jobs.PrepareJob | jobs.MergeJob):
            self.revision = os.urandom(8).hex()
        if not isinstance(job, jobs.ConditionJob | jobs.BaselineJob):  # any other job's command may have left files
            self.is_pristine = isinstance(job, jobs.PrepareJob) and succeeded

    def can_skip(self, job: jobs.Job) -> bool:
        return self.is_pristine and isinstance(job, jobs.PrepareJob | jobs.MergeJob)
