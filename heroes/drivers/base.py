"""The interface between a host and the agent that it runs.

A host creates one driver for each conversation and calls `run_turn` once per prompt, always from the same thread.
A turn has no timeout and cannot be interrupted here: the coordinator enforces deadlines, by terminating the
host's whole process tree.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol
lazy import difflib

from bus.failures import FailureKind
from bus.specs import Agent

DIRECTORY_VARIABLES = ("CRYSTL_STAGE_DIR", "QUEST_INPUTS")  # in `DriverConfig.env`: the attempt and inputs directories


class TurnError(Exception):
    """A turn failed. The user sees the message, and the event log also stores `kind` and `retry_at`."""

    def __init__(self, message: str, kind: FailureKind = "agent_error", retry_at: float | None = None) -> None:
        super().__init__(message)
        self.kind, self.retry_at = kind, retry_at


@dataclass(frozen=True)
class AgentAction:
    """A tool call that may need approval."""

    kind: Literal["shell", "edit", "read", "web", "other"]
    tool: str  # the agent's own name for the tool
    detail: str  # the exact command, diff or arguments; an approval covers only this
    paths: tuple[str, ...] = ()  # the files of an edit or a read
    directory: str | None = None  # in which a command runs; None for the workspace
    leaves_sandbox: bool = False
    reason: str = ""  # why the model or the agent asks; shown, but no part of what an approval covers
    needs_user: bool = False  # the user's own rule, or the agent's safety check, forced the request


@dataclass(frozen=True)
class PermissionDecision:
    allowed: bool
    reason: str = ""


class DriverListener(Protocol):
    """A driver's callbacks to its host. Any thread may call them."""

    def log_message(self, text: str) -> None:
        """Append an entry to the seat's transcript."""

    def report_activity(self, text: str) -> None:
        """Set the one-line description of what the agent is doing. This clears a reported error."""

    def report_error(self, text: str) -> None:
        """Report immediately what is blocking the agent, such as an expired login or a rate limit."""

    def record_usage(self, tokens: int, cost: float | None = 0.0) -> None:
        """Add usage since the last call. `tokens` is all input, cached or not, plus output.

        `cost` is in USD, and None if the model has no known price.
        """

    def save_session(self, session_id: str, /) -> None:
        """Store the id with which a later process resumes this conversation, as `DriverConfig.session_id`."""

    def build_restatement(self) -> str:
        """Return the introduction and the current assignment, for a conversation that was just compacted."""

    def authorize_action(self, action: AgentAction) -> PermissionDecision:
        """Decide on `action` by the host's policy, which may call `request_approval`."""

    def request_approval(self, action: AgentAction) -> PermissionDecision:
        """Ask the user to approve `action`, and block until there is a decision."""


@dataclass(frozen=True)
class DriverConfig:
    agent: Agent
    workspace: Path
    env: Mapping[str, str]  # the agent's whole environment; PATH starts with `toolkit_directory`
    toolkit_directory: Path  # holds the verb scripts
    writable_directories: tuple[Path, ...]  # outside the workspace: the verbs' FIFOs and the attempt directories
    session_id: str | None = None
    is_sandboxed: bool = False  # `agent.command` includes a sandbox and its rules, which the driver must not override
    has_command_sandbox: bool = False  # this machine can run Claude Code's own sandbox


class AgentDriver(Protocol):
    can_read_schemas: bool  # whether the agent can read a gate's schemas in `.crystl`; if not, its prompt has them

    def run_turn(self, prompt: str) -> None:
        """Block until the agent ends its turn, or raise TurnError. A dead agent restarts in the same conversation."""

    def close(self) -> None:
        """Terminate the agent's process."""


def format_unified_diff(path: str, old: str, new: str) -> str:
    """Return the `detail` of an edit."""
    lines = difflib.unified_diff(old.splitlines(keepends=True), new.splitlines(keepends=True), path, path)
    terminated = (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    return "".join(terminated) or f"--- {path}\n+++ {path}\n"
