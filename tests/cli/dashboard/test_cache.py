"""A slow query blocks only its first request."""

from itertools import count
from queue import Queue

import pytest

from bus.errors import QuestError
from bus.system.project import Project
from cli.dashboard.cache import QueryCache
from tests.support.harness import wait_until


def test_fast_query_runs_on_every_request(tmp_path):
    cache, numbers = QueryCache(Project(tmp_path), slow_threshold_seconds=3600), count()
    assert [cache.get_or_compute("key", lambda _: next(numbers)).value for _ in range(3)] == [0, 1, 2]


def test_stale_value_is_returned_during_a_refresh(tmp_path):
    cache, results = QueryCache(Project(tmp_path), slow_threshold_seconds=0, ttl_seconds=0), Queue()

    def get_entry():
        return cache.get_or_compute("key", lambda _: results.get())

    results.put("first")
    assert get_entry().value == "first"
    assert (get_entry().value, get_entry().is_refreshing) == ("first", True)
    results.put("second")
    wait_until(lambda: get_entry().value == "second")
    results.put("unblocks the refresh that has just started")


def test_failed_refresh_raises_on_the_next_request(tmp_path):
    def raise_error(_):
        raise QuestError("The store is damaged.")

    cache = QueryCache(Project(tmp_path), slow_threshold_seconds=0, ttl_seconds=0)
    cache.get_or_compute("key", lambda _: "old")
    with pytest.raises(QuestError, match="damaged"):
        wait_until(lambda: cache.get_or_compute("key", raise_error).value != "old")
