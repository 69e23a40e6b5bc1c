"""Kills the processes of real quests, and counts violated guarantees. `scripts/chaos` runs this.

Kills come in bursts, so that some arrive during the recovery from others. After each burst the run must reach its
next level without intervention, because a further kill could hide a hang. The seed fixes the order of the kills and
the pauses between them, but not process scheduling.
"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import psutil

from tests.reliability.auditor import PARTY, RunAuditor
from tests.reliability.trigger_chaos import TRIGGER_CRASH_POINTS, TriggerChaosScenario
from tests.support.harness import QuestHarness, make_levels

PROCESS_TARGETS = ("coordinator", "script's host", "script", "Python hero", "all processes")
CRASH_POINTS = ("before-commit", "after-commit", "after-spawn")
GATE_OPTIONS = {"accept": {"non_empty": ["out.txt"], "command": "sleep 0.05"}, "verify": "sleep 0.05"}
TARGETS_BY_RUN_KIND = {
    "plain": (*PROCESS_TARGETS, *CRASH_POINTS),
    "gated": (*PROCESS_TARGETS, *CRASH_POINTS, "in-gate"),
    "sealed": (*PROCESS_TARGETS, *CRASH_POINTS, "in-merge"),
    "trigger": tuple(TRIGGER_CRASH_POINTS),
}
VIOLATION_KINDS = (
    *("lost check-ins", "duplicate check-ins", "hung levels", "repeated turns", "orphans", "lost work"),
    *("lost firings", "duplicate firings"),
)
MAX_LEVELS = 30
HANG_TIMEOUT_SECONDS = 120  # with no kill and no new level


class LevelHangError(Exception):
    pass


class QuestChaosScenario:
    """One quest, and the kills injected into it."""

    def __init__(self, directory, kind, level_count, rng):
        self.quest = quest = QuestHarness(directory)
        self.kill_counts = Counter()
        self._auditor, self._rng = RunAuditor(quest), rng
        self._crash_point_directory = directory / "crash-points"
        self._crash_point_directory.mkdir()
        quest.env["QUEST_CRASH_POINTS"] = str(self._crash_point_directory)
        quest.write_questline(make_levels(level_count, retries=20, **(GATE_OPTIONS if kind == "gated" else {})))
        quest.commit_all()
        arguments = ("start", "--template", "q", "--heroes", PARTY, *(["--sealed"] if kind == "sealed" else []))
        with (directory / "start.log").open("w") as log:
            self._start_process = quest.spawn_command(*arguments, stdout=log, stderr=log)

    def inject_crashes(self, targets):
        """Pop and crash each of `targets`, until the run stops or hangs."""
        with suppress(LevelHangError):
            while self._wait_for_next_level():
                for _ in range(self._rng.randint(1, 5)):
                    if targets and self._inject_crash(targets[-1]):
                        self.kill_counts[targets.pop()] += 1
                        # Hosts treat ten consecutive coordinators that last under a second as a crash loop, and exit.
                        time.sleep(self._rng.uniform(0, 0.2) if self.kill_counts.total() % 8 else 1.1)

    def audit_run(self):
        return self._auditor.audit_run()

    def _wait_for_next_level(self):
        level = self._auditor.get_highest_level()
        return self._wait_until(lambda: self._auditor.get_highest_level() > level)

    def _wait_until(self, condition):
        """Return False if the run stops before `condition` is true."""
        deadline = time.monotonic() + HANG_TIMEOUT_SECONDS
        while not condition():
            if self._start_process.poll() is not None:
                return False
            if time.monotonic() > deadline:
                raise LevelHangError
            time.sleep(0.03)
        return True

    def _inject_crash(self, target):
        if target in PROCESS_TARGETS:
            return self._wait_until(lambda: self._kill_target(target))
        crash_point = self._crash_point_directory / target
        crash_point.touch()
        if target == "after-spawn":
            self._inject_crash("Python hero")  # so that the coordinator has a host to spawn
        return self._wait_until(lambda: not crash_point.exists())

    def _kill_target(self, target):
        """Return whether any process was killed."""
        roles = [(get_process_role(process), process) for process in self._auditor.list_processes()]
        processes = [process for role, process in roles if role and target in (role, "all processes")]
        if target != "all processes":
            processes = self._rng.sample(processes, min(1, len(processes)))
        killed = False
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
                self._auditor.record_kill(process.info["environ"])
                killed = True
        return killed


def get_process_role(process):
    env, argv = process.info["environ"], process.info["cmdline"] or []
    if "coordinator" in argv and "-c" not in argv:
        return "coordinator"
    if "heroes.host" in argv:
        return "Python hero" if Path(env["QUEST_SEAT"]).parent.name.startswith("py") else "script's host"
    return "script" if "QUEST_TURN" in env and "DETACHED" not in env else None


def run_scenarios(directory, kind, kill_count, seed):
    """Run scenarios of one `kind` until `kill_count` kills are injected, and return the summed counts."""
    rng, kind_targets, targets, counts = random.Random(f"{seed} {kind}"), TARGETS_BY_RUN_KIND[kind], [], Counter()
    while len(targets) < kill_count:
        targets[:0] = rng.sample(kind_targets, min(len(kind_targets), kill_count - len(targets)))
    while targets:
        scenario_directory = directory / f"{kind}-{counts['kills']}"
        if kind == "trigger":
            scenario = TriggerChaosScenario(scenario_directory)
        else:
            level_count = min(MAX_LEVELS, len(targets) + 1)
            scenario = QuestChaosScenario(scenario_directory, kind, level_count, random.Random(rng.random()))
        with closing(scenario.quest):
            scenario.inject_crashes(targets)
            findings = scenario.audit_run()
        counts.update(scenario.kill_counts, kills=scenario.kill_counts.total())
        counts.update({name: len(cases) for name, cases in findings.items()})
        if violations := {name: findings[name] for name in VIOLATION_KINDS if findings.get(name)}:
            print(f"Keeping {scenario_directory} for inspection: {violations}", file=sys.stderr)
        else:
            shutil.rmtree(scenario_directory)
        if not scenario.kill_counts:  # no process survived long enough to be killed, so the loop would never end
            break
    return counts


def run_chaos(directory, kills_by_kind, seed):
    """Return the counts for each kind of run. The kinds run concurrently."""
    with ThreadPoolExecutor() as executor:
        futures = {
            kind: executor.submit(run_scenarios, directory, kind, kill_count, seed)
            for kind, kill_count in kills_by_kind.items()
        }
    return {kind: future.result() for kind, future in futures.items()}


def distribute_kills(kill_count):
    trigger_kills = kill_count // 25  # few, because each waits for a debounce
    quest_kills = range(kill_count - trigger_kills)
    kills_by_kind = {kind: len(quest_kills[index::3]) for index, kind in enumerate(("plain", "gated", "sealed"))}
    return kills_by_kind | {"trigger": trigger_kills}


def format_results_table(counts_by_kind):
    targets = dict.fromkeys(target for kind_targets in TARGETS_BY_RUN_KIND.values() for target in kind_targets)
    lines = [f"{'':22}" + "".join(f"{kind:>8}" for kind in (*counts_by_kind, "all"))]
    for name in ("runs", "levels", "turns", "check-ins", "kills", *targets, *VIOLATION_KINDS):
        row = [counts[name] for counts in counts_by_kind.values()]
        label = f"  {name}" if name in targets else name
        lines.append(f"{label:22}" + "".join(f"{count:8,}" for count in (*row, sum(row))))
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser("scripts/chaos", description="Kill the processes of real quests.")
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    print(f"Seed {options.seed}", flush=True)
    started_at, directory = time.monotonic(), Path(tempfile.mkdtemp(prefix="chaos-")).resolve()
    counts_by_kind = run_chaos(directory, distribute_kills(options.kills), options.seed)
    print(f"{format_results_table(counts_by_kind)}\nTook {time.monotonic() - started_at:.0f} s.")
    if any(counts[violation] for counts in counts_by_kind.values() for violation in VIOLATION_KINDS):
        sys.exit(1)
    directory.rmdir()


if __name__ == "__main__":
    main()
