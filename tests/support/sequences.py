"""Sequences and triggers for tests that use the `quest` fixture."""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from tests.support.harness import kill_processes, wait_until
from tests.support.loopback_server import LoopbackServer, QuietRequestHandler

COMPLETE_COMMAND = "quest stage complete"


def make_permissions(*capabilities):
    return {"permissions": {"capabilities": ["read", *capabilities]}}


def make_stage(quest, name, shell=COMPLETE_COMMAND, **fields):
    """Return a stage, and add a script hero of the same name that runs `shell` for it."""
    quest.add_script_hero(name, shell)
    return {"id": name, "hero": name, "brief": f"Do {name}.", **fields}


def write_sequence(quest, *stages, name="s", **fields):
    quest.write_file(f".crystl/sequences/{name}/sequence.json", {"id": name, "stages": stages, **fields})


def publish_sequence(quest, *stages, name="s", **fields):
    write_sequence(quest, *stages, name=name, **fields)
    quest("sequence", "publish", name)


def run_sequence(quest, *stages, expected_exit_code=0, **fields):
    publish_sequence(quest, *stages, **fields)
    return quest.run_json("sequence", "run", "s", expected_exit_code=expected_exit_code)


def get_first_member(status, level=1):
    return status["levels"][level - 1]["members"][0]


def read_artifact(status, name, level=1):
    return Path(get_first_member(status, level)["dir"], name).read_text()


def get_level_states(status):
    return [level["state"] for level in status["levels"]]


def get_sequence_entry(quest, name="s"):
    return next(entry for entry in quest.run_json("sequence", "list") if entry["id"] == name)


def wait_for_finished_runs(quest, count):
    """Wait until exactly `count` runs exist and none is running. Return their statuses, oldest first."""

    def get_runs_if_finished():
        runs = quest.run_json("runs")
        return len(runs) >= count and all(run["state"] != "running" for run in runs) and runs

    runs = wait_until(get_runs_if_finished, timeout_seconds=120)
    assert len(runs) == count, runs
    return [quest.get_status(run["run"]) for run in reversed(runs)]


def read_trigger_state(quest, key):
    """Return the stored state of the trigger with `key`, such as "sequence/s"."""
    with closing(sqlite3.connect(f"{quest.project.store_path.as_uri()}?mode=ro", uri=True)) as connection:
        [body] = connection.execute("SELECT body FROM documents WHERE name = ?", (f"standing/{key}",)).fetchone()
    return json.loads(body)


def kill_coordinator(quest):
    if pid := quest.get_coordinator_pid():
        kill_processes(pid)


def patch_trigger_state(quest, key, **changes):
    """Kill the coordinator, and apply `changes` to the trigger's stored state, to simulate elapsed time."""
    kill_coordinator(quest)
    body = json.dumps(read_trigger_state(quest, key) | changes).encode()
    with closing(sqlite3.connect(quest.project.store_path)) as connection, connection:
        connection.execute("UPDATE documents SET body = ? WHERE name = ?", (body, f"standing/{key}"))


def make_trigger_overdue(quest, key):
    """Simulate three days of downtime, then restart the coordinator."""
    patch_trigger_state(quest, key, due=time.time() - 3 * 86_400)
    quest("sequence", "runs")


class FeedServer(LoopbackServer):
    """An HTTP source for poll triggers. `body` is its JSON value, or a function that returns one."""

    def __init__(self, body):
        super().__init__(_FeedRequestHandler, "/feed.json")
        self.body, self.status = body, 200
        self.requests = []  # (If-None-Match header, response status) pairs
        self.authorizations = set()  # the values of the Authorization header

    def wait_for_requests(self, count):
        """Wait for `count` more requests."""
        expected_count = len(self.requests) + count
        wait_until(lambda: len(self.requests) >= expected_count)


class _FeedRequestHandler(QuietRequestHandler):
    def do_GET(self):  # noqa: N802
        feed = self.server
        body = json.dumps(feed.body() if callable(feed.body) else feed.body)
        etag, cached_etag = f'"{hash(body)}"', self.headers["If-None-Match"]
        status = 304 if cached_etag == etag and feed.status == 200 else feed.status
        feed.authorizations.add(self.headers["Authorization"])
        feed.requests.append((cached_etag, status))
        self.send_text(status, body if status == 200 else "", {"ETag": etag})
