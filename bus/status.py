"""A run as the front ends show it. `--json` prints these types, so their encoded names are a public format."""

from typing import Literal

from msgspec import Struct, field

from bus.failures import StopCode
from bus.specs import Outcome, RunKind
from bus.verification import Verification

type RunState = Literal["running", "parked", "cleared", "failed", "aborted"]
type RunResult = Literal["succeeded", "incomplete", "failed", "aborted"]
type LevelState = Literal["ahead", "current", "cleared", "skipped", "failed"]
type HeroState = Literal["working", "asking", "limited", "waiting", "idle", "dead", "stopped"]
type MemberState = Literal["ahead", "due", "working", "judging", "in"]
type CheckInSource = Literal["hero", "coordinator"]

UNFINISHED_STATES: tuple[RunState, ...] = ("running", "parked")
CHECKOUT_UNUSED, CHECKOUT_AWAITED, CHECKOUT_HELD = range(3)


def get_run_label(state: str, result: RunResult | None) -> str:
    """Return the one word that the front ends show for a run, in which `cleared` always means that it succeeded."""
    return "incomplete" if result == "incomplete" else state


class RunSummary(Struct):
    """What a listing shows of a run. It is read without a replay."""

    run: str
    kind: RunKind
    source: str
    name: str
    state: RunState
    reason: str | None
    created: float
    updated: float
    tokens: int
    cost: float
    checkout: int  # one of the CHECKOUT_ constants
    result: RunResult | None

    @property
    def label(self) -> str:
        return get_run_label(self.state, self.result)


class Activity(Struct, frozen=True):
    """What an agent is doing now. It is not stored."""

    text: str
    is_error: bool = False


class Mail(Struct, frozen=True):
    number: int
    time: float
    sender: str
    to: str
    text: str


class MailStatus(Mail, frozen=True):
    state: Literal["queued", "delivered"]
    queued_for: list[str]


class ApprovalStatus(Struct):
    id: str
    run: str
    hero: str
    level: int
    tool: str
    detail: str
    requested_at: float
    expires_at: float


class HeroStatus(Struct):
    name: str
    state: HeroState
    pid: int | None
    agent: str
    activity: str | None = field(name="doing")
    error_message: str | None = field(name="trouble")
    tokens: int
    cost: float
    queued_mail: int
    workspace: str
    machine: str | None = None  # the hostname of a remote host
    resumes_at: float | None = None  # while it is limited


class MemberStatus(Struct, gc=False):
    hero: str
    outcome: Outcome | None = None
    reason: str | None = None
    by: CheckInSource | None = None
    attempts: int = 0
    directory: str | None = field(default=None, name="dir")
    state: MemberState = "ahead"
    retry_reason: str | None = field(default=None, name="setback")  # why the previous attempt did not count
    result: str | None = None
    started_at: float | None = field(default=None, name="began")
    checked_in_at: float | None = field(default=None, name="arrived")
    tokens: int = 0
    cost: float = 0.0


class LevelStatus(Struct):
    id: str
    title: str
    brief: str
    state: LevelState
    members: list[MemberStatus]
    writes: tuple[str, ...] = ()
    tokens: int = 0
    cost: float = 0.0
    verify: str | None = None
    tests: str | None = None
    read_only: bool = False


class Status(Struct, kw_only=True):
    run: str | None  # None for the plan, which has no run yet
    kind: RunKind
    name: str
    state: RunState | Literal["planning", "ready"]
    result: RunResult | None = None  # None until the run has ended
    reason: str | None = None
    reason_code: StopCode | None = None
    verification: Verification = Verification("not_run")
    level: int = 0
    phase: str | None = None  # the work that the coordinator itself is doing
    goal: str = ""
    tokens: int = 0
    token_budget: int | None = None
    cost: float = 0.0
    cost_budget: float | None = None
    seconds: float = 0.0
    branch: str | None = None
    directory: str | None = field(default=None, name="dir")
    deliverable: str | None = None  # its path, once the run has cleared
    blocked_count: int = field(default=0, name="blocked")  # blocked check-ins, over all levels
    heroes: list[HeroStatus] = []
    levels: list[LevelStatus] = []
    approvals: list[ApprovalStatus] = []
    notices: list[str] = []


class StatusWindow(Struct):
    """A status with only the levels around the current one, so that its cost does not grow with the run."""

    status: Status  # only the current level lists its members
    levels_before: int = 0  # how many levels were left out on each side
    levels_after: int = 0

    @property
    def level_count(self) -> int:
        return self.levels_before + len(self.status.levels) + self.levels_after

    @property
    def current_level(self) -> LevelStatus:
        return self.status.levels[self.status.level - 1 - self.levels_before]
