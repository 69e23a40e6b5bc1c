import os
import subprocess
import threading
from dataclasses import dataclass, field, replace

import pytest

from bus.specs import Agent
from heroes.auto_approval import is_auto_approved
from heroes.drivers.acp.driver import AcpDriver
from heroes.drivers.base import DriverConfig, PermissionDecision
from heroes.drivers.claude import ClaudeDriver
from heroes.drivers.codex import CodexDriver

DRIVER_CLASSES = {"claude": ClaudeDriver, "codex": CodexDriver, "acp": AcpDriver}

# Like the real FIFO client, it must create a FIFO in a directory outside the workspace.
VERB_SCRIPT = """#!/bin/sh
set -e
fifo=$(mktemp -u '{fifo_directory}/XXXXXX')
mkfifo "$fifo"
echo "$QUEST_SEAT $*" >"$fifo" &
cat "$fifo" >>'{fifo_directory}/calls.log'
echo checked in
"""


@dataclass
class RecordingListener:
    """Applies the default approval policy, and records every callback."""

    config: DriverConfig
    decide_approval: object = lambda action: PermissionDecision(False, "Not today.")
    transcript: str = ""
    tokens: int = 0
    cost: float = 0.0
    session_id: str | None = None
    activities: list = field(default_factory=list)
    error_messages: list = field(default_factory=list)
    approval_requests: list = field(default_factory=list)
    drivers: list = field(default_factory=list)
    error_reported: threading.Event = field(default_factory=threading.Event)

    def create_driver(self):
        config = replace(self.config, session_id=self.session_id)
        self.drivers.append(DRIVER_CLASSES[config.agent.driver](config, self))
        return self.drivers[-1]

    def log_message(self, text):
        self.transcript += text

    def report_activity(self, text):
        self.activities.append(text)

    def report_error(self, text):
        self.error_messages.append(text)
        self.error_reported.set()

    def record_usage(self, tokens, cost=0.0):
        self.tokens += tokens
        self.cost += cost or 0.0

    def build_restatement(self):
        return "Restated"

    def save_session(self, session_id):
        self.session_id = session_id

    def authorize_action(self, action):
        if is_auto_approved(action, self.config):
            return PermissionDecision(True)
        return self.request_approval(action)

    def request_approval(self, action):
        self.approval_requests.append(action)
        return self.decide_approval(action)


@pytest.fixture
def create_listener(tmp_path):
    """Returns a factory for the listener of an agent, which creates its drivers."""
    workspace, toolkit_directory, fifo_directory, attempt_directory = (
        tmp_path / name for name in ("my café", "toolkit", "fifos", "an attempt")
    )
    for directory in (workspace, toolkit_directory, fifo_directory, attempt_directory):
        directory.mkdir()
    subprocess.run(["git", "init", "-q", workspace], check=True)
    (toolkit_directory / "quest_level").write_text(VERB_SCRIPT.format(fifo_directory=fifo_directory))
    (toolkit_directory / "quest_level").chmod(0o755)
    listeners = []

    def create_recording_listener(name, command, env=None, model=None):
        env = env or {"PATH": os.defpath}
        env = {**env, "PATH": f"{toolkit_directory}:{env['PATH']}", "QUEST_SEAT": str(tmp_path)}
        agent = Agent(name, name if name in DRIVER_CLASSES else "acp", tuple(command), model)
        listeners.append(
            RecordingListener(
                DriverConfig(agent, workspace, env, toolkit_directory, (fifo_directory, attempt_directory))
            )
        )
        return listeners[-1]

    yield create_recording_listener
    for listener in listeners:
        for driver in listener.drivers:
            driver.close()
        print(listener.transcript)
