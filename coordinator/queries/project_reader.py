"""Read-only queries on one project's store."""

import os
from pathlib import Path
from typing import Self, Unpack

from bus.errors import UsageError
from bus.specs import Plan, RunKind
from bus.status import UNFINISHED_STATES, RunSummary
from bus.system.project import Project
from coordinator.queries.run_view import EventStream, RunView
from coordinator.store.reader import PLAN_DOCUMENT, ROOT_DOCUMENT, RunFilter, StoreReader

_MAX_LISTED_MATCHES = 6


class ProjectReader:
    """For one thread. It opens the store on first use, and is empty until a coordinator has created that."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._open_store: StoreReader | None = None

    @property
    def _store(self) -> StoreReader | None:
        self._open_store = self._open_store or StoreReader.open(self._project)
        return self._open_store

    def list_runs(self, *, limit: int | None = None, **filters: Unpack[RunFilter]) -> list[RunSummary]:
        """Return the newest first. A `limit` of None or 0 returns all."""
        return store.list_runs(limit=limit, **filters) if (store := self._store) else []

    def list_unfinished_runs(self) -> list[RunSummary]:
        return self.list_runs(states=UNFINISHED_STATES)

    def find_run(self, id_prefix: str | None, default_kind: RunKind = "quest") -> RunSummary:
        """With no `id_prefix`, return the latest run of `default_kind`, or else the latest of any kind."""
        if id_prefix is None or self._store is None:
            for summary in self.list_runs(kind=default_kind, limit=1) or self.list_runs(limit=1):
                return summary
            raise UsageError(
                "Nothing has run in this project yet. Try `quest start --template repo-survey`; "
                "or if you have moved the project, `quest storage adopt OLD_PATH`."
            )
        normalized = id_prefix.strip().lower()
        matches = self.list_runs(id_prefix=normalized, limit=_MAX_LISTED_MATCHES) if normalized else []
        if not matches:
            raise UsageError(f"There is no run '{id_prefix}'. See `quest runs`.")
        if len(matches) > 1:
            raise UsageError(f"'{id_prefix}' could be {' or '.join(summary.run for summary in matches)}.")
        return matches[0]

    def open_run(self, run_id: str, *, from_start: bool = False) -> RunView:
        """Return the run as it is now, or with `from_start` as it was created."""
        if (store := self._store) and (replay := (store.start_replay if from_start else store.replay_run)(run_id)):
            return RunView(self._project, replay)
        raise UsageError(f"There is no run '{run_id}'. See `quest runs`.")

    def read_new_events(self, view: RunView) -> EventStream:
        """Advance `view` through the events that it has not seen, and yield each with its time."""
        assert self._store is not None
        return view.apply_events(self._store)

    def read_plan(self) -> Plan | None:
        plan = self.read_document(PLAN_DOCUMENT, Plan)
        return plan if plan and plan.questline.levels else None

    def read_project_root(self) -> Path | None:
        """Return the path at which the project was when a coordinator last ran."""
        root = self.read_document(ROOT_DOCUMENT, bytes)
        return Path(os.fsdecode(root)) if root else None

    def read_document[T](self, name: str, document_type: type[T]) -> T | None:
        return store.read_document(name, document_type) if (store := self._store) else None

    def check_integrity(self) -> None:
        if store := self._store:
            store.check_integrity()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._open_store:
            self._open_store.close()
