"""A project and its whole state directory, written by a past release, must resume in this one.

Add to stores/, and change nothing in it. `python -m tests.coordinator.test_stored_state` writes the files
for the current format. It needs write access to `ORIGINAL_BASE`.
"""

import json
import shutil
import tarfile
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest
from msgspec import inspect

from bus.events import EVENT_TYPES
from bus.specs import Plan
from bus.status import MailStatus, RunSummary, Status
from bus.telegram_messages import InboxState, NotifierState
from coordinator.cluster.remote_supervisor import ClusterCredentials
from coordinator.store.reader import FORMAT_VERSION
from coordinator.triggers.state import Consent, TriggerState
from coordinator.workspaces.worktree_state import WorktreeState
from tests.support.harness import QuestHarness, get_members, make_levels, wait_until

STORES = Path(__file__).with_name("stores")
ORIGINAL_BASE = Path("/quest-fixture")
STORED_TYPES = {
    "consent": Consent,
    "trigger state": TriggerState,
    "plan": Plan,
    "telegram notifier": NotifierState,
    "telegram inbox": InboxState,
    "cluster keys": ClusterCredentials,
    "worktree": WorktreeState,
    "run summary": RunSummary,
    "status": Status,
    "mail": MailStatus,
} | {f"event {index}": event_type for index, event_type in enumerate(EVENT_TYPES)}
JSON_COMMANDS = (
    *("runs", "status", "chat", "storage", "doctor", "daemon status", "workflows", "party list"),
    *("hero list", "hero show a", "templates list", "templates show q", "schedule list"),
    *("sequence list", "sequence validate s", "sequence schema"),
)


def list_schema_entries(path, node):
    """Yield the encoded name, default and literal values of every field under a msgspec type."""
    match node:
        case inspect.StructType():
            path += f"<{node.tag}>" if node.tag else ""
            yield path
            for field in node.fields:
                default = f" = {field.default!r}" if isinstance(field.default, int | float | str) else ""
                yield f"{path}.{field.encode_name}{default}"
                yield from list_schema_entries(f"{path}.{field.encode_name}", field.type)
        case inspect.UnionType():
            for member in node.types:
                yield from list_schema_entries(path, member)
        case inspect.CollectionType():
            yield from list_schema_entries(path, node.item_type)
        case inspect.DictType():
            yield from list_schema_entries(path, node.value_type)
        case inspect.LiteralType():
            yield from (f"{path} in {value}" for value in node.values)


def collect_schema_entries():
    return {
        entry
        for name, stored_type in STORED_TYPES.items()
        for entry in list_schema_entries(name.rstrip(" 0123456789"), inspect.type_info(stored_type))
    }


def list_key_paths(path, value):
    if isinstance(value, dict):
        for key, child in value.items():
            yield f"{path}.{key}"
            yield from list_key_paths(f"{path}.{key}", child)
    elif isinstance(value, list):
        for child in value:
            yield from list_key_paths(path, child)


def collect_output_keys(quest, report_date):
    outputs = {command: quest.run_json(*command.split(), expected_exit_code=None) for command in JSON_COMMANDS}
    outputs["report"] = quest.run_json("report", "weekly", "--until", report_date)
    outputs["events"] = quest.get_events()
    return {path for command, output in outputs.items() for path in list_key_paths(command, output)}


def read_manifest(archive):
    return json.loads(archive.with_name(archive.name.replace(".tar.xz", ".json")).read_text())


each_archive = pytest.mark.parametrize("archive", sorted(STORES.glob("*.tar.xz")), ids=lambda path: path.name)


def test_current_format_has_a_state_archive():
    assert (STORES / f"state-{FORMAT_VERSION}.tar.xz").exists()


@each_archive
def test_stored_field_names_and_defaults_are_unchanged(archive):
    assert set(read_manifest(archive)["schema"]) - collect_schema_entries() == set()


@each_archive
def test_parked_sealed_run_published_sequence_and_armed_job_resume(quest, archive):
    manifest = read_manifest(archive)
    with tarfile.open(archive) as state:
        state.extractall(quest.root.parent)
    # $OUT has changed since the job was armed, so the job does not get it.
    quest.write_file("scripts/job.sh", f'echo "job ran" >> "{quest.output_directory}/notes"')
    quest("storage", "adopt", ORIGINAL_BASE / quest.root.name)

    # The run was parked while `b` had a merge conflict to resolve.
    quest.set_flag("resolve")
    status = quest.run_json("resume", manifest["run"])
    assert status["state"] == "cleared"
    assert get_members(status, 2)["survey-sizes"]["by"] == "hero"  # its module path is stored
    assert quest.run_git("show", f"{status['branch']}:shared.txt") == "a and b"
    assert "generated.txt" not in quest.run_git("ls-tree", "--name-only", status["branch"])
    assert set(manifest["output_keys"]) - collect_output_keys(quest, manifest["date"]) == set()

    quest.write_file("inbox/new.txt", "A change that fires the sequence.")
    wait_until(
        lambda: {run["source"] for run in quest.run_json("runs") if run["state"] == "cleared"} == {"q", "s", "j"}
    )
    assert "job ran" in quest.read_notes()


def write_state(quest):
    """Park a sealed run in a merge conflict, publish a sequence and arm a job. Returns the run's id."""
    quest.add_script_hero("a", "echo a > shared.txt; quest_level complete")
    quest.add_script_hero(
        "b",
        """
        if [ $QUEST_ATTEMPT = 1 ]; then echo b > shared.txt
        else note resolving; await resolve; echo 'a and b' > shared.txt; fi
        quest_level complete
        """,
    )
    quest.add_script_hero("stage", "quest stage complete")
    quest.write_file(".crystl/config.json", {"setup": "echo 1 > generated.txt"})
    quest.write_file("scripts/job.sh", 'echo "job ran" >> "$OUT/notes"')
    quest.write_file("inbox/README", "Files added here start the sequence.")
    trigger = {"type": "file", "paths": ["inbox"], "events": ["create"], "debounce": "2s"}
    stages = [{"id": "only", "hero": "stage", "brief": "Run.", "permissions": {"capabilities": ["read"]}}]
    quest.write_file(".crystl/sequences/s/sequence.json", {"trigger": trigger, "stages": stages})
    quest_levels = make_levels(2)
    quest_levels[0]["roster"], quest_levels[1]["roster"] = ["a", "b"], ["survey-sizes"]
    quest.write_questline(quest_levels)
    quest.commit_all()
    run_id = quest.start_detached(quest_levels, "a,b,survey-sizes", "--sealed")
    wait_until(lambda: "resolving" in quest.read_notes())
    quest("msg", "all", "Queued.")
    quest("pause")
    quest("sequence", "publish", "s")
    quest("schedule", "add", "j", "--cron", "* * * * *", "--timezone", "UTC", "--script", "scripts/job.sh")
    return run_id


def write_archive():
    with closing(QuestHarness(ORIGINAL_BASE)) as quest:
        manifest = {"run": write_state(quest), "date": date.today().isoformat()}
        manifest["output_keys"] = sorted(collect_output_keys(quest, manifest["date"]))
        manifest["schema"] = sorted(collect_schema_entries())
        assert len(quest.run_json("runs")) == 1, "the job has fired: run this earlier in the minute"
    # Sample hooks are not ours, and a stopped host's verbs name the interpreter that wrote them.
    for directory in (quest.root / ".git" / "hooks", *quest.state_home.glob("*/backstage/*/seats/*/*/bin")):
        shutil.rmtree(directory)
    shutil.rmtree(quest.state_home / ".ports")  # reservations on this machine, as absolute symlinks
    with tarfile.open(STORES / f"state-{FORMAT_VERSION}.tar.xz", "w:xz") as archive:
        for directory in (quest.root, quest.state_home):
            archive.add(directory, directory.name, filter=lambda entry: None if entry.isfifo() else entry)
    (STORES / f"state-{FORMAT_VERSION}.json").write_text(json.dumps(manifest, indent=0) + "\n")
    shutil.rmtree(ORIGINAL_BASE)


if __name__ == "__main__":
    write_archive()
