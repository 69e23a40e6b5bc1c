"""The barrier: each level clears exactly once, whatever its heroes do."""

import os
import signal
from pathlib import Path

from tests.support.harness import get_members, is_process_alive, kill_processes, make_levels, wait_until


def test_party_clears_each_level_before_next_starts(quest):
    quest.add_script_hero("a", 'note "$QUEST_LEVEL $QUEST_HERO"; quest_level complete')
    status = quest.run_to_completion(make_levels(3), "a:3")
    assert status["state"] == "cleared"
    assert [level["state"] for level in status["levels"]] == ["cleared"] * 3
    assert [note.split()[0] for note in quest.read_notes()] == list("111222333")
    assert list(get_members(status)) == ["a", "a-2", "a-3"]
    assert [event["level"] for event in quest.get_events("level_cleared")] == [1, 2, 3]
    assert quest.list_processes() == []


def test_blocked_and_nothing_outcomes_clear_level_and_appear_in_next_prompt(quest):
    quest.add_script_hero("a", 'cat > "$OUT/prompt-$QUEST_LEVEL"; quest_level complete --note "see notes"')
    quest.add_script_hero("b", 'quest_level complete --blocked "no key"')
    quest.add_script_hero("c", "quest_level complete --nothing")
    status = quest.run_to_completion(make_levels(2), "a,b,c", "--goal", "Ship it", expected_exit_code=3)
    assert status["state"] == "cleared"
    assert [(member["outcome"], member["reason"], member["by"]) for member in get_members(status).values()] == [
        ("complete", "see notes", "hero"),
        ("blocked", "no key", "hero"),
        ("nothing", None, "hero"),
    ]
    prompt = (quest.output_directory / "prompt-2").read_text()
    for expected_text in ("Ship it", "Level 2 of 2: L2", "Brief 2.", "b: blocked: no key", "c: nothing", "see notes"):
        assert expected_text in prompt


def test_fully_blocked_party_exits_3(quest):
    quest.add_script_hero("a", 'quest_level complete --blocked "the disk is read-only"')
    quest.write_questline(make_levels(1))
    stdout = quest("start", "--template", "q", "--heroes", "a:2", expected_exit_code=3).stdout
    assert "incomplete, with 2 blocked check-ins" in stdout
    assert "level 1, a-2: the disk is read-only" in stdout
    assert quest("wait", expected_exit_code=3).stdout.count("read-only") == 2


def test_only_roster_seats_run(quest):
    for name in "ab":
        quest.add_script_hero(name, 'note "$QUEST_LEVEL $QUEST_HERO"; quest_level complete')
    quest.run_to_completion([*make_levels(1, roster=["a"]), *make_levels(1, roster=["b", "a-2"])], "a:2,b")
    assert sorted(quest.read_notes()) == ["1 a", "1 a-2", "2 a-2", "2 b"]


def test_exit_code_zero_is_not_check_in(quest):
    quest.add_script_hero("a", "quest_level complete")
    quest.add_script_hero("silent", 'cat > "$OUT/prompt-$QUEST_ATTEMPT"; echo all done')
    member = get_members(quest.run_to_completion(make_levels(1), "a,silent", expected_exit_code=3))["silent"]
    assert (member["outcome"], member["by"], member["attempts"]) == ("blocked", "coordinator", 2)
    assert "without a check-in: all done" in member["reason"]
    assert "without a check-in" in (quest.output_directory / "prompt-2").read_text()


def test_killed_hero_is_retried_after_its_processes_exit(quest):
    quest.add_script_hero(
        "a",
        """
        if [ "$QUEST_ATTEMPT" = 1 ]; then setsid sleep 600 & note $$ $!; wait; fi
        for pid in $(cat "$OUT/notes"); do grep -qs '^State:.[^Z]' /proc/$pid/status && exit; done
        quest_level complete
        """,
    )
    quest.start_detached(make_levels(1), "a")
    wait_until(quest.read_notes)
    kill_processes(quest.get_status()["heroes"][0]["pid"])
    member = get_members(quest.run_json("wait"))["a"]
    assert (member["outcome"], member["attempts"]) == ("complete", 2)
    assert "SIGKILL" in member["setback"]


def test_killed_hero_is_reported_as_dead(quest):
    quest.add_script_hero("a", "await go; quest_level complete")
    quest.add_script_hero("b", "note up; await never")
    quest.start_detached(make_levels(1, retries=0), "a,b")
    wait_until(quest.read_notes)
    kill_processes(quest.get_status()["heroes"][1]["pid"])
    status = quest.wait_for_status(lambda status: get_members(status)["b"]["outcome"])
    assert (status["heroes"][1]["state"], get_members(status)["b"]["by"]) == ("dead", "coordinator")
    quest.set_flag("go")
    assert quest.run_json("wait", expected_exit_code=3)["state"] == "cleared"


def test_timeout_kills_hero_that_ignores_sigterm(quest):
    quest.add_script_hero("a", "trap '' TERM; note $$; while :; do sleep 1; done")
    status = quest.run_to_completion(make_levels(1, timeout="5s", retries=0), "a", expected_exit_code=3)
    assert "did not check in within 5s" in get_members(status)["a"]["reason"]
    assert not is_process_alive(int(quest.read_notes()[0]))


def test_stopped_hero_is_replaced_and_its_late_check_in_is_rejected(quest):
    quest.add_script_hero(
        "a",
        """
        if [ "$QUEST_ATTEMPT" = 1 ]; then note "$$ $(command -v quest_level)"; await never; fi
        note retrying; await go; quest_level complete
        """,
    )
    quest.start_detached(make_levels(1, timeout="8s", retries=5), "a")
    script_pid, verb_path = wait_until(quest.read_notes)[0].split(" ", 1)
    stopped_pids = [quest.get_status()["heroes"][0]["pid"], int(script_pid)]
    for pid in stopped_pids:
        os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: "retrying" in quest.read_notes())
    assert not any(map(is_process_alive, stopped_pids))
    assert "over" in quest("complete", "--nothing", program=verb_path, expected_exit_code=1).stderr
    quest.set_flag("go")
    assert get_members(quest.run_json("wait"))["a"]["outcome"] == "complete"


def test_process_from_previous_turn_cannot_check_in(quest):
    quest.add_script_hero(
        "a",
        """
        if [ "$QUEST_LEVEL" = 1 ]; then
            (await level-2; quest_level complete --nothing; note "late: $?"; touch "$OUT/tried") &
        else
            touch "$OUT/level-2"; await tried
        fi
        quest_level complete
        """,
    )
    assert get_members(quest.run_to_completion(make_levels(2), "a"), 2)["a"]["outcome"] == "complete"
    assert quest.read_notes() == ["late: 1"]


def test_repeated_check_in_is_recorded_once(quest):
    quest.add_script_hero(
        "a",
        """
        for _ in 1 2 3 4 5 6 7 8; do (quest_level complete; note $?) & done; wait
        quest_level complete --blocked changed-outcome; note changed $?
        """,
    )
    quest.run_to_completion(make_levels(2), "a")
    assert quest.read_notes() == (["0"] * 8 + ["changed 1"]) * 2
    assert [event["level"] for event in quest.get_events("checked_in")] == [1, 2]


def test_ungated_level_clears_during_turn_but_turns_of_seat_never_overlap(quest):
    quest.add_script_hero("slow", 'note "begin $QUEST_LEVEL"; quest_level complete; await go; note "end $QUEST_LEVEL"')
    quest.add_script_hero("quick", 'quest_level complete; [ "$QUEST_LEVEL" = 1 ] || touch "$OUT/go"')
    quest.run_to_completion(make_levels(2), "slow,quick")
    assert quest.read_notes() == ["begin 1", "end 1", "begin 2", "end 2"]


def test_run_parks_when_every_hero_fails_and_can_resume(quest):
    quest.add_script_hero("a", '[ -e "$OUT/logged-in" ] || { echo "Please log in" >&2; exit 1; }; quest_level complete')
    status = quest.run_to_completion(make_levels(2), "a:2", expected_exit_code=3)
    assert (status["state"], status["level"]) == ("parked", 1)
    assert "Please log in" in status["reason"]
    assert quest.list_processes() == []
    quest.set_flag("logged-in")
    assert quest.run_json("resume")["state"] == "cleared"


def test_verbs_are_available_as_soon_as_hero_starts(quest):
    quest.write_file(".crystl/heroes/a.json", {"command": ["sh", "-c", "exec quest_level complete"]})
    status = quest.run_to_completion(make_levels(1, retries=0), "a:50")
    assert {(member["outcome"], member["attempts"]) for member in get_members(status).values()} == {("complete", 1)}


def test_python_hero_keeps_state_between_turns(quest):
    quest.add_python_hero(
        "p",
        """
        import os
        levels = []

        def play(turn):
            levels.append(turn.level)
            print("working on", turn.level)
            if levels == [1]:
                raise ValueError("first try")
            assert os.environ["CRYSTL_STAGE_DIR"] == str(turn.dir) and f"Brief {turn.level}" in turn.prompt
            (turn.dir / "levels").write_text(f"{turn.hero} {levels}")
            turn.complete()
        """,
    )
    status = quest.run_to_completion(make_levels(2, writes=["levels"]), "p")
    assert "ValueError: first try" in get_members(status)["p"]["setback"]
    assert Path(get_members(status, 2)["p"]["dir"], "levels").read_text() == "p [1, 1, 2]"
    assert "working on 2" in quest("logs").stdout
    assert not (quest.root / "__pycache__").exists()


def test_no_descendant_process_outlives_run(quest):
    wrappers = ("setsid", "env -i", "env -i setsid")
    spawn_orphans = "sleep 0.2; " + "".join(
        f'({wrapper} sleep 600 & echo $! >> "$OUT/notes"); ' for wrapper in wrappers
    )
    quest.add_script_hero("a", f"{spawn_orphans} quest_level complete")
    quest.run_to_completion(make_levels(1, verify=spawn_orphans), "a")
    assert len(quest.read_notes()) == 6
    assert not any(is_process_alive(int(pid)) for pid in quest.read_notes())


def test_python_hero_stdio_and_large_brief_do_not_break_host(quest):
    quest.add_python_hero(
        "p",
        """
        import os, sys

        def play(turn):
            os.write(1, b"printed\\n")
            assert sys.stdin.read() == ""
            turn.complete(str(turn.prompt.count("§")))
        """,
    )
    status = quest.run_to_completion([{"title": "T", "brief": "§" * size} for size in (1, 2, 200_000, 3)], "p:2")
    assert [get_members(status, level)["p-2"]["reason"] for level in (1, 2, 3, 4)] == ["1", "2", "200000", "3"]
    assert len(quest.get_events("attempt_started")) == 8


def test_python_hero_can_fork_and_spawn(quest):
    quest.add_python_hero(
        "p",
        """
        import multiprocessing, os, sys

        def compute_square(number):
            return number * number

        def play(turn):
            context = multiprocessing.get_context("fork")
            senders = [context.Process(target=turn.msg, args=("you", f"{turn.level}{key}")) for key in "abcd"]
            for sender in senders:
                sender.start()
            for sender in senders:
                sender.join()
            if (child_pid := os.fork()) == 0:
                return sys.exit(7) if turn.level == 1 else None
            exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                turn.complete(f"{exit_code} {pool.map(compute_square, [2, 3])}")
        """,
    )
    status = quest.run_to_completion(make_levels(2, retries=0, timeout="1m"), "p")
    assert [get_members(status, level)["p"]["reason"] for level in (1, 2)] == ["7 [4, 9]", "0 [4, 9]"]
    expected_texts = [level + key for level in "12" for key in "abcd"]
    assert sorted(message["text"] for message in quest.run_json("chat")) == expected_texts
    assert "Traceback" not in quest("logs").stdout


def test_python_hero_exit_consumes_attempt_only_if_turn_had_started(quest):
    quest.add_python_hero(
        "p",
        """
        import os

        def play(turn):
            if (turn.level, turn.attempt) == (3, 1):
                os._exit(1)
            turn.complete()
            if turn.level == 1:
                os._exit(1)
        """,
    )
    status = quest.run_to_completion(make_levels(3), "p")
    assert [get_members(status, level)["p"]["attempts"] for level in (1, 2, 3)] == [1, 1, 2]


def test_slow_turn_after_fast_turn_fails_with_level_timeout(quest):
    quest.add_python_hero(
        "p",
        """
        import time

        def play(turn):
            if turn.level == 1:
                turn.complete()
            else:
                time.sleep(600)
        """,
    )
    levels = [*make_levels(1), *make_levels(1, timeout="1s", retries=0)]
    status = quest.run_to_completion(levels, "p", expected_exit_code=3)
    assert "did not check in within 1s" in status["reason"]
    assert len(quest.get_events("host_dismissed")) == 1
