from contextlib import closing

import pytest

from bus import events as e
from bus.errors import UsageError
from bus.specs import Agent, Hero, Level, Questline, RunSpec, Seat
from bus.system.project import Project
from coordinator.queries.project_reader import ProjectReader
from coordinator.runtime.run_repository import RunRepository


@pytest.fixture
def reader(tmp_path):
    """Runs aa, ab and cc, created at times 1, 2 and 3. Only aa has finished."""
    project = Project(tmp_path, tmp_path)
    repository = RunRepository(project, now=0.0)
    questline, seats = Questline("Q", (Level("one", "One", ""),)), (Seat("a", Hero("a", Agent("script", "script"))),)
    for run_id, kind, source in (("aa", "quest", "q"), ("ab", "sequence", "s"), ("cc", "routing", "")):
        repository.now += 1
        loaded = repository.create_run(
            run_id, RunSpec(kind, questline, seats, source, shares_checkout=kind == "routing")
        )
        if run_id == "aa":
            repository.emit_event(loaded, e.RunStopped("aborted"))
    repository.commit()
    with closing(repository.store), ProjectReader(project) as reader:
        yield reader


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, "cc ab aa"),
        ({"limit": 2}, "cc ab"),
        ({"run_ids": ["aa", "cc", "' OR 1"]}, "cc aa"),
        ({"run_ids": []}, ""),
        ({"id_prefix": "a"}, "ab aa"),
        ({"kind": "sequence", "source": "s"}, "ab"),
        ({"kind": "sequence", "source": "q"}, ""),
        ({"exclude_kind": "routing"}, "ab aa"),
        ({"states": ["aborted", "parked"]}, "aa"),
        ({"created_between": (2, 3)}, "ab"),
        ({"active_since": 5}, "cc ab"),
        ({"older_than_run": "ab"}, "aa"),
        ({"uses_checkout": False}, "cc"),
    ],
)
def test_runs_are_filtered_and_listed_newest_first(reader, filters, expected):
    assert [summary.run for summary in reader.list_runs(**filters)] == expected.split()


def test_ambiguous_prefix_lists_the_candidates(reader):
    with pytest.raises(UsageError, match="ab or aa"):
        reader.find_run("A")


def test_view_follows_the_log_and_cannot_be_modified(reader):
    view = reader.open_run("aa", from_start=True)
    assert view.state == "running"
    assert [type(event) for _, event in reader.read_new_events(view)] == [e.RunStopped]
    assert view.state == "aborted"
    with pytest.raises(AttributeError):
        view.state = "cleared"
