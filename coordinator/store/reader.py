"""Reading the store. Any process may read, and only the coordinator writes (writer.py)."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypedDict, Union, Unpack

import msgspec

from bus.errors import StoreError
from bus.events import EVENT_TYPES, Event, RunCreated
from bus.specs import RunKind
from bus.status import RunState, RunSummary
from bus.system.project import Project
from coordinator.core.reducer import apply_event
from coordinator.core.state import Run, create_run
from coordinator.store import snapshots

FORMAT_VERSION = 2
SEQ_BITS = 32  # an event's rowid is its run's number, then its own: one B-tree, in which a run is a range
PLAN_DOCUMENT = "plan"
ROOT_DOCUMENT = "root"  # the project's path, which cannot be recovered from its state directory's name
# In the order of RunSummary's fields.
SUMMARY_COLUMNS = "run, kind, source, name, state, reason, created, updated, tokens, cost, checkout, result"
# Format 1 has no such column. Its cleared runs are incomplete if some member's last check-in was blocked.
FORMAT_1_RESULT = f"""CASE WHEN state IN ('failed', 'aborted') THEN state WHEN state = 'cleared' THEN iif(
    'blocked' IN (SELECT outcome FROM (
        SELECT max(id), CAST(body AS TEXT) ->> 'outcome' AS outcome FROM events
        WHERE id > number << {SEQ_BITS} AND id < (number + 1) << {SEQ_BITS}
            AND CAST(body AS TEXT) ->> 'type' = 'checked_in'
        GROUP BY CAST(body AS TEXT) ->> 'level', CAST(body AS TEXT) ->> 'hero'
    )), 'incomplete', 'succeeded') END"""
_PAGE_SIZE = 4096

_event_types: Any = EVENT_TYPES
decode_event = msgspec.json.Decoder(Union[_event_types]).decode  # noqa: UP007 - built at run time


class RunFilter(TypedDict, total=False):
    """A run must meet every condition that is given."""

    run_ids: Collection[str]
    id_prefix: str
    kind: RunKind
    exclude_kind: RunKind
    source: str
    states: Collection[RunState]
    created_between: tuple[float, float]  # the end is excluded
    active_since: float  # updated at or after this time, or still running
    older_than_run: str
    uses_checkout: bool


# The subqueries make SQLite use an index and sort a few rows, where it would scan all runs in order.
_FILTER_CLAUSES = {
    "run_ids": "number IN (SELECT number FROM runs WHERE run IN (SELECT value FROM json_each(:run_ids)))",
    "id_prefix": "run >= :id_prefix AND run < :id_prefix || 'g'",
    "kind": "kind = :kind",
    "exclude_kind": "kind != :exclude_kind",
    "source": "source = :source",
    "states": "number IN (SELECT number FROM runs WHERE state IN (SELECT value FROM json_each(:states)))",
    "created_between": "number IN (SELECT number FROM runs WHERE created >= :start AND created < :end)",
    "active_since": "(updated >= :active_since OR state = 'running')",
    "older_than_run": "number < (SELECT number FROM runs WHERE run = :older_than_run)",
    "uses_checkout": "(checkout != 0) = :uses_checkout",
}


@dataclass
class Replay:
    """A run's state after event number `seq`. `number` is the run's key in the store."""

    number: int
    run: Run
    seq: int


class StoreReader:
    def __init__(self, project: Project, connection: sqlite3.Connection) -> None:
        self._path = project.store_path
        self._db = connection

    @classmethod
    def open(cls, project: Project) -> Self | None:
        """Open the store read-only, or return None if no coordinator has created it yet."""
        if not project.store_path.exists():
            return None
        with translate_errors(project.store_path):
            reader = cls(project, sqlite3.connect(f"{project.store_path.as_uri()}?mode=ro", uri=True, timeout=30))
        return reader if reader.read_version() else None

    def read_version(self) -> int:
        version: int = self._fetch_rows("PRAGMA user_version")[0][0]
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{self._path} was written by a newer quest (format {version}; this one reads {FORMAT_VERSION}). "
                "Upgrade quest. Nothing was changed."
            )
        return version

    def list_runs(self, *, limit: int | None = None, **filters: Unpack[RunFilter]) -> list[RunSummary]:
        """Return the newest first. A `limit` of None or 0 returns all."""
        conditions = " AND ".join(_FILTER_CLAUSES[name] for name in filters) or "1"
        start, end = filters.get("created_between", (0, 0))
        lists = {name: msgspec.json.encode([*filters.get(name, ())]).decode() for name in ("run_ids", "states")}  # type: ignore[misc]
        columns = SUMMARY_COLUMNS if self.read_version() > 1 else SUMMARY_COLUMNS.replace("result", FORMAT_1_RESULT)
        query = f"SELECT {columns} FROM runs WHERE {conditions} ORDER BY number DESC LIMIT :limit"
        with translate_errors(self._path):
            rows = self._db.execute(query, {**filters, **lists, "start": start, "end": end, "limit": limit or -1})
            return msgspec.convert(
                [dict(zip(RunSummary.__struct_fields__, row, strict=True)) for row in rows], list[RunSummary]
            )

    def start_replay(self, run_id: str) -> Replay | None:
        """Return the run as it was created, or None if there is no such run."""
        query = f"SELECT number, time, body FROM runs, events WHERE run = ? AND id = (number << {SEQ_BITS}) + 1"
        for number, time, body in self._fetch_rows(query, run_id):
            with translate_errors(self._path):
                return Replay(number, create_run(run_id, msgspec.json.decode(body, type=RunCreated).spec, time), 1)
        return None

    def replay_run(self, run_id: str) -> Replay | None:
        if replay := self._read_snapshot(run_id) or self.start_replay(run_id):
            for _ in self.catch_up(replay):
                pass
        return replay

    def _read_snapshot(self, run_id: str) -> Replay | None:
        query = "SELECT number, seq, body FROM runs JOIN snapshots USING (number) WHERE run = ? AND shape = ?"
        for number, seq, body in self._fetch_rows(query, run_id, snapshots.SCHEMA_HASH):
            with suppress(msgspec.DecodeError):
                return Replay(number, snapshots.decode_snapshot(body), seq)
        return None

    def catch_up(self, replay: Replay) -> Iterator[tuple[float, Event]]:
        """Apply the events after `replay.seq`, and yield each with its time once it is applied."""
        with translate_errors(self._path):
            for seq, time, event in self.read_events(replay.number, after_seq=replay.seq):
                if seq != replay.seq + 1:
                    raise LookupError(f"event {replay.seq + 1} is missing")
                apply_event(replay.run, event, time)
                replay.seq = seq
                yield time, event

    def read_events(self, run_number: int, after_seq: int = 0) -> Iterator[tuple[int, float, Event]]:
        """Read in pages, so that a slow consumer holds no read transaction that keeps the WAL from being reused."""
        query = f"SELECT id - ?1, time, body FROM events WHERE id > ?1 + ?2 AND id < ?3 ORDER BY id LIMIT {_PAGE_SIZE}"
        while rows := self._fetch_rows(query, run_number << SEQ_BITS, after_seq, (run_number + 1) << SEQ_BITS):
            with translate_errors(self._path):
                page = [(seq, time, decode_event(body)) for seq, time, body in rows]
            yield from page
            after_seq = page[-1][0]

    def read_document[T](self, name: str, document_type: type[T]) -> T | None:
        rows = self._fetch_rows("SELECT body FROM documents WHERE name = ?", name)
        with translate_errors(self._path):
            return msgspec.json.decode(rows[0][0], type=document_type) if rows else None

    def check_integrity(self) -> None:
        """Read every page, and decode every event, since SQLite does not validate the inside of a value."""
        with translate_errors(self._path):
            if (result := self._fetch_rows("PRAGMA quick_check(1)")[0][0]) != "ok":
                raise sqlite3.DatabaseError(result)
        for (number,) in self._fetch_rows("SELECT number FROM runs"):
            for _ in self.read_events(number):
                pass

    def _fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        with translate_errors(self._path):
            return self._db.execute(query, parameters).fetchall()

    def close(self) -> None:
        self._db.close()


@contextmanager
def translate_errors(store_path: Path) -> Iterator[None]:
    """Raise any failure of the store as a StoreError that gives the next step."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise StoreError(f"Cannot use {store_path}: {error}. Check that its disk has free space.") from None
    except (sqlite3.Error, ValueError, TypeError, LookupError) as error:  # a damaged row may hold anything
        raise StoreError(
            f"{store_path} is damaged ({error}). Restore it, or move it away to start with an empty store: "
            "the runs' files and worktrees are beside it, and are not affected."
        ) from None
