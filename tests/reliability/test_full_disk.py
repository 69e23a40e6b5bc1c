"""QUEST_HOME is a small tmpfs in a private mount namespace, which the tests fill."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.agents import skip_or_fail
from tests.support.harness import SCRIPTS_DIRECTORY, QuestHarness, get_members, make_levels, wait_until

DISK_BYTES = 8 * 1024 * 1024
START_ARGUMENTS = ("start", "--template", "q", "--heroes", "a")


class SmallDiskHarness(QuestHarness):
    def __init__(self, base_directory):
        super().__init__(base_directory)
        self.state_home.mkdir()
        mount_script = f'mount -t tmpfs -o size={DISK_BYTES} tmpfs "$0" && echo mounted && read _'
        self._namespace_process = subprocess.Popen(
            ["unshare", "--map-root-user", "--mount", "sh", "-c", mount_script, self.state_home],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self._namespace_process.stdout.readline():
            skip_or_fail("This test needs user namespaces.")
        self._mount_path = Path(f"/proc/{self._namespace_process.pid}/root{self.state_home}")

    def spawn_command(self, *args, **options):
        nsenter_options = ("--target", self._namespace_process.pid, "--user", "--mount", "--preserve-credentials")
        command = (SCRIPTS_DIRECTORY / "quest", "-C", self.root, *args)
        return super().spawn_command(*nsenter_options, *command, program=shutil.which("nsenter"), **options)

    def fill_disk(self):
        with pytest.raises(OSError, match="No space"):
            (self._mount_path / "filler").write_bytes(bytes(DISK_BYTES + 1))

    def free_disk(self):
        (self._mount_path / "filler").unlink()

    def close(self):
        super().close()
        logs = [path.read_text() for path in self._mount_path.glob("*/coordinator.log")]
        self._namespace_process.communicate()
        assert "Traceback" not in "".join(logs), logs


@pytest.fixture
def quest(tmp_path):
    harness = SmallDiskHarness(tmp_path)
    yield harness
    harness.close()


def test_check_ins_are_rejected_until_space_is_freed(quest):
    quest.add_script_hero(
        "a", 'note started; await full; note "$(quest_level complete 2>&1)"; await freed; quest_level complete'
    )
    quest.start_detached(make_levels(1, retries=0), "a")
    wait_until(quest.read_notes)
    quest.fill_disk()
    quest.set_flag("full")
    assert wait_until(lambda: quest.read_notes()[1:])[0].startswith("Not recorded")
    status = quest.get_status()
    assert get_members(status)["a"]["outcome"] is None
    assert "disk is full" in status["notices"][0]
    quest.free_disk()
    quest.set_flag("freed")
    assert get_members(quest.run_json("wait"))["a"]["attempts"] == 1


@pytest.mark.parametrize("has_store", [False, True])
def test_start_is_rejected_until_space_is_freed(quest, has_store):
    quest.add_script_hero("a", "quest_level complete")
    quest.write_questline(make_levels(1))
    if has_store:
        quest(*START_ARGUMENTS)
        quest("daemon", "stop")
    quest.fill_disk()
    stderr = quest(*START_ARGUMENTS, expected_exit_code=1).stderr
    assert "No space left" in stderr or "disk has free space" in stderr
    quest.free_disk()
    quest(*START_ARGUMENTS)
    assert len(quest.run_json("runs")) == 1 + has_store


def test_status_reports_full_disk_until_space_is_freed(quest):
    quest.add_script_hero("a", "quest_level complete")
    quest.run_to_completion(make_levels(1), "a")
    quest("daemon", "stop")
    quest.fill_disk()
    assert "disk has free space" in quest("status", expected_exit_code=1).stderr
    quest.free_disk()
    assert quest.get_status()["state"] == "cleared"
