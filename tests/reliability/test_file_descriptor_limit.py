"""Starting a quest under a low RLIMIT_NOFILE."""

from functools import partial
from resource import RLIMIT_NOFILE, getrlimit, setrlimit

import pytest

from tests.support.harness import make_levels

START_ARGUMENTS = ("start", "--template", "q", "--heroes", "a:8")
REQUIRED_FILES = 156


@pytest.fixture(autouse=True)
def _write_definitions(quest):
    quest.add_script_hero("a", "quest_level complete")
    quest.write_questline(make_levels(2, accept={"command": "true"}))


def make_limit_setter(soft_limit, hard_limit):
    return partial(setrlimit, RLIMIT_NOFILE, (soft_limit, hard_limit))


@pytest.mark.parametrize("limit", [13, REQUIRED_FILES - 1], ids=["for a coordinator", "for the party"])
def test_low_hard_limit_is_rejected_before_run_starts(quest, limit):
    result = quest(*START_ARGUMENTS, expected_exit_code=None, preexec_fn=make_limit_setter(limit, limit))
    assert result.returncode
    assert f"the limit is {limit}. Raise `ulimit -Hn`" in result.stderr
    assert quest.run_json("runs") == []


def test_required_limit_is_sufficient(quest):
    assert (
        quest.run_json(*START_ARGUMENTS, preexec_fn=make_limit_setter(REQUIRED_FILES, REQUIRED_FILES))["state"]
        == "cleared"
    )


def test_low_soft_limit_is_raised(quest):
    assert (
        quest.run_json(*START_ARGUMENTS, preexec_fn=make_limit_setter(32, getrlimit(RLIMIT_NOFILE)[1]))["state"]
        == "cleared"
    )
