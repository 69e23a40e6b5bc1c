"""Messages between heroes and the user, and claims on paths."""

import re

from tests.support.harness import get_members, kill_processes, make_levels, wait_until

HOLDER_SCRIPT = "await go; quest_level complete"
READER_SCRIPT_TEMPLATE = """
    mkdir "$OUT/in-turn" || note overlap
    if [ $QUEST_TURN = mail ]; then note "$(grep ^From | tr '\\n' ' ')"; else quest_level complete; {}; fi
    rmdir "$OUT/in-turn"
"""


def start_idle_reader(quest, after_check_in=":"):
    quest.add_script_hero("holder", HOLDER_SCRIPT)
    quest.add_script_hero("reader", READER_SCRIPT_TEMPLATE.format(after_check_in))
    quest.start_detached(make_levels(1), "holder,reader")
    quest.wait_for_status(lambda status: get_members(status)["reader"]["outcome"])


def finish_run(quest):
    quest.set_flag("go")
    return quest.run_json("wait")


def test_direct_message_wakes_idle_hero_once(quest):
    start_idle_reader(quest)
    quest("msg", "reader", "look", "here")
    wait_until(quest.read_notes)
    finish_run(quest)
    assert quest.read_notes() == ["From the user: look here "]
    assert quest.run_json("chat")[0]["state"] == "delivered"


def test_message_sent_during_last_turn_still_wakes_hero(quest):
    start_idle_reader(quest, after_check_in="await end")
    quest.set_flag("go")
    quest.wait_for_status(lambda status: status["levels"][0]["state"] == "cleared")
    quest("msg", "reader", "one more thing")
    quest.set_flag("end")
    finish_run(quest)
    assert quest.read_notes() == ["From the user: one more thing "]


def test_message_burst_is_delivered_in_order_without_overlapping_turns(quest):
    quest.add_script_hero("sender", "await go; for n in $(seq 20); do quest_msg reader $n; done; quest_level complete")
    quest.add_script_hero("reader", READER_SCRIPT_TEMPLATE.format('touch "$OUT/go"'))
    quest.run_to_completion(make_levels(1), "sender,reader")
    assert re.findall(r"\d+|overlap", " ".join(quest.read_notes())) == [str(number) for number in range(1, 21)]


def test_broadcast_wakes_no_hero_and_is_included_in_next_prompt(quest):
    quest.add_script_hero("a", 'note "$QUEST_TURN $QUEST_LEVEL $(grep -c "to all: news")"; quest_level complete')
    quest.add_script_hero("sender", "[ $QUEST_LEVEL = 2 ] || { await go; quest_msg all news; }; quest_level complete")
    quest.start_detached(make_levels(2), "a,sender")
    wait_until(quest.read_notes)
    finish_run(quest)
    assert quest.read_notes() == ["level 1 0", "level 2 1"]


def test_message_to_busy_hero_is_queued_until_it_reads_inbox(quest):
    quest.add_script_hero("a", 'note up; await read; note "$(quest_inbox)"; note "$(quest_inbox)"; sleep 600')
    quest.start_detached(make_levels(1), "a")
    wait_until(quest.read_notes)
    quest("msg", "a", "--not-an-option")
    assert "queued for a" in quest("chat").stdout
    assert "no 'b'" in quest("msg", "b", "hello", expected_exit_code=2).stderr
    assert "1 MB" in quest("msg", "a", "-", stdin="x" * 1_100_000, expected_exit_code=2).stderr
    quest.set_flag("read")
    wait_until(lambda: len(quest.read_notes()) == 3)
    assert quest.read_notes()[1:] == ["From the user: --not-an-option", "No new mail."]
    assert quest.run_json("abort")["state"] == "aborted"


def test_wake_limit_stops_reply_loop_and_adds_notice(quest):
    for name, recipient in ("ab", "ba"):
        quest.add_script_hero(name, f"quest_msg {recipient} again; [ $QUEST_TURN = mail ] || quest_level complete")
    status = quest.run_to_completion(make_levels(1), "a,b")
    assert "wake limit" in status["notices"][0]
    assert len(quest.get_events("hero_woken")) <= 22


def test_message_to_user_appears_in_status(quest):
    quest.add_python_hero("p", "def play(turn):\n    turn.msg('you', 'Rotate the key')\n    turn.complete()")
    quest.run_to_completion(make_levels(1), "p")
    assert "p: Rotate the key" in quest("status").stdout


def test_claim_conflict_names_holder_and_claim_is_released_when_holder_dies(quest):
    quest.add_script_hero("holder", 'quest_claim src; touch "$OUT/held"; await never')
    quest.add_script_hero(
        "taker",
        """
        await held; mkdir -p src; cd src
        error=$(quest_claim ./a.py 2>&1); note "$error $?"
        await dead; quest_claim a.py && quest_level complete
        """,
    )
    quest.start_detached(make_levels(1, retries=0), "holder,taker")
    assert wait_until(quest.read_notes) == ["src is claimed by holder. 1"]
    kill_processes(quest.get_status()["heroes"][0]["pid"])
    quest.wait_for_status(lambda status: get_members(status)["holder"]["outcome"])
    quest.set_flag("dead")
    assert get_members(quest.run_json("wait", expected_exit_code=3))["taker"]["outcome"] == "complete"


def test_claims_are_released_when_level_clears(quest):
    for name in "ab":
        quest.add_script_hero(name, "quest_claim file && quest_level complete")
    levels = [*make_levels(1, roster=["a"]), *make_levels(1, roster=["b"])]
    assert quest.run_to_completion(levels, "a,b")["state"] == "cleared"


def test_verify_runs_again_after_mail_turn_that_follows_last_verify(quest):
    quest.add_script_hero("a", "if [ $QUEST_TURN = mail ]; then touch broken; else quest_level complete; fi")
    verify = '! ls broken && touch "$OUT/verifying" && until [ -e "$OUT/go" ]; do sleep 0.02; done'
    quest.start_detached(make_levels(1, verify=verify, retries=0), "a")
    wait_until((quest.output_directory / "verifying").exists)
    quest("msg", "a", "one more change")
    quest.set_flag("go")
    assert "does not pass verify" in quest.run_json("wait", expected_exit_code=3)["reason"]


def test_failed_mail_turn_adds_notice(quest):
    quest.add_script_hero("a", "[ $QUEST_TURN = level ] || { echo boom; exit 1; }; quest_level complete")
    quest.add_script_hero("b", "await go; quest_msg a hello; quest_level complete")
    quest.start_detached(make_levels(1), "a,b")
    quest.wait_for_status(lambda status: get_members(status)["a"]["outcome"])
    assert "boom" in finish_run(quest)["notices"][0]
