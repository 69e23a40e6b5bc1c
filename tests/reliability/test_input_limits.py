"""Input over each documented limit is rejected with that limit, under a memory cap below the largest input."""

from functools import partial
from resource import RLIMIT_DATA, setrlimit

import pytest

from bus.limits import MB
from tests.support.harness import get_members, make_levels, wait_until
from tests.support.sequences import FeedServer, make_permissions, make_stage, write_sequence

HUGE_FILE_BYTES = 8192 * MB  # written as sparse files, which use no disk space
START_ARGUMENTS = ("start", "--template", "q", "--heroes", "a")


@pytest.fixture
def run_capped(quest):
    """Run `quest` with 512 MB of memory. The coordinator and the hosts inherit the limit."""
    quest.add_script_hero("a", "quest_level complete")
    return partial(quest, preexec_fn=partial(setrlimit, RLIMIT_DATA, (512 * MB, 512 * MB)))


def extend_file(path, size):
    with path.open("ab") as file:
        file.truncate(size)


@pytest.mark.parametrize("heroes", ["a:257", "a:200,a:57", "a:999999999"])
def test_party_over_seat_limit_is_rejected(quest, run_capped, heroes):
    quest.write_questline(make_levels(1))
    assert "limit of 256" in run_capped("start", "--template", "q", "--heroes", heroes, expected_exit_code=2).stderr


@pytest.mark.parametrize(
    ("name", "build_content", "limit"),
    [
        ("q.md", lambda: "## a\n" * 10_001, "10,000"),
        ("q.md", lambda: "## a\n" * 900_000, "10,000"),
        ("q.json", lambda: '{"levels": [' + '{"title": "a"},' * 500_000 + "{}]}", "10,000"),
        ("q.md", lambda: "## a\n" + "x" * (MB + 1), "1 MB"),
        ("q.md", lambda: "## a\n" + "x\n" * 7 * MB, "1,000,000 lines"),
        ("q.json", lambda: '{"levels": [{"title": "a", "brief": "' + "x" * 15 * MB + '"}]}', "1 MB"),
        ("q.json", lambda: '{"levels": ' + "[" * 200 + "]" * 200 + "}", "200"),
        ("q.json", lambda: "[" * 15 * MB, "200"),
        ("q.md", lambda: "---\nheroes: " + "[" * 300 + "]" * 300 + "\n---\n## a\n", "200"),
    ],
)
def test_questline_over_level_size_or_depth_limit_is_rejected(quest, run_capped, name, build_content, limit):
    quest.write_file(f".crystl/questlines/{name}", build_content())
    assert f"limit of {limit}" in run_capped(*START_ARGUMENTS, expected_exit_code=2).stderr
    assert quest.run_json("runs") == []


@pytest.mark.parametrize("size", [16 * MB + 1, HUGE_FILE_BYTES])
@pytest.mark.parametrize("name", ["questlines/q.json", "heroes/a.json", "config.json"])
def test_oversized_definition_file_is_rejected(quest, run_capped, name, size):
    quest.write_questline(make_levels(1))
    extend_file(quest.project.definitions_directory / name, size)
    assert "limit of 16 MB" in run_capped(*START_ARGUMENTS, expected_exit_code=2).stderr


def test_oversized_message_is_rejected(quest, run_capped):
    quest.add_script_hero("a", 'note "$(yes | quest_msg you - 2>&1)"; await never')
    quest.write_questline(make_levels(1))
    run_capped(*START_ARGUMENTS, "--detach")
    assert "limit of 1 MB" in run_capped("msg", "a", "-", stdin="x" * (MB + 1), expected_exit_code=2).stderr
    assert "limit of 1 MB" in wait_until(lambda: "".join(quest.read_notes()))
    assert quest.run_json("chat") == []


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        (f"truncate -s {64 * MB + 1} out.json", "64 MB"),
        (f"truncate -s {HUGE_FILE_BYTES} out.json", "64 MB"),
        (f"head -c {60 * MB} /dev/zero | tr '\\0' '[' > out.json", "200"),
    ],
)
def test_oversized_or_deeply_nested_artifact_fails_schema_check(quest, run_capped, command, limit):
    quest.add_script_hero("a", f'cd "$CRYSTL_STAGE_DIR"; {command}; quest_level complete')
    quest.write_file(".crystl/questlines/any.json", {})
    quest.write_questline(make_levels(1, retries=0, accept={"schema": {"out.json": "any.json"}}))
    run_capped(*START_ARGUMENTS, expected_exit_code=3)
    assert f"limit of {limit}" in get_members(quest.get_status())["a"]["reason"]


def test_oversized_poll_response_is_rejected(quest, run_capped):
    with FeedServer("x" * 16 * MB) as feed:
        quest.write_file(".crystl/sequences/s/any.json", {})
        trigger = {"type": "poll", "url": feed.url}
        write_sequence(
            quest, make_stage(quest, "a", **make_permissions()), trigger=trigger, inputs={"feed.json": "any.json"}
        )
        run_capped("sequence", "publish", "s")
        assert "limit of 16 MB" in run_capped("sequence", "run", "s", expected_exit_code=1).stderr
