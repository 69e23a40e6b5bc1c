"""A scratch project, driven through the installed `quest` command as a user would drive it.

    def test_level_clears(quest):
        quest.add_script_hero("a", "quest_level complete")
        status = quest.run_to_completion(make_levels(1), "a")
        assert status["state"] == "cleared"

$OUT gives heroes the path of `quest.output_directory`, which is outside the project. For real agents, mark the test
with `agents` and call `quest.use_agents(agents)`.
"""

import json
import os
import signal
import subprocess
import sysconfig
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from bus.system.project import Project

SCRIPTS_DIRECTORY = Path(sysconfig.get_path("scripts"))

# Shell functions for script heroes. `await NAME` blocks until `quest.set_flag(NAME)`, and `note TEXT` appends a line
# to the result of `quest.read_notes()`.
SHELL_PRELUDE = """\
await() { until [ -e "$OUT/$1" ]; do sleep 0.02; done; }
note() { echo "$*" >> "$OUT/notes"; }
"""

_POLL_INTERVAL_SECONDS = 0.02
_COMMAND_TIMEOUT_SECONDS = 200


def make_levels(count, **fields):
    return [{"title": f"L{number}", "brief": f"Brief {number}.", **fields} for number in range(1, count + 1)]


def wait_until(condition, timeout_seconds=60):
    """Poll `condition`, and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition is still {result!r} after {timeout_seconds} s"
        time.sleep(_POLL_INTERVAL_SECONDS)
    return result


def is_process_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_processes(*pids):
    """Send SIGKILL to each of `pids`, and wait until all have exited."""
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_process_alive, pids)))


def get_members(status, level=1):
    """Return the members of the 1-based `level`, by hero name."""
    return {member["hero"]: member for member in status["levels"][level - 1]["members"]}


class QuestHarness:
    """`root` is the project's directory, and `home` is QUEST_HOME. Calling the harness runs a `quest` command."""

    def __init__(self, base_directory):
        self.root = base_directory / "my project"
        self.output_directory = base_directory / "out"
        self.state_home = base_directory / "state"
        user_home = base_directory / "home"
        for directory in (self.root / ".crystl", self.output_directory, user_home):
            directory.mkdir(parents=True)
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(user_home),
            "LANG": "C.UTF-8",
            "QUEST_HOME": str(self.state_home),
            "OUT": str(self.output_directory),
        }
        self._children = []

    def use_agents(self, agents):
        self.env |= agents.env

    @property
    def project(self):
        directory_name = Project(self.root).state_directory.name
        return Project(self.root, Path(self.env["QUEST_HOME"], directory_name))

    def write_file(self, relative_path, content):
        """Write a file in the project, and return its path. `content` is encoded as JSON unless it is a string."""
        path = self.root / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
        return path

    def add_script_hero(self, name, shell, **fields):
        self.write_file(f".crystl/heroes/{name}.json", {"command": SHELL_PRELUDE + textwrap.dedent(shell), **fields})

    def add_python_hero(self, name, source):
        self.write_file(f"{name}_hero.py", textwrap.dedent(source))
        self.write_file(f".crystl/heroes/{name}.json", {"python": f"{name}_hero.py:play"})

    def write_questline(self, levels, slug="q", **fields):
        self.write_file(f".crystl/questlines/{slug}.json", {"name": slug.title(), "levels": levels, **fields})

    def run_git(self, *args):
        argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *args]
        result = subprocess.run(argv, cwd=self.root, env=self.env, text=True, capture_output=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def commit_all(self):
        """Commit every file, after initializing the repository if there is none."""
        self.run_git("init", "-q", "-b", "main")
        self.run_git("add", "-A")
        self.run_git("commit", "-q", "--allow-empty", "-m", "Work")

    def spawn_command(self, *args, program="quest", **popen_options):
        """Start a command, which `close` kills if it is still running."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        popen_options = {**streams, "cwd": self.root, "env": self.env, "text": True, **popen_options}
        child = subprocess.Popen([SCRIPTS_DIRECTORY / program, *map(str, args)], **popen_options)
        self._children.append(child)
        return child

    def __call__(self, *args, expected_exit_code=0, stdin=None, **popen_options):
        """Run a command to completion. An `expected_exit_code` of None accepts any exit code."""
        child = self.spawn_command(*args, stdin=subprocess.PIPE, **popen_options)
        stdout, stderr = child.communicate(stdin, timeout=_COMMAND_TIMEOUT_SECONDS)
        assert expected_exit_code in (None, child.returncode), f"exit {child.returncode}\n{stdout}\n{stderr}"
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(args, child.returncode, stdout, stderr)

    def run_json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def run_to_completion(self, levels, heroes, *args, expected_exit_code=0):
        """Run `levels` with the comma-separated `heroes`, and return the final status."""
        self.write_questline(levels)
        start_args = ("start", "--template", "q", "--heroes", heroes, *args)
        return self.run_json(*start_args, expected_exit_code=expected_exit_code)

    def start_detached(self, levels, heroes, *args):
        """Start a run, and return its id."""
        return self.run_to_completion(levels, heroes, "--detach", *args)["run"]

    def get_status(self, *args):
        return self.run_json("status", *args)

    def wait_for_status(self, condition, *args):
        """Return the first status that satisfies `condition`."""
        return wait_until(lambda: condition(status := self.get_status(*args)) and status)

    def get_events(self, event_type=None, *args):
        events = map(json.loads, self("events", *args, "--json").stdout.splitlines())
        return [event for event in events if event_type in (None, event["type"])]

    def get_coordinator_pid(self):
        return self.run_json("daemon", "status")["pid"]

    def set_flag(self, name):
        (self.output_directory / name).touch()

    def read_notes(self):
        path = self.output_directory / "notes"
        return path.read_text().splitlines() if path.exists() else []

    def list_processes(self):
        """Return the pids of the running processes that belong to this project's seats and jobs."""
        pids = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("QUEST_SEAT", "").startswith(self.env["QUEST_HOME"]):
                    pids.append(process.pid)
        return [pid for pid in pids if is_process_alive(pid)]

    def close(self):
        """End the project's processes, and fail if the coordinator logged a traceback."""
        for child in self._children:
            child.kill()
            child.communicate()
        self("daemon", "stop", expected_exit_code=None)
        kill_processes(*self.list_processes())
        log_path = self.project.coordinator_log_path
        log_text = log_path.read_text() if log_path.exists() else ""
        assert "Traceback" not in log_text, log_text


@pytest.fixture
def quest(tmp_path):
    harness = QuestHarness(tmp_path)
    yield harness
    harness.close()
