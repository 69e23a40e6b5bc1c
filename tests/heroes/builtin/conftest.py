import os
import subprocess

import pytest

from bus.errors import QuestError
from bus.specs import Agent, ModelService, ToolConfig, ToolGrant
from heroes.builtin.bench import Bench
from heroes.builtin.driver import BuiltinDriver
from heroes.drivers.base import DriverConfig, PermissionDecision
from heroes.sandbox import Confinement, require_sandbox
from tests.support.agents import skip_or_fail
from tests.support.model_server import ModelServer, ToolStep

TOOLS_REQUIRING_APPROVAL = ("repo_writer", "git_ops")
VENDOR_ENV_PREFIXES = ("ANTHROPIC_", "GEMINI_", "GOOGLE_", "OPENAI_")
DEFAULT_TOOLS = ("repo_reader", "repo_writer", "test_runner", "web_search", "git_ops")


@pytest.fixture
def model():
    with ModelServer() as server:
        server.retry_after = "0"
        yield server


class BuiltinDriverHarness:
    """The real driver in this process, with a host's directories. `approval_callback` decides for the user."""

    def __init__(self, base_directory, model):
        self.base_directory, self.model = base_directory, model
        self.workspace, self.attempt_directory, self.inputs_directory, self.home = directories = [
            base_directory / name for name in ("my project", "attempt", "inputs", "home")
        ]
        for directory in directories:
            directory.mkdir()
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(self.home),
            "CRYSTL_STAGE_DIR": str(self.attempt_directory),
            "QUEST_INPUTS": str(self.inputs_directory),
        }
        (self.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
        self.service = ModelService("openai-compatible", f"{model.url}/v1")
        self.approval_callback = lambda action: True
        self.approval_requests, self.error_messages, self.token_counts, self.session_id = [], [], [], None
        self._drivers = []

    def create_driver(
        self,
        *,
        tools=DEFAULT_TOOLS,
        approval_required=TOOLS_REQUIRING_APPROVAL,
        capabilities=None,
        history_path=None,
        hidden_directories=(),
        **tool_options,
    ):
        grants = tuple(ToolGrant(tool, tool in approval_required) for tool in tools)
        agent = Agent("builtin", "builtin", (), "scripted", self.service, ToolConfig(grants, **tool_options))
        config = DriverConfig(agent, self.workspace, self.env, self.base_directory / "bin", (), self.session_id)
        confinement = None
        if capabilities is not None:
            scratch_directory = self.base_directory / f"scratch-{len(self._drivers)}"
            scratch_directory.mkdir()
            confinement = Confinement(
                capabilities, self.workspace, (self.attempt_directory,), (), (), scratch_directory
            )
        self._drivers.append(BuiltinDriver(Bench(config, confinement, hidden_directories), self, history_path))
        return self._drivers[-1]

    def run_to_completion(self, *steps, **options):
        """Return the result that the model received for each step."""
        self.model.script = lambda prompt: steps
        self.create_driver(**options).run_turn("Go.")
        return self.model.last_call.results

    def call_tool(self, tool, options=None, /, **arguments):
        (result,) = self.run_to_completion(ToolStep(tool, arguments), **options or {})
        return result

    def write_file(self, name, content):
        path = self.workspace / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def install_program(self, name, script):
        path = self.base_directory / "programs" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        self.env["PATH"] = f"{path.parent}{os.pathsep}{self.env['PATH']}"

    def run_git(self, *args):
        return subprocess.check_output(["git", *args], cwd=self.workspace, env=self.env, text=True).strip()

    def commit_all(self):
        self.run_git("init", "-q", "-b", "main")
        self.run_git("add", "-A")
        self.run_git("commit", "-q", "--allow-empty", "-m", "Work")

    def log_message(self, text):
        pass

    report_activity = log_message

    def report_error(self, text):
        self.error_messages.append(text)

    def record_usage(self, token_count, cost=0.0):
        self.token_counts.append(token_count)

    def save_session(self, session_id):
        self.session_id = session_id

    def request_approval(self, action):
        self.approval_requests.append(action.detail)
        return PermissionDecision(True) if self.approval_callback(action) else PermissionDecision(False, "not today")

    def close(self):
        for driver in self._drivers:
            driver.close()


@pytest.fixture
def builtin(tmp_path, model, monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(VENDOR_ENV_PREFIXES):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    builtin = BuiltinDriverHarness(tmp_path, model)
    yield builtin
    builtin.close()


@pytest.fixture
def usable_sandbox():
    try:
        require_sandbox({"PATH": "/usr/bin:/bin"})
    except QuestError as error:
        skip_or_fail(str(error))
