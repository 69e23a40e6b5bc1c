"""Gives a project past runs and a long event log, to show which timings depend on them."""

import math
import os
from contextlib import closing

import msgspec

from benchmarks.project import BenchmarkProject
from bus.wire import encode_json
from coordinator.store.reader import SEQ_BITS
from coordinator.store.writer import ChangeSet, StoreWriter

PARTY_SIZE = 4
_EVENTS_PER_LEVEL = 2 + 3 * PARTY_SIZE  # the level opens and clears; each seat starts, checks in and ends its turn
_SPARE_LEVELS = 30  # for the parts that advance the quest
_SECONDS_PER_HOUR = 3600


def add_past_runs(project: BenchmarkProject, run_count: int) -> None:
    """Run one quest and one sequence, then copy their records up to `run_count`, one per hour until now."""
    project.write_questline(3)
    project.run_cli("start", "--template", "bench", "--heroes", "noop")
    project.publish_sequence("sample", 3)
    project.run_cli("sequence", "run", "sample")
    project.run_cli("daemon", "stop")
    with closing(StoreWriter(project.get_paths())) as store:
        originals = [(store.list_runs()[-run_number], list(store.read_events(run_number))) for run_number in (1, 2)]
        changes = ChangeSet()
        for run_number in range(3, run_count + 1):
            summary, events = originals[run_number % 2]
            age_seconds, base_rowid = (run_count - run_number) * _SECONDS_PER_HOUR, run_number << SEQ_BITS
            changes.summaries[run_number] = msgspec.structs.replace(
                summary,
                run=os.urandom(len(summary.run) // 2).hex(),
                created=summary.created - age_seconds,
                updated=summary.updated - age_seconds,
            )
            changes.events += [
                (base_rowid + seq, time - age_seconds, encode_json(event)) for seq, time, event in events
            ]
        store.commit(changes)


def start_long_run(project: BenchmarkProject, event_count: int) -> None:
    """Run a quest until it has `event_count` events, and leave its heroes waiting on the project's HeroController."""
    level_count = math.ceil(event_count / _EVENTS_PER_LEVEL)
    project.env["FIRST_HELD_LEVEL"] = str(level_count + 1)
    project.start_detached(f"held:{PARTY_SIZE}", level_count + _SPARE_LEVELS)
    project.hero_controller.wait_for_heroes(PARTY_SIZE)
    assert len(project.run_cli("events", "--json").splitlines()) >= event_count
