"""The store opens, but part of its content has been overwritten."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.harness import make_levels

PAGE_BYTES = 4096


@pytest.fixture
def store_path(quest):
    quest.add_python_hero("a", "def play(turn): turn.complete()")
    quest.run_to_completion(make_levels(40), "a")
    quest("daemon", "stop")
    return quest.project.store_path


@pytest.mark.parametrize("garbage", [bytes(512), b"\xff" * 512, b"????"], ids=["zeros", "ones", "in one value"])
def test_corrupt_event_bytes_are_reported_and_moving_store_recovers(quest, store_path, garbage):
    content = bytearray(store_path.read_bytes())
    offset = content.index(b'"level_cleared","level":20}')
    offset = min(offset, (offset // PAGE_BYTES + 1) * PAGE_BYTES - len(garbage))
    content[offset : offset + len(garbage)] = garbage
    store_path.write_bytes(content)
    for command in ("status", "events"):
        assert "log.db is damaged" in quest(command, expected_exit_code=1).stderr
    assert "log.db is damaged" in quest("doctor", expected_exit_code=1).stdout
    assert store_path.read_bytes() == content
    store_path.rename(store_path.with_name("damaged.db"))
    assert quest.run_to_completion(make_levels(1), "a")["state"] == "cleared"


@pytest.mark.parametrize(
    ("statement", "command"),
    [
        ('DELETE FROM events WHERE CAST(body AS TEXT) LIKE \'%"level_cleared","level":40%\'', "status"),
        ("UPDATE events SET body = 0 WHERE id = (SELECT max(id) FROM events)", "status"),
        ("UPDATE runs SET updated = 'x'", "runs"),
    ],
)
def test_missing_or_invalid_row_is_reported(quest, store_path, statement, command):
    with closing(sqlite3.connect(store_path, isolation_level=None)) as database:
        assert database.execute(statement).rowcount == 1
    assert "log.db is damaged" in quest(command, expected_exit_code=1).stderr
