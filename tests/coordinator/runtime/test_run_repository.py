"""A command that fails unexpectedly must leave its run as the log has it."""

from contextlib import closing

import pytest

from bus import events as e
from bus.errors import QuestError
from bus.specs import Agent, Hero, Level, Questline, RunSpec, Seat
from bus.system.project import Project
from coordinator.runtime.run_repository import RunRepository

RUN_ID = "0123456789"


@pytest.fixture(params=["committed", "uncommitted"])
def repository(request, tmp_path):
    repository = RunRepository(Project(tmp_path, tmp_path), now=100.0)
    seat = Seat("a", Hero("a", Agent("script", "script")))
    loaded = repository.create_run(RUN_ID, RunSpec("quest", Questline("Q", (Level("one", "One", ""),)), (seat,)))
    repository.emit_event(loaded, e.RunAdmitted())
    if request.param == "committed":
        repository.commit()
    repository.emit_event(loaded, e.NoticeAdded("before"))
    with closing(repository.store):
        yield repository


def raise_after_an_event(tx):
    tx.emit(e.NoticeAdded("discarded"))
    raise ZeroDivisionError


def apply_half_of_an_event(tx):
    tx.emit(e.PathsClaimed("a", ("x",)))
    tx.emit(e.PathsReleased("a", ("x", "never claimed")))


def make_an_illegal_transition(tx):
    tx.emit(e.NoticeAdded("discarded"))
    tx.emit(e.AttemptStarted("a", 1, 2))


@pytest.mark.parametrize(
    ("command", "error_type"),
    [
        (raise_after_an_event, ZeroDivisionError),
        (apply_half_of_an_event, KeyError),
        (make_an_illegal_transition, ValueError),
    ],
)
def test_unexpected_exception_discards_the_commands_events(repository, command, error_type):
    loaded = repository.get_run(RUN_ID)
    with pytest.raises(error_type):
        repository.execute_command(loaded, command)
    repository.emit_event(loaded, e.NoticeAdded("after"))
    repository.commit()
    assert (loaded.run.notices, loaded.run.claims) == (["before", "after"], {})
    assert loaded.run == repository.store.replay_run(RUN_ID).run


def test_refusal_keeps_the_events_that_preceded_it(repository):
    def refuse_after_an_event(tx):
        tx.emit(e.NoticeAdded("kept"))
        raise QuestError("Refused.")

    with pytest.raises(QuestError):
        repository.execute_command(repository.get_run(RUN_ID), refuse_after_an_event)
    repository.commit()
    assert repository.store.replay_run(RUN_ID).run.notices == ["before", "kept"]
