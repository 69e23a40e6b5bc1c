"""The runs that are loaded in memory, and the changes to them that await the next commit."""

import math
import os
from collections.abc import Callable
from typing import Any, Concatenate

import msgspec

from bus import events as e
from bus.errors import QuestError, UsageError
from bus.masking import mask_struct, register_secrets
from bus.messages import Environment, HostId
from bus.specs import RunSpec
from bus.status import CHECKOUT_AWAITED, CHECKOUT_HELD, CHECKOUT_UNUSED, UNFINISHED_STATES, Activity, RunSummary
from bus.system.project import Project
from bus.wire import encode_json
from coordinator.cluster.worktree_sync import WorktreeSync
from coordinator.core.barrier import advance_run
from coordinator.core.reducer import apply_event
from coordinator.core.state import Run, SeatState, create_run
from coordinator.core.transaction import Transaction
from coordinator.crash_points import trigger_crash_point
from coordinator.queries.status_projection import get_result
from coordinator.runtime.commit_policy import CommitPolicy
from coordinator.store import snapshots
from coordinator.store.reader import SEQ_BITS, Replay, decode_event
from coordinator.store.writer import ChangeSet, StoreWriter

_SUMMARY_EVENTS = {e.RunCreated, e.RunAdmitted, e.RunStopped, e.RunResumed, e.QuestlineAdopted, e.TokensSpent}
_MIN_DEADLINE_SECONDS = 1.0  # no event sets a deadline that is nearer than this

type NotableEvent = e.RunStopped | e.ApprovalRequested  # the user may be notified of these


class LoadedRun:
    """A run's state, with the runtime data that the log does not store."""

    def __init__(self, project: Project, replay: Replay, now: float) -> None:
        self.number, self.run, self.seq = replay.number, replay.run, replay.seq
        self.paths = project.get_run_paths(self.run.id)
        self.loaded_at = now
        self.snapshot_seq, self.snapshot_due_at = self.seq, math.inf
        self.env: Environment | None = None
        self.env_is_borrowed = False  # it came from a subscriber, and a host may bring back the run's own
        self.activity: dict[str, Activity] = {}
        self.next_deadline_check = now + _MIN_DEADLINE_SECONDS
        self.dirty_seats = dict.fromkeys(self.run.seats)  # their hosts may need reconciling
        self.worktree_sync = WorktreeSync() if self.run.spec.cluster else None
        self.precreated_level = 0
        self.cached_recap: tuple[int, str] = (0, "")  # with the number of the level that it is for

    @property
    def is_queued(self) -> bool:
        return self.run.is_active and self.run.phase == "queued"

    def get_environment(self) -> dict[str, str]:
        """Return the environment for the run's commands. Cleanup uses the coordinator's if a crash has lost it."""
        env = os.environb if self.env is None else self.env
        return {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}


class RunRepository:
    def __init__(self, project: Project, now: float) -> None:
        self._project = project
        self.store = StoreWriter(project)
        self.commit_policy = CommitPolicy()
        self.now = now
        self.loaded_runs: dict[str, LoadedRun] = {}
        self.dirty_runs: dict[str, LoadedRun] = {}
        self.revision = int(now * 1000)  # changes whenever subscribers have something new to read
        # Called after the commit that has the event.
        self.on_notable_event: Callable[[LoadedRun, NotableEvent], None] = lambda loaded, event: None
        self._notable_events: list[tuple[LoadedRun, NotableEvent]] = []
        self._changes = ChangeSet()
        self._last_run_number = self.store.read_last_run_number()
        self.reload_runs()

    def reload_runs(self) -> None:
        """Discard everything that is not on disk. This is the whole recovery from a crash or a failed commit."""
        self._clear_changes()
        previous_runs, self.loaded_runs, self.dirty_runs = self.loaded_runs, {}, {}
        for summary in reversed(self.store.list_runs(states=["running"])):
            loaded = self.get_run(summary.run)
            if old := previous_runs.get(summary.run):
                loaded.env, loaded.env_is_borrowed, loaded.activity = old.env, old.env_is_borrowed, old.activity

    def find_run(self, run_id: str) -> LoadedRun | None:
        loaded = self.loaded_runs.get(run_id)
        if loaded is None and (replay := self.store.replay_run(run_id)):
            loaded = self.loaded_runs[run_id] = self.dirty_runs[run_id] = LoadedRun(self._project, replay, self.now)
        return loaded

    def get_run(self, run_id: str) -> LoadedRun:
        if loaded := self.find_run(run_id):
            return loaded
        raise UsageError(f"There is no run '{run_id}'. See `quest runs`.")

    def require_seat(self, host_id: HostId) -> tuple[LoadedRun, SeatState]:
        loaded = self.get_run(host_id.run)
        return loaded, self.execute_command(loaded, Transaction.require_seat, host_id)

    def create_run(self, run_id: str, spec: RunSpec) -> LoadedRun:
        self._last_run_number += 1
        replay = Replay(self._last_run_number, create_run(run_id, spec, self.now), 0)
        loaded = self.loaded_runs[run_id] = LoadedRun(self._project, replay, self.now)
        self._record_events(loaded, [e.RunCreated(spec)])
        return loaded

    def execute_command[**P, T](
        self, loaded: LoadedRun, command: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a command of the state machine, and record its events with those that follow from them.

        A refusal keeps the events that were emitted before it. Any other exception discards them all.
        """
        tx = Transaction(loaded.run, self.now, mask_struct)
        try:
            try:
                return command(tx, *args, **kwargs)
            except Exception as error:
                if not isinstance(error, QuestError):
                    tx.events.clear()
                raise
            finally:
                if tx.events:
                    advance_run(tx)
                    self._record_events(loaded, tx.events)
        except QuestError:
            raise
        except Exception:
            loaded.run = self._rebuild_run(loaded)  # an event may have been half applied
            raise

    def _rebuild_run(self, loaded: LoadedRun) -> Run:
        """Replay the run's committed events, and then its pending ones."""
        replay = self.store.replay_run(loaded.run.id)
        run = replay.run if replay else create_run(loaded.run.id, loaded.run.spec, loaded.run.created)
        for rowid, time, body in self._changes.events:
            if rowid >> SEQ_BITS == loaded.number and type(event := decode_event(body)) is not e.RunCreated:
                apply_event(run, event, time)
        return run

    def emit_event(self, loaded: LoadedRun, event: e.Event) -> None:
        self.execute_command(loaded, Transaction.emit, event)

    def mark_dirty(self, loaded: LoadedRun, *seat_names: str) -> None:
        self.dirty_runs[loaded.run.id] = loaded
        loaded.dirty_seats.update(dict.fromkeys(seat_names))

    def set_environment(self, loaded: LoadedRun, env: Environment, *, borrowed: bool = False) -> None:
        register_secrets(env)
        loaded.env, loaded.env_is_borrowed = env, borrowed
        self.mark_dirty(loaded, *loaded.run.seats)

    def list_unfinished(self) -> list[RunSummary]:
        """Return the running and parked runs, oldest first, with uncommitted changes applied."""
        summaries = {summary.run: summary for summary in reversed(self.store.list_runs(states=UNFINISHED_STATES))}
        summaries |= {summary.run: summary for summary in self._changes.summaries.values()}
        return [summary for summary in summaries.values() if summary.state in UNFINISHED_STATES]

    def read_document[T](self, name: str, document_type: type[T]) -> T | None:
        if name not in self._changes.documents:
            return self.store.read_document(name, document_type)
        body = self._changes.documents[name]
        return None if body is None else msgspec.json.decode(body, type=document_type)

    def write_document(self, name: str, document: Any) -> None:
        """Store `document` with the next commit. None deletes it."""
        self._changes.documents[name] = None if document is None else encode_json(document)
        self.commit_policy.require_commit()

    def delete_run(self, run_id: str) -> None:
        self.loaded_runs.pop(run_id, None)
        self._changes.deleted_runs.append(run_id)
        self.commit_policy.require_commit()

    def take_snapshot(self, loaded: LoadedRun) -> None:
        self._changes.snapshots[loaded.number] = (loaded.seq, snapshots.encode_snapshot(loaded.run))
        loaded.snapshot_seq, loaded.snapshot_due_at = loaded.seq, math.inf
        self.commit_policy.require_commit()

    def commit(self) -> None:
        trigger_crash_point("before-commit")
        self.store.commit(self._changes)
        trigger_crash_point("after-commit")
        notable_events = self._notable_events
        self._clear_changes()
        self.revision += 1
        for loaded, event in notable_events:
            self.on_notable_event(loaded, event)

    def _record_events(self, loaded: LoadedRun, events: list[e.Event]) -> None:
        run, now = loaded.run, self.now
        for event in events:
            loaded.seq += 1
            self._changes.events.append(((loaded.number << SEQ_BITS) + loaded.seq, now, encode_json(event)))
            event_type = type(event)
            if isinstance(event, e.SeatEvent):
                loaded.dirty_seats[event.hero] = None
            elif event_type is e.RunStopping:
                loaded.dirty_seats = dict.fromkeys(run.seats)
            if type(event) is e.RunStopped or type(event) is e.ApprovalRequested:
                self._notable_events.append((loaded, event))
            if event_type in _SUMMARY_EVENTS:
                self._changes.summaries[loaded.number] = _build_summary(run, now)
        self.commit_policy.record_events(run, events, now)
        loaded.snapshot_due_at = now + snapshots.get_snapshot_delay(loaded.snapshot_seq, loaded.seq)
        if event_type is e.RunStopped and loaded.seq >= snapshots.MIN_EVENTS:
            self.take_snapshot(loaded)
        loaded.next_deadline_check = min(loaded.next_deadline_check, now + _MIN_DEADLINE_SECONDS)
        self.dirty_runs[run.id] = loaded

    def _clear_changes(self) -> None:
        self._changes, self._notable_events = ChangeSet(), []
        self.commit_policy.record_commit()


def _build_summary(run: Run, now: float) -> RunSummary:
    spec, checkout = run.spec, CHECKOUT_UNUSED
    if spec.needs_checkout:
        checkout = CHECKOUT_AWAITED if run.phase == "queued" else CHECKOUT_HELD
    return RunSummary(
        run.id,
        spec.kind,
        spec.source,
        run.name,
        run.state,
        run.reason,
        run.created,
        now,
        run.tokens,
        run.cost,
        checkout,
        get_result(run),
    )
