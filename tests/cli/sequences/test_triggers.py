"""Schedule, file and poll triggers, which start a sequence without a command."""

import itertools
import os
import shutil
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from bus import limits
from tests.support.harness import is_process_alive, wait_until
from tests.support.sequences import (
    COMPLETE_COMMAND,
    FeedServer,
    get_sequence_entry,
    kill_coordinator,
    make_permissions,
    make_stage,
    make_trigger_overdue,
    patch_trigger_state,
    publish_sequence,
    read_artifact,
    read_trigger_state,
    wait_for_finished_runs,
    write_sequence,
)

TRIGGER_KEY = "sequence/s"
YEARLY_TRIGGER = {"type": "schedule", "recurrence": "yearly", "time": "03:00"}


def make_file_trigger(*paths, **fields):
    return {"type": "file", "paths": paths, "debounce": "2s", **fields}


def get_changes(status):
    return status["levels"][0]["brief"].partition("started this run:\n")[2].splitlines()


def wait_for_baseline(quest, timestamp):
    """Wait until the trigger's baseline includes every change made before `timestamp`."""
    wait_until(lambda: read_trigger_state(quest, TRIGGER_KEY)["seen"] > timestamp)


def test_schedule_keeps_time_zone_of_publish(quest):
    write_sequence(quest, make_stage(quest, "a", **make_permissions()), trigger=YEARLY_TRIGGER)
    entry = quest.run_json("sequence", "publish", "s", env=quest.env | {"TZ": "Asia/Tokyo"})
    assert f"{datetime.fromtimestamp(entry['next'], ZoneInfo('Asia/Tokyo')):%m-%d %H:%M}" == "01-01 03:00"
    make_trigger_overdue(quest, TRIGGER_KEY)
    wait_for_finished_runs(quest, 1)
    assert get_sequence_entry(quest)["next"] == entry["next"]


def test_missed_schedule_fires_once_despite_repeated_crashes(quest):
    publish_sequence(quest, make_stage(quest, "a", effects="pure", **make_permissions()), trigger=YEARLY_TRIGGER)
    make_trigger_overdue(quest, TRIGGER_KEY)
    wait_until(lambda: quest.run_json("runs"))
    for _ in range(3):
        kill_coordinator(quest)
        quest("sequence", "list")
        assert quest.get_coordinator_pid()
    assert wait_for_finished_runs(quest, 1)[0]["state"] == "cleared"
    assert read_trigger_state(quest, TRIGGER_KEY)["due"] > time.time()


def test_modified_trigger_does_not_fire_until_published(quest):
    publish_sequence(quest, make_stage(quest, "a", **make_permissions()), trigger=YEARLY_TRIGGER)
    write_sequence(quest, make_stage(quest, "a", **make_permissions()), trigger=YEARLY_TRIGGER | {"time": "04:00"})
    assert "trigger has changed" in get_sequence_entry(quest)["outlook"]
    make_trigger_overdue(quest, TRIGGER_KEY)
    wait_until(lambda: read_trigger_state(quest, TRIGGER_KEY).get("missed"))
    assert quest.run_json("runs") == []
    assert quest.run_json("sequence", "publish", "s")["armed"]


def test_trigger_added_after_publish_is_not_armed(quest):
    publish_sequence(quest, make_stage(quest, "a", **make_permissions()))
    write_sequence(quest, make_stage(quest, "a", **make_permissions()), trigger=make_file_trigger("inbox"))
    quest("daemon", "stop")
    assert not get_sequence_entry(quest)["armed"]
    assert quest.get_coordinator_pid() is None


def test_first_stage_prompt_lists_changed_files(quest):
    for name in ("inbox/edited", "inbox/gone", "inbox/same", "notes/todo.md"):
        quest.write_file(name, "old")
    trigger = make_file_trigger("inbox", "notes/todo.md", events=["create", "modify", "delete"], debounce="3s")
    stage = make_stage(quest, "a", f'cat > "$CRYSTL_STAGE_DIR/prompt"; {COMPLETE_COMMAND}', **make_permissions())
    publish_sequence(quest, stage, trigger=trigger)
    quest.write_file("inbox/edited", "newer")
    (quest.root / "inbox/gone").unlink()
    quest.write_file("inbox/deep/é\n.txt", "new")
    quest.write_file("notes/.saving", "newer").rename(quest.root / "notes/todo.md")
    quest.write_file("notes/other.md", "not watched")
    quest.write_file("inbox/.git/index", "not ours")
    [status] = wait_for_finished_runs(quest, 1)
    assert get_changes(status) == [
        'create "inbox/deep/\\u00e9\\n.txt"',
        'modify "inbox/edited"',
        'delete "inbox/gone"',
        'modify "notes/todo.md"',
    ]
    assert 'delete "inbox/gone"' in read_artifact(status, "prompt")


def test_run_starts_only_after_full_debounce_interval(quest):
    trigger = make_file_trigger("inbox", debounce="3s")
    publish_sequence(quest, make_stage(quest, "a", **make_permissions()), trigger=trigger)
    for number in range(10):
        last_path = quest.write_file(f"inbox/{number}", "x")
        time.sleep(0.5)  # the interval between writes is the input under test
    wait_for_baseline(quest, last_path.stat().st_ctime)
    reported_paths = []
    for run in quest.run_json("runs"):
        paths = [line.split('"')[1] for line in get_changes(quest.get_status(run["run"]))]
        assert run["created"] >= max((quest.root / path).stat().st_ctime for path in paths) + 3
        reported_paths += paths
    assert sorted(reported_paths) == [f"inbox/{number}" for number in range(10)]


def test_replaced_directory_is_still_watched(quest):
    publish_sequence(quest, make_stage(quest, "a", **make_permissions()), trigger=make_file_trigger("mail/inbox"))
    quest.write_file("mail/inbox/one", "x")
    wait_for_finished_runs(quest, 1)
    shutil.rmtree(quest.root / "mail")
    (quest.root / "mail/inbox").mkdir(parents=True)
    wait_for_baseline(quest, time.time())
    quest.write_file(os.fsdecode(b"mail/inbox/tw\xff"), "x")
    assert get_changes(wait_for_finished_runs(quest, 2)[1]) == ['create "mail/inbox/tw\\udcff"']


def test_changes_during_coordinator_downtime_fire_once(quest):
    shell = f'wc -l < "$QUEST_INPUTS/changes.txt" > "$CRYSTL_STAGE_DIR/count"; {COMPLETE_COMMAND}'
    publish_sequence(quest, make_stage(quest, "a", shell, **make_permissions()), trigger=make_file_trigger("inbox"))
    kill_coordinator(quest)
    for number in range(300):
        quest.write_file(f"inbox/{number}", "x")
    daemon = quest.spawn_command("daemon", "run")
    daemon.stdout.readline()
    assert read_artifact(wait_for_finished_runs(quest, 1)[0], "count") == "300\n"
    kill_coordinator(quest)
    quest.write_file("inbox/later", "x")
    quest("schedule", "list")
    assert get_changes(wait_for_finished_runs(quest, 2)[1]) == ['create "inbox/later"']


def test_writes_by_run_do_not_trigger_it_again(quest):
    shell = f"echo $QUEST_RUN > inbox/reply; rm -f inbox/one; {COMPLETE_COMMAND}"
    stage = make_stage(quest, "a", shell, **make_permissions("write-workspace"))
    publish_sequence(quest, stage, trigger=make_file_trigger("inbox", events=["create", "modify", "delete"]))
    quest.write_file("inbox/one", "x")
    wait_for_finished_runs(quest, 1)
    quest("sequence", "run", "s")
    wait_for_baseline(quest, (quest.root / "inbox/reply").stat().st_ctime)
    quest.write_file("inbox/two", "x")
    change_lines = get_changes(wait_for_finished_runs(quest, 3)[2])
    assert [line for line in change_lines if "during" not in line] == ['create "inbox/two"']


def test_file_created_during_writable_stage_is_deferred_to_next_firing(quest):
    shell = f"touch began; until [ -e go ]; do sleep 0.02; done; {COMPLETE_COMMAND}"
    stage = make_stage(quest, "a", shell, **make_permissions("write-workspace"))
    publish_sequence(quest, stage, trigger=make_file_trigger("inbox"))
    quest.write_file("inbox/one", "x")
    wait_until((quest.root / "began").exists)
    created_path = quest.write_file("inbox/two", "x")
    quest.write_file("go", "")
    first_run_id = wait_for_finished_runs(quest, 1)[0]["run"]
    wait_for_baseline(quest, created_path.stat().st_ctime)
    kill_coordinator(quest)
    assert f"1 change made during run {first_run_id}" in quest("sequence", "list").stdout
    quest.write_file("inbox/three", "x")
    assert get_changes(wait_for_finished_runs(quest, 2)[1]) == [
        'create "inbox/three"',
        f'create "inbox/two" (during run {first_run_id}, which may have done it)',
    ]
    assert get_sequence_entry(quest)["outlook"] == "on a change in inbox"


def test_changes_while_workspace_is_locked_queue_one_run_and_none_is_lost(quest):
    publish_sequence(quest, make_stage(quest, "holder", "quest stage blocked help"), name="holder")
    holder_run_id = quest.run_json("sequence", "run", "holder", expected_exit_code=3)["run"]
    stage = make_stage(quest, "a", **make_permissions("write-workspace"))
    publish_sequence(quest, stage, trigger=make_file_trigger("inbox"))
    quest.write_file("inbox/0", "x")
    wait_until(lambda: len(quest.run_json("runs")) == 2)
    assert quest.run_json("sequence", "status")["phase"] == "waiting for the workspace"
    for number in (1, 2):
        quest.write_file(f"inbox/{number}", "x")
        kill_coordinator(quest)
        assert "not before run" in get_sequence_entry(quest)["outlook"]
    quest("sequence", "cancel", holder_run_id)
    assert [get_changes(status) for status in wait_for_finished_runs(quest, 3)[1:]] == [
        ['create "inbox/0"'],
        ['create "inbox/1"', 'create "inbox/2"'],
    ]


def test_unpublishing_aborts_queued_runs_and_lists_active_runs(quest):
    blocked_stage = make_stage(quest, "holder", "quest stage blocked help", **make_permissions("write-workspace"))
    publish_sequence(quest, blocked_stage, name="holder")
    holder_run_id = quest.run_json("sequence", "run", "holder", expected_exit_code=3)["run"]
    publish_sequence(quest, make_stage(quest, "a", **make_permissions("write-workspace")), trigger=YEARLY_TRIGGER)
    for count, job in enumerate(("removed", "kept"), 2):
        quest("schedule", "add", job, "--cron", "0 0 1 1 *", "--sequence", "s")
        make_trigger_overdue(quest, f"job/{job}")
        wait_until(lambda count=count: len(quest.run_json("runs")) == count)
    make_trigger_overdue(quest, TRIGGER_KEY)
    wait_until(lambda: len(quest.run_json("runs")) == 4)
    assert quest("schedule", "remove", "removed").stderr.count("Aborted run") == 1
    assert quest("sequence", "draft", "s").stderr.count("Aborted run") == 2
    assert holder_run_id not in quest("sequence", "publish", "holder").stderr
    expected_warning = f"Run {holder_run_id} is parked, and keeps"
    assert expected_warning in quest("sequence", "publish", "holder", "--grant", "read").stderr
    assert expected_warning in quest("sequence", "draft", "holder").stderr
    states = [status["state"] for status in wait_for_finished_runs(quest, 4)]
    assert states == ["parked", "aborted", "aborted", "aborted"]


def test_rate_cap_stops_sequences_that_trigger_each_other(quest):
    for name, other in (("s", "t"), ("t", "s")):
        shell = f"echo $QUEST_RUN > {other}.txt; {COMPLETE_COMMAND}"
        writer = make_stage(quest, f"to-{other}", shell, **make_permissions("write-workspace"))
        publish_sequence(quest, writer, name=name, trigger=make_file_trigger(f"{name}.txt"))
    patch_trigger_state(quest, TRIGGER_KEY, fired=[time.time()] * 8)
    quest("sequence", "runs")
    quest.write_file("s.txt", "go")
    wait_until(lambda: read_trigger_state(quest, TRIGGER_KEY).get("disarmed"), timeout_seconds=150)
    assert [run["name"] for run in wait_for_finished_runs(quest, 4)] == ["s", "t", "s", "t"]
    assert "disarmed: The rate cap stopped it, after 10 firings within 1h" in quest("sequence", "list").stdout
    quest("sequence", "draft", "t")
    assert quest.run_json("sequence", "publish", "s")["armed"]
    assert get_changes(wait_for_finished_runs(quest, 5)[4]) == ['modify "s.txt"']


def test_coordinator_exits_when_project_is_deleted(quest):
    publish_sequence(quest, make_stage(quest, "a", **make_permissions()), trigger=make_file_trigger("inbox"))
    pid = quest.get_coordinator_pid()
    shutil.rmtree(quest.root)
    try:
        wait_until(lambda: not is_process_alive(pid))
    finally:
        quest.root.mkdir()


@pytest.fixture
def feed():
    with FeedServer({"version": 1}) as server:
        yield server


def publish_poll_sequence(quest, feed):
    quest.write_file(".crystl/sequences/s/release.schema.json", {"type": "object", "required": ["version"]})
    shell = f'cp "$QUEST_INPUTS/release.json" "$CRYSTL_STAGE_DIR"; {COMPLETE_COMMAND}'
    trigger = {"type": "poll", "url": feed.url, "interval": "1s", "condition": "changed"}
    reader = make_stage(quest, "a", shell, reads=["release.json"], **make_permissions())
    publish_sequence(quest, reader, trigger=trigger, inputs={"release.json": "release.schema.json"})
    wait_until(lambda: read_trigger_state(quest, TRIGGER_KEY).get("digest"))


def test_poll_fires_once_per_change_and_sends_conditional_requests(quest, feed):
    publish_poll_sequence(quest, feed)
    feed.wait_for_requests(1)
    assert feed.requests[-1][1] == 304
    assert quest.run_json("runs") == []
    feed.body = {"version": 2}
    assert read_artifact(wait_for_finished_runs(quest, 1)[0], "release.json") == '{"version": 2}'
    kill_coordinator(quest)
    assert get_sequence_entry(quest)["outlook"].startswith("polls at")
    feed.wait_for_requests(2)
    assert len(quest.run_json("runs")) == 1


def test_manual_run_fetches_unconditionally_and_keeps_baseline(quest, feed):
    publish_poll_sequence(quest, feed)
    patch_trigger_state(quest, TRIGGER_KEY, due=time.time() + 3600)
    feed.body, state_before = {"version": 2}, read_trigger_state(quest, TRIGGER_KEY)
    assert read_artifact(quest.run_json("sequence", "run", "s"), "release.json") == '{"version": 2}'
    assert (feed.requests[-1], read_trigger_state(quest, TRIGGER_KEY)) == ((None, 200), state_before)
    make_trigger_overdue(quest, TRIGGER_KEY)
    assert read_artifact(wait_for_finished_runs(quest, 2)[1], "release.json") == '{"version": 2}'


def test_response_that_violates_schema_starts_no_run(quest, feed):
    publish_poll_sequence(quest, feed)
    feed.body = {"other": 1}
    wait_until(lambda: "'version' is a required property" in get_sequence_entry(quest)["outlook"])
    assert "does not match" in quest("sequence", "run", "s", expected_exit_code=1).stderr
    feed.body = "x" * limits.MAX_DEFINITION_BYTES
    assert "limit of 16 MB" in quest("sequence", "run", "s", expected_exit_code=1).stderr
    assert quest.run_json("runs") == []


def test_repeatedly_failing_source_is_disarmed_until_next_publish(quest, feed):
    publish_poll_sequence(quest, feed)
    feed.status = 503
    patch_trigger_state(quest, TRIGGER_KEY, failures=5)
    outlook = wait_until(lambda: not (entry := get_sequence_entry(quest))["armed"] and entry["outlook"])
    assert "6 times in a row: The source answered 503" in outlook
    feed.status, feed.body = 200, {"version": 2}
    quest("sequence", "publish", "s")
    assert read_artifact(wait_for_finished_runs(quest, 1)[0], "release.json") == '{"version": 2}'


def test_constantly_changing_source_hits_rate_cap(quest, feed):
    versions = itertools.count()
    feed.body = lambda: {"version": next(versions)}
    publish_poll_sequence(quest, feed)
    assert "rate cap" in wait_until(lambda: read_trigger_state(quest, TRIGGER_KEY).get("disarmed"), timeout_seconds=200)
    assert len(wait_for_finished_runs(quest, 10)) == len(list(quest.project.state_directory.glob("backstage/*")))
