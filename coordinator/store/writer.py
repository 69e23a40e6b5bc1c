"""Writing the store: SQLite in WAL mode, synced at every commit, through a single connection."""

import sqlite3

import msgspec

from bus.status import RunSummary
from bus.system.project import Project
from coordinator.store.reader import (
    FORMAT_1_RESULT,
    FORMAT_VERSION,
    SEQ_BITS,
    SUMMARY_COLUMNS,
    StoreReader,
    translate_errors,
)
from coordinator.store.snapshots import SCHEMA_HASH

# Migration N takes a store from format N to N + 1.
_MIGRATIONS = (
    """
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY,
        run TEXT NOT NULL UNIQUE, kind TEXT NOT NULL, source TEXT NOT NULL, name TEXT NOT NULL,
        state TEXT NOT NULL, reason TEXT, created REAL NOT NULL, updated REAL NOT NULL,
        tokens INTEGER NOT NULL, cost REAL NOT NULL, checkout INTEGER NOT NULL
    );
    CREATE INDEX runs_by_state ON runs (state);
    CREATE INDEX runs_by_kind ON runs (kind);
    CREATE INDEX runs_by_start ON runs (created);
    CREATE TABLE events (id INTEGER PRIMARY KEY, time REAL NOT NULL, body BLOB NOT NULL);
    CREATE TABLE snapshots (
        number INTEGER PRIMARY KEY, shape INTEGER NOT NULL, seq INTEGER NOT NULL, body BLOB NOT NULL
    );
    CREATE TABLE documents (name TEXT PRIMARY KEY, body BLOB NOT NULL);
    """,
    # A job's first event names the module that runs its script, and listings show a run's result.
    f"""
    UPDATE events SET body = CAST(replace(body, '"-m","heroes.errand"', '"-m","heroes.scheduled_script"') AS BLOB)
    WHERE id IN (SELECT (number << {SEQ_BITS}) + 1 FROM runs WHERE kind = 'job');
    ALTER TABLE runs ADD COLUMN result TEXT;
    UPDATE runs SET result = {FORMAT_1_RESULT};
    """,
)
_REPLACE_RUN = f"REPLACE INTO runs (number, {SUMMARY_COLUMNS}) VALUES (?{', ?' * len(RunSummary.__struct_fields__)})"


class ChangeSet(msgspec.Struct):
    """What one commit writes. Summaries and snapshots are keyed by run number."""

    events: list[tuple[int, float, bytes]] = []  # rowid, time, body
    summaries: dict[int, RunSummary] = {}
    snapshots: dict[int, tuple[int, bytes]] = {}  # seq, body
    documents: dict[str, bytes | None] = {}  # None deletes one
    deleted_runs: list[str] = []


class StoreWriter(StoreReader):
    def __init__(self, project: Project) -> None:
        with translate_errors(project.store_path):
            super().__init__(project, sqlite3.connect(project.store_path, isolation_level=None, timeout=30))
            version = self.read_version()
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute("PRAGMA fullfsync = ON")  # on macOS a plain fsync stops at the drive's cache
            # A sync costs half as much once the WAL is overwritten and no longer grows, so keep it short.
            self._db.execute("PRAGMA wal_autocheckpoint = 128")
            if migrations := "".join(_MIGRATIONS[version:]):
                self._db.executescript(f"BEGIN IMMEDIATE; {migrations} PRAGMA user_version = {FORMAT_VERSION}; COMMIT")

    def read_last_run_number(self) -> int:
        number: int = self._fetch_rows("SELECT coalesce(max(number), 0) FROM runs")[0][0]
        return number

    def commit(self, changes: ChangeSet) -> None:
        """All of `changes` is on disk when this returns, and none of it when this raises StoreError."""
        with translate_errors(self._path), self._db as db:
            db.execute("BEGIN IMMEDIATE")
            db.executemany("INSERT INTO events VALUES (?, ?, ?)", changes.events)
            for number, summary in changes.summaries.items():
                db.execute(_REPLACE_RUN, (number, *msgspec.structs.astuple(summary)))
            for number, (seq, body) in changes.snapshots.items():
                db.execute("REPLACE INTO snapshots VALUES (?, ?, ?, ?)", (number, SCHEMA_HASH, seq, body))
            for name, document in changes.documents.items():
                if document is None:
                    db.execute("DELETE FROM documents WHERE name = ?", (name,))
                else:
                    db.execute("REPLACE INTO documents VALUES (?, ?)", (name, document))
            for run_id in changes.deleted_runs:
                self._delete_run(run_id)

    def _delete_run(self, run_id: str) -> None:
        for (number,) in self._fetch_rows("SELECT number FROM runs WHERE run = ?", run_id):
            rowid_range = (number << SEQ_BITS, (number + 1) << SEQ_BITS)
            self._db.execute("DELETE FROM events WHERE id >= ? AND id < ?", rowid_range)
            self._db.execute("DELETE FROM snapshots WHERE number = ?", (number,))
            self._db.execute("DELETE FROM runs WHERE number = ?", (number,))
