"""A stale-while-revalidate cache for queries that are slow in a large project, such as reports."""

import threading
import time
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from bus.errors import QuestError
from bus.system.project import Project
from cli.project_client import ProjectClient

type Query = Callable[[ProjectClient], object]
type _Entries = dict[object, QueryCacheEntry]

_MAX_RETAINED_ENTRIES = 8  # besides the one being added


class QueryCacheEntry(Struct):
    value: Any
    computed_at: float
    duration_seconds: float
    is_refreshing: bool = False


class QueryCache:
    """A query faster than `slow_threshold_seconds` always runs. A slower one is refreshed after `ttl_seconds`."""

    def __init__(self, project: Project, *, slow_threshold_seconds: float = 0.01, ttl_seconds: float = 10.0) -> None:
        self._project, self._slow_threshold_seconds, self._ttl_seconds = project, slow_threshold_seconds, ttl_seconds
        self._entries: _Entries = {}

    def get_or_compute(self, key: object, query: Query) -> QueryCacheEntry:
        entries = self._entries
        entry = entries.get(key)
        if entry is None or entry.duration_seconds < self._slow_threshold_seconds:
            return self._compute_entry(entries, key, query)
        if not entry.is_refreshing and time.time() - entry.computed_at >= self._ttl_seconds:
            entry.is_refreshing = True
            threading.Thread(target=self._refresh_entry, args=(entries, key, query), daemon=True).start()
        return entry

    def invalidate_all(self) -> None:
        self._entries = {}  # not `clear`: a query in progress must store its stale result in the old dictionary

    def _compute_entry(self, entries: _Entries, key: object, query: Query) -> QueryCacheEntry:
        started_at = time.monotonic()
        with ProjectClient(self._project.root) as client:
            entry = QueryCacheEntry(query(client), time.time(), time.monotonic() - started_at)
        for evicted_key in list(entries)[:-_MAX_RETAINED_ENTRIES]:
            entries.pop(evicted_key, None)
        entries[key] = entry
        return entry

    def _refresh_entry(self, entries: _Entries, key: object, query: Query) -> None:
        try:
            self._compute_entry(entries, key, query)
        except QuestError, OSError:
            entries.pop(key, None)  # the next request then runs the query itself, and shows the error
