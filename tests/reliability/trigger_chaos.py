"""Kills the coordinator while it fires a trigger. Each new file must start exactly one run."""

from collections import Counter
from contextlib import suppress

from tests.support.harness import QuestHarness, wait_until
from tests.support.sequences import make_permissions, make_stage, publish_sequence

TRIGGER_CRASH_POINTS = {"before-firing": "before-commit", "after-firing": "after-commit"}
_MAX_FIRINGS = 8  # a trigger that fires ten times in an hour is disarmed


class TriggerChaosScenario:
    """One published sequence, with a kill in each of its firings."""

    def __init__(self, directory):
        self.quest = quest = QuestHarness(directory)
        self.kill_counts = Counter()
        self._created_files = []
        self._crash_point_directory = directory / "crash-points"
        self._crash_point_directory.mkdir()
        quest.env["QUEST_CRASH_POINTS"] = str(self._crash_point_directory)
        trigger = {"type": "file", "paths": ["inbox"], "debounce": "2s"}
        publish_sequence(quest, make_stage(quest, "a", **make_permissions()), trigger=trigger)

    def inject_crashes(self, targets):
        with suppress(AssertionError):  # wait_until timed out; audit_run reports the cause
            while targets and len(self._created_files) < _MAX_FIRINGS:
                self._inject_crash(self._crash_point_directory / TRIGGER_CRASH_POINTS[targets[-1]])
                self.kill_counts[targets.pop()] += 1

    def _inject_crash(self, crash_point):
        """The coordinator is idle, so its next commit is the firing."""
        quest = self.quest
        crash_point.touch()
        self._created_files.append(f"inbox/{len(self._created_files)}.txt")
        quest.write_file(self._created_files[-1], "content")
        wait_until(lambda: not crash_point.exists())
        # Unlike `quest runs`, this command starts the next coordinator.
        wait_until(lambda: len(quest.run_json("sequence", "runs")) >= len(self._created_files))
        quest("wait", expected_exit_code=None)

    def audit_run(self):
        quest = self.quest
        quest("daemon", "stop")
        statuses = [quest.get_status(run["run"]) for run in quest.run_json("runs")]
        briefs = [status["levels"][0]["brief"] for status in statuses]
        firing_counts = {name: sum(name in brief for brief in briefs) for name in self._created_files}
        return {
            "runs": statuses,
            "hung levels": [status["reason"] for status in statuses if status["state"] != "cleared"],
            "orphans": quest.list_processes(),
            "lost firings": [name for name, count in firing_counts.items() if not count],
            "duplicate firings": [name for name, count in firing_counts.items() if count > 1],
        }
