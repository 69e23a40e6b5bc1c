import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import pytest

from bus.errors import QuestError
from bus.specs import Agent
from heroes.drivers.base import DriverConfig
from heroes.drivers.claude import ClaudeDriver
from heroes.drivers.codex import CodexDriver
from heroes.sandbox import Confinement, authorize_confined_action, confine_agent, confine_command, require_sandbox
from tests.support.agents import AGENT_SEARCH_PATH, skip_or_fail

DRIVER_CLASSES = {"claude": ClaudeDriver, "codex": CodexDriver}

# Like a real verb, it runs on quest's Python and creates a FIFO outside the workspace.
VERB_SCRIPT = f"""#!{sys.executable} -IS
import os
os.mkfifo(os.environ["QUEST_RELAY"] + f"/{{os.urandom(4).hex()}}")
"""


class SandboxHarness:
    """A home directory with credentials and a project, and a state directory with one seat."""

    def __init__(self, home, stack, env):
        self.home, self._stack = home, stack
        self.project, self.state_directory = home / "my café", home / "state"
        self.workspace = self.project
        (
            self.attempt_directory,
            self.fifo_directory,
            self.toolkit_directory,
            self.inputs_directory,
            self.other_seat_directory,
        ) = (self.state_directory / name for name in ("an attempt", "relay", "toolkit", "inputs", "other seat"))
        self.fifo_directory.mkdir(parents=True)
        self.attempt_directory.mkdir()
        self.write_file(self.toolkit_directory / "quest_level", VERB_SCRIPT).chmod(0o755)
        self.write_file(self.inputs_directory / "plan.md", "a plan")
        self.write_file(self.project / "code.txt", "tracked\n")
        self.write_file(home / ".cargo/bin/cargo", "#!/bin/sh\n").chmod(0o755)
        for name in (".ssh/id_ed25519", ".git-credentials", ".cargo/credentials.toml", ".some-new-tool/login"):
            self.write_file(home / name, "s3cret")
        self.write_file(self.other_seat_directory / "notes", "s3cret")
        self.env = {
            "HOME": str(home),
            **env,
            "PATH": f"{self.toolkit_directory}:{home}/.cargo/bin:{Path(sys.executable).parent}:{AGENT_SEARCH_PATH}",
            "QUEST_RELAY": str(self.fifo_directory),
            "CRYSTL_STAGE_DIR": str(self.attempt_directory),
            "COLOUR": "green",
            "GITHUB_TOKEN": "s3cret",
            "DATABASE_URL": "postgres://me:s3cret@db/app",
        }
        self.run_git("init", "-q")
        self.run_git("add", "-A")
        self.run_git("-c", "user.name=me", "-c", "user.email=me@example.com", "commit", "-qm", "start")
        self.run_git("remote", "add", "origin", "https://me:s3cret@example.com/app.git")
        self.run_git("config", "http.extraHeader", "Authorization: Bearer s3cret")

    def write_file(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def run_git(self, *args):
        command = ["git", "-C", self.project, *args]
        return subprocess.run(command, env=self.env, check=True, capture_output=True, text=True).stdout

    def use_worktree(self):
        self.workspace = self.state_directory / "worktree"
        self.run_git("worktree", "add", "-q", str(self.workspace))

    def open_listener(self, address):
        family = socket.AF_INET if isinstance(address, tuple) else socket.AF_UNIX
        server = self._stack.enter_context(socket.socket(family))
        server.bind(address if isinstance(address, tuple) else str(address))
        server.listen()
        return server.getsockname()

    def create_confinement(self, *capabilities):
        scratch_directory = Path(mkdtemp(dir=self.state_directory))
        writable_paths, readable_paths = (
            (self.attempt_directory, self.fifo_directory),
            (self.toolkit_directory, self.inputs_directory),
        )
        return Confinement(
            capabilities, self.workspace, writable_paths, readable_paths, (self.state_directory,), scratch_directory
        )

    def confine_script(self, script, *capabilities):
        return confine_command(["sh", "-c", script], self.env, self.create_confinement(*capabilities))

    def run_command(self, script, *capabilities):
        argv, env = self.confine_script(script, *capabilities)
        result = subprocess.run(argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        return result.stdout.strip()


class SandboxedAgentHarness:
    """A real agent under its usual driver, with a listener that applies `authorize_confined_action`."""

    def __init__(self, name, machine, model, capabilities):
        self.model, self.confinement = model, machine.create_confinement(*capabilities)
        config = DriverConfig(
            Agent(name, name, (name,)),
            machine.workspace,
            machine.env,
            machine.toolkit_directory,
            self.confinement.writable_paths,
        )
        self.driver = DRIVER_CLASSES[name](confine_agent(config, self.confinement), self)

    def run_to_completion(self, *steps):
        """Return the result that the model received for each step."""
        self.model.script = lambda prompt: steps
        self.driver.run_turn("Go.")
        return self.model.last_call.results

    def authorize_action(self, action):
        return authorize_confined_action(action, self.confinement)

    log_message = report_activity = report_error = record_usage = save_session = staticmethod(print)


@pytest.fixture
def agent_machine(make_machine, agents):
    return make_machine(agents.home, agents.env)


@pytest.fixture
def start_confined_agent(agent_machine, agents):
    with ExitStack() as stack:

        def start_agent(name, *capabilities):
            hero = SandboxedAgentHarness(name, agent_machine, agents.model, capabilities)
            stack.callback(hero.driver.close)
            return hero

        yield start_agent


@pytest.fixture
def make_machine():
    try:
        require_sandbox({"PATH": AGENT_SEARCH_PATH})
    except QuestError as error:
        skip_or_fail(str(error))
    with ExitStack() as stack:

        def create_harness(home=None, env=None):
            # Not tmp_path, which is too long for a socket address.
            home = home or Path(stack.enter_context(TemporaryDirectory(prefix="q")))
            return SandboxHarness(home, stack, env or {})

        yield create_harness


@pytest.fixture
def machine(make_machine):
    return make_machine()
