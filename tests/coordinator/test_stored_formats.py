"""Stores written by past versions. Each must open completely in every later one: add to stores/, and edit nothing.

`python -m tests.coordinator.test_stored_formats` writes the one for the current format.
"""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from coordinator.store.reader import FORMAT_VERSION
from tests.support.harness import QuestHarness, get_members, make_levels

STORES = Path(__file__).with_name("stores")
MACHINE_SPECIFIC_KEYS = {"dir", "workspace", "deliverable"}


def remove_local_paths(value):
    if isinstance(value, dict):
        return {key: remove_local_paths(child) for key, child in value.items() if key not in MACHINE_SPECIFIC_KEYS}
    return [remove_local_paths(child) for child in value] if isinstance(value, list) else value


def read_contents(quest):
    runs = [summary["run"] for summary in quest.run_json("runs")]
    outputs = {run: [quest.get_status(run), quest.get_events(None, run), quest.run_json("chat", run)] for run in runs}
    return remove_local_paths({"runs": outputs, "plan": quest.run_json("plan")})


def is_superset(actual, expected):
    """A later version may add keys."""
    if isinstance(expected, dict):
        return all(key in actual and is_superset(actual[key], child) for key, child in expected.items())
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(is_superset, actual, expected))
    return actual == expected


def test_current_format_has_a_store():
    assert (STORES / f"format-{FORMAT_VERSION}.db").exists()


@pytest.mark.parametrize("store", sorted(STORES.glob("*.db")), ids=lambda path: path.stem)
def test_store_opens_completely_and_its_parked_run_resumes(quest, store):
    quest.project.create_state_directory()
    shutil.copy(store, quest.project.store_path)
    assert is_superset(read_contents(quest), json.loads(store.with_suffix(".json").read_text()))
    quest.set_flag("mended")
    assert get_members(quest.run_json("resume"), 2)["a"]["outcome"] == "complete"


def write_history(quest):
    quest.add_script_hero(
        "a", 'quest_claim x; echo $QUEST_HERO > x; echo 1 > "$CRYSTL_STAGE_DIR/n"; quest_level complete'
    )
    quest.add_script_hero("b", "[ $QUEST_TURN = mail ] || { quest_msg a hello; quest_level complete --blocked why; }")
    quest.commit_all()
    quest.run_to_completion(
        make_levels(2, writes=["n"], verify="true"), "a:2,b", "--sealed", "--tokens", "500", expected_exit_code=3
    )
    stages = [{"id": "scan", "hero": "a", "brief": "Scan.", "writes": ["n"]}]
    stages.append({"id": "fix", "hero": "a", "brief": "Fix.", "when": "n#/found == true"})
    stages.append({"id": "end", "hero": "a", "brief": "End.", "writes": ["missing"]})
    quest.write_file(".crystl/sequences/s/sequence.json", {"stages": stages})
    quest("sequence", "publish", "s")
    quest("sequence", "run", "s", expected_exit_code=1)
    quest("level", "add", "Planned", "Not yet begun.")
    quest.add_script_hero("a", '[ $QUEST_LEVEL = 1 -o -e "$OUT/mended" ] && quest_level complete')
    quest.run_to_completion(make_levels(2), "a", expected_exit_code=3)
    quest("msg", "all", "Queued.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, closing(QuestHarness(Path(scratch))) as project:
        write_history(project)
        project("daemon", "stop")
        with closing(sqlite3.connect(project.project.store_path)) as source:
            source.execute("VACUUM INTO ?", [str(STORES / f"format-{FORMAT_VERSION}.db")])
        (STORES / f"format-{FORMAT_VERSION}.json").write_text(json.dumps(read_contents(project)) + "\n")
