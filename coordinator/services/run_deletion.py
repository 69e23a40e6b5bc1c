"""Deletes finished runs, and records which project the state directory belongs to."""

import os

from bus.admin_messages import DeleteRuns
from bus.errors import QuestError
from bus.messages import DeletionResult, ReplySender
from bus.specs import Isolation
from bus.system.files import delete_path
from coordinator.services.base import BackgroundService
from coordinator.store.reader import ROOT_DOCUMENT
lazy from coordinator.workspaces.manager import WorktreeManager


class RunDeletionService(BackgroundService):
    def start(self) -> None:
        self.router.register_handler(DeleteRuns, self._delete_runs)
        self.reload_state()

    def reload_state(self) -> None:
        if self.repository.read_document(ROOT_DOCUMENT, bytes) != (root := os.fsencode(self.project.root)):
            self.repository.write_document(ROOT_DOCUMENT, root)

    def _delete_runs(self, send_reply: ReplySender, request: DeleteRuns) -> None:
        """Files are deleted before records, so that after a crash the record still leads to what is left."""
        repository = self.repository
        states = {summary.run: summary.state for summary in repository.list_unfinished()}
        retained = {
            run_id: f"Run {run_id} is {states[run_id]}, so it stays." for run_id in request.runs if run_id in states
        }
        replays = (repository.store.start_replay(run_id) for run_id in request.runs if run_id not in retained)
        isolation_by_run = {replay.run.id: replay.run.spec.isolation for replay in replays if replay}

        def delete_files() -> None:
            for run_id, isolation in isolation_by_run.items():
                try:
                    self._delete_run_files(run_id, isolation)
                except (QuestError, OSError) as error:
                    retained[run_id] = str(error)

        def delete_records(_: None) -> DeletionResult:
            for run_id in isolation_by_run.keys() - retained.keys():
                repository.delete_run(run_id)
            return DeletionResult(retained)

        self.router.reply_after_work(send_reply, request, delete_files, delete_records)

    def _delete_run_files(self, run_id: str, isolation: Isolation | None) -> None:
        paths = self.project.get_run_paths(run_id)
        if isolation and paths.worktrees.exists():
            WorktreeManager(self.project, run_id, isolation, os.environ).remove_worktrees()
        for directory in (paths.artifacts, paths.internal):
            delete_path(directory)
