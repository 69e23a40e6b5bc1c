"""Heroes that keep their own record of a run, and an audit of the run against that record."""

from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.harness import is_process_alive

PARTY = "sh:2,py:2"

# Both heroes write a file, check in, and sleep before ending the turn. Each host leaks one detached process.
SCRIPT_HERO_SOURCE = """
    turn="$QUEST_HERO $QUEST_LEVEL $QUEST_ATTEMPT"
    generation=${QUEST_SEAT##*/}
    note "started $turn $generation"
    if mkdir "$OUT/$QUEST_HERO-$generation" 2> /dev/null; then DETACHED=1 setsid sleep 3600 > /dev/null 2>&1 & fi
    echo work | tee "$CRYSTL_STAGE_DIR/out.txt" > "$turn.txt" && note "wrote $turn $generation"
    sleep "0.$(($$ % 3))"
    quest_level complete > /dev/null && note "acked $turn $generation"
    sleep "0.0$(($$ % 10))"
"""
PYTHON_HERO_SOURCE = """
    import os, random, subprocess, time
    from pathlib import Path

    subprocess.Popen(["sleep", "3600"], env=os.environ | {"DETACHED": "1"}, start_new_session=True)

    def play(turn):
        turn_name = f"{turn.hero} {turn.level} {turn.attempt}"

        def record_step(step):
            with Path(os.environ["OUT"], "notes").open("a") as notes:
                notes.write(f"{step} {turn_name} {Path(os.environ['QUEST_SEAT']).name}\\n")

        record_step("started")
        for path in (turn.dir / "out.txt", Path(f"{turn_name}.txt")):
            path.write_text("work")
        record_step("wrote")
        time.sleep(random.uniform(0, 0.2))
        turn.complete()
        record_step("acked")
        time.sleep(random.uniform(0, 0.1))
"""


class AuditedTurn(NamedTuple):
    hero: str
    level: int
    attempt: int


class RunAuditor:
    def __init__(self, quest):
        self._quest = quest
        self._killed_turns, self._killed_hosts = set(), set()
        quest.add_script_hero("sh", SCRIPT_HERO_SOURCE)
        quest.add_python_hero("py", PYTHON_HERO_SOURCE)

    def get_highest_level(self):
        return max((turn.level for turn, _ in self._read_turns("started")), default=0)

    def list_processes(self):
        """Return every process with this QUEST_HOME, whether or not it has a seat's tag."""
        processes = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if (env := process.environ()).get("QUEST_HOME") == self._quest.env["QUEST_HOME"]:
                    process.info = {"environ": env, "cmdline": process.cmdline()}
                    processes.append(process)
        return processes

    def record_kill(self, env):
        if "QUEST_TURN" in env:
            hero, level, attempt = (env[f"QUEST_{name}"] for name in ("HERO", "LEVEL", "ATTEMPT"))
            self._killed_turns.add(AuditedTurn(hero, int(level), int(attempt)))
        elif "QUEST_SEAT" in env:
            self._killed_hosts.add(Path(env["QUEST_SEAT"]).parts[-2:])

    def audit_run(self):
        """Return the cases of each counted item and violation. Call this as soon as the run has stopped."""
        quest = self._quest
        processes = self.list_processes()
        coordinator_pid, status, events = quest.get_coordinator_pid(), quest.get_status(), quest.get_events()
        clear_counts = Counter(event["level"] for event in events if event["type"] == "level_cleared")
        check_ins = _extract_check_ins(events)
        check_in_counts = Counter((turn.hero, turn.level) for turn in check_ins)
        orphans = [process for process in processes if process.pid != coordinator_pid and is_process_alive(process.pid)]
        return {
            "runs": [status],
            "levels": clear_counts,
            "turns": self._read_turns("started"),
            "check-ins": check_ins,
            "lost check-ins": [turn for turn, _ in self._read_turns("acked") if turn not in check_ins],
            "duplicate check-ins": [key for key, count in (check_in_counts + clear_counts).items() if count > 1],
            "hung levels": [] if status["state"] == "cleared" else [(status["level"], status["reason"])],
            "repeated turns": self._find_repeated_turns(),
            "orphans": [process.info["cmdline"] for process in orphans],
            "lost work": self._find_lost_work(status),
        }

    def _read_turns(self, step):
        """Return `(turn, host)` for each turn that recorded `step`."""
        rows = (line.split() for line in self._quest.read_notes() if line.startswith(step))
        return [
            (AuditedTurn(hero, int(level), int(attempt)), (hero, generation))
            for _, hero, level, attempt, generation in rows
        ]

    def _find_repeated_turns(self):
        """A seat may repeat a level only after a kill that interrupted an unacknowledged turn."""
        started_turns = self._read_turns("started")
        last_turn_by_host = {host: turn for turn, host in started_turns}
        interrupted_turns = self._killed_turns | {last_turn_by_host.get(host) for host in self._killed_hosts}
        interrupted_turns -= {turn for turn, _ in self._read_turns("acked")}
        previous_turns, repeated_turns = {}, []
        for turn, _ in started_turns:
            previous_turn = previous_turns.get((turn.hero, turn.level))
            if previous_turn and (previous_turn not in interrupted_turns or previous_turn == turn):
                repeated_turns.append(turn)
            previous_turns[turn.hero, turn.level] = turn
        return repeated_turns

    def _find_lost_work(self, status):
        if status["branch"]:
            actual_files = set(self._quest.run_git("ls-tree", "--name-only", status["branch"]).splitlines())
        else:
            actual_files = {path.name for path in self._quest.root.iterdir()}
        expected_files = ("{} {} {}.txt".format(*turn) for turn, _ in self._read_turns("wrote"))
        artifacts = (
            Path(member["dir"], "out.txt")
            for level in status["levels"]
            for member in level["members"]
            if member["outcome"] == "complete"
        )
        missing_files = [name for name in expected_files if name not in actual_files]
        return missing_files + [path for path in artifacts if not path.exists()]


def _extract_check_ins(events):
    attempt_by_hero, check_ins = defaultdict(int), []
    for event in events:
        if event["type"] == "attempt_started":
            attempt_by_hero[event["hero"]] = event["attempt"]
        elif event["type"] == "checked_in" and event["by"] == "hero":
            check_ins.append(AuditedTurn(event["hero"], event["level"], attempt_by_hero[event["hero"]]))
    return check_ins
