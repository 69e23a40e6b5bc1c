"""No secret reaches the state directory or a command's output."""

import base64

import pytest

from tests.support.harness import get_members, make_levels, wait_until
from tests.support.sequences import (
    FeedServer,
    get_sequence_entry,
    kill_coordinator,
    make_permissions,
    make_stage,
    publish_sequence,
    read_trigger_state,
    wait_for_finished_runs,
)

SECRET = "Zq7-e2e-4f9a81c2d7e65b30aa17-Xw"
PASSWORD = "Pw9-login-77c1e0"
PLACEHOLDER = "[masked $API_KEY]"


@pytest.fixture(autouse=True)
def set_secret(quest):
    quest.env["API_KEY"] = SECRET
    (quest.output_directory / "url").write_text(f"https://me:{PASSWORD}@example.invalid/x")


def assert_no_secret(quest):
    commands = [("status",), ("status", "--json"), ("events",), ("events", "--json"), ("logs",), ("runs", "--json")]
    contents = {args: quest(*args, expected_exit_code=None).stdout.encode() for args in commands}
    contents |= {path: path.read_bytes() for path in quest.state_home.rglob("*") if path.is_file()}
    assert quest.project.store_path in contents
    fragments = [text.encode() for text in (SECRET[:12], SECRET[-12:], PASSWORD)]
    assert [source for source, content in contents.items() if any(text in content for text in fragments)] == []


def test_hero_output_message_and_reason_are_masked(quest):
    quest.add_script_hero(
        "a",
        """
        printenv; cat "$OUT/url"; echo
        printf %s "$API_KEY" | cut -c-15 | tr -d '\\n'; sleep 0.3; printf '%s\\n' "$API_KEY" | cut -c16-
        echo "$API_KEY" | fold -w 14
        printf '%0180d %s\\n' 0 "$API_KEY"; await go
        set -x
        quest_msg you "key $API_KEY at $(cat "$OUT/url")"
        quest_level complete --blocked "rejected $API_KEY"
        """,
    )
    quest.add_python_hero("b", "import os\ndef play(turn):\n    raise ValueError(os.environ['API_KEY'])")
    quest.start_detached(make_levels(1, retries=0), "a,b", "--goal", f"Use {SECRET}")
    assert "0 [masked $API_KEY]" in wait_until(lambda: "0000" in (text := quest("status", "--json").stdout) and text)
    quest.set_flag("go")
    members = get_members(quest.run_json("wait", expected_exit_code=3))
    assert members["a"]["reason"] == f"rejected {PLACEHOLDER}"
    assert PLACEHOLDER in members["b"]["reason"]
    assert quest.get_events("message_sent")[0]["text"] == f"key {PLACEHOLDER} at https://[masked]@example.invalid/x"
    assert f"\n{PLACEHOLDER}\n{PLACEHOLDER}\n" in quest("logs").stdout
    assert_no_secret(quest)


def test_setup_gate_and_verify_output_is_masked(quest):
    leak = 'echo "key $API_KEY"; cat "$OUT/url"'
    quest.write_file(".crystl/config.json", {"setup": leak})
    quest.add_script_hero("a", "quest_level complete")
    levels = make_levels(1, accept={"command": f'{leak}; [ -e "$OUT/seen" ] || ! touch "$OUT/seen"'})
    levels += [{"title": "Two", "brief": "Two.", "verify": f"{leak}; false", "retries": 0}]
    quest.write_questline(levels)
    quest.commit_all()
    quest("start", "--template", "q", "--heroes", "a", "--sealed", expected_exit_code=None)
    assert PLACEHOLDER in quest.get_events("attempt_failed")[0]["reason"]
    assert PLACEHOLDER in quest.get_events("verify_failed")[0]["output"]
    assert f"key {PLACEHOLDER}" in quest("logs").stdout
    assert_no_secret(quest)


def test_check_in_after_crash_is_masked_by_coordinator_without_the_variable(quest):
    quest.add_script_hero("a", 'note started; await go; quest_level complete --blocked "rejected $API_KEY"')
    quest.start_detached(make_levels(1), "a")
    wait_until(quest.read_notes)
    del quest.env["API_KEY"]
    kill_coordinator(quest)
    quest.set_flag("go")
    assert get_members(quest.run_json("wait", expected_exit_code=3))["a"]["reason"] == f"rejected {PLACEHOLDER}"
    assert_no_secret(quest)


def test_user_message_is_masked(quest):
    quest.add_script_hero("a", "await never")
    quest.start_detached(make_levels(1), "a")
    quest("msg", "a", f"use {SECRET}")
    assert quest.get_events("message_sent")[0]["text"] == f"use {PLACEHOLDER}"
    assert_no_secret(quest)


def test_stored_command_with_login_still_runs_after_replay(quest):
    quest.add_script_hero("a", "await go; quest_level complete")
    quest.start_detached(make_levels(1, verify='echo https://me:literal1@host > "$OUT/notes"'), "a")
    kill_coordinator(quest)
    quest.set_flag("go")
    quest("wait")
    assert quest.read_notes() == ["https://me:literal1@host"]


def test_standing_approval_does_not_cover_another_login(quest):
    quest.add_python_hero(
        "a",
        f"""
        import os
        def play(turn):
            for user in ("reader", "reader", "admin"):
                command = f"curl -H {{os.environ['API_KEY']}} https://{{user}}:{PASSWORD}@host"
                turn._client.request_approval("Bash", command)
            turn.complete()
        """,
    )
    quest.start_detached(make_levels(1), "a")
    [first] = wait_until(lambda: quest.run_json("approvals"))
    assert first["detail"].startswith(f"curl -H {PLACEHOLDER} https://[masked:")
    quest("approve", first["id"], "--always")
    [third] = wait_until(lambda: quest.run_json("approvals"))
    quest("deny", third["id"])
    quest("wait", expected_exit_code=None)
    assert [event["allowed"] for event in quest.get_events("approval_decided")] == [True, True, False]
    assert_no_secret(quest)


def test_poll_sends_login_without_storing_it(quest):
    with FeedServer({"version": 1}) as feed:
        quest.write_file(".crystl/sequences/s/feed.schema.json", {"type": "object"})
        url = feed.url.replace("://", f"://me:{PASSWORD}@")
        trigger = {"type": "poll", "url": url, "interval": "1s", "condition": "changed"}
        stage = make_stage(quest, "a", reads=["feed.json"], **make_permissions())
        publish_sequence(quest, stage, trigger=trigger, inputs={"feed.json": "feed.schema.json"})
        wait_until(lambda: read_trigger_state(quest, "sequence/s").get("digest"))
        kill_coordinator(quest)
        assert get_sequence_entry(quest)["armed"]
        feed.body = {"version": 2}
        assert wait_for_finished_runs(quest, 1)[0]["state"] == "cleared"
        assert feed.authorizations == {"Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()}
        assert_no_secret(quest)
