"""The SQLite store: the event log, run summaries, snapshots and documents. All SQL is in this package."""
