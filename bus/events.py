"""Everything that can happen in a run, as the log stores it and `quest events` prints it.

This is a storage format: add events, and fields with defaults, and never change a tag or an encoded name.
`level` counts from 1, and `hero` is a seat's name. A stored message has a code beside it for programs.
"""

from typing import Literal

from msgspec import Struct, field

from bus.failures import FailureKind, StopCode, WithheldPath
from bus.specs import Budget, Level, Outcome, Questline, RunSpec
from bus.status import CheckInSource
from bus.verification import Verification

type StopState = Literal["parked", "cleared", "failed", "aborted"]


class Event(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    pass


class SeatEvent(Event, frozen=True):
    hero: str


# The run.


class RunCreated(Event, frozen=True, tag="run_created"):
    spec: RunSpec


class RunAdmitted(Event, frozen=True, tag="run_admitted"):
    """The run's workspace is free, so it may start."""


class RunStopping(Event, frozen=True, tag="run_stopping"):
    state: StopState
    reason: str | None = None
    code: StopCode = "unknown"


class RunStopped(Event, frozen=True, tag="run_stopped"):
    """The run's last process has exited."""

    state: StopState
    reason: str | None = None
    code: StopCode = "unknown"


class RunResumed(Event, frozen=True, tag="run_resumed"):
    budget: Budget
    answer: str | None = None


class ClockShifted(Event, frozen=True, tag="clock_shifted"):
    """The clock was set, or the machine was suspended. Every deadline moves by `seconds`."""

    seconds: float


class NoticeAdded(Event, frozen=True, tag="noticed"):
    text: str


class LevelsRevised(Event, frozen=True, tag="levels_revised"):
    action: Literal["add", "edit", "remove"]
    level: int
    definition: Level | None
    by: str
    key: str


class QuestlineAdopted(Event, frozen=True, tag="questline_adopted"):
    questline: Questline
    key: str


# Levels.


class LevelSkipped(Event, frozen=True, tag="level_skipped"):
    level: int


class LevelOpened(Event, frozen=True, tag="level_opened"):
    level: int


class WorkspacesPrepared(Event, frozen=True, tag="workspaces_prepared"):
    level: int
    snapshot: str | None = None  # of a shared checkout


class BaselineTaken(Event, frozen=True, tag="baseline_taken"):
    """The tests have run on the base commit. The result of each is in the run's evidence."""


class LevelClosing(Event, frozen=True, tag="level_closing"):
    """Every member has checked in and every turn has ended, so the work can be merged and verified."""

    level: int


class ClosingPostponed(Event, frozen=True, tag="closing_postponed"):
    """Mail arrived while the last level was closing. What its recipient does must be verified too."""

    level: int


class WorkMerged(Event, frozen=True, tag="work_merged"):
    level: int
    commit: str | None = None  # the new tip of the run's branch, or a snapshot of a shared checkout


class MergeConflicted(SeatEvent, frozen=True, tag="merge_conflicted"):
    level: int
    files: tuple[str, ...]


class MergeAbandoned(SeatEvent, frozen=True, tag="merge_abandoned"):
    """A seat that is not on the roster left a conflict unresolved, so the edits of its mail turns are set aside."""

    level: int


class WorkWithheld(SeatEvent, frozen=True, tag="work_withheld"):
    """`paths` is all that the seat's worktree now holds and no merge may include. It may have become empty."""

    level: int
    paths: tuple[WithheldPath, ...]
    returned: bool  # the hero gets a turn to deal with them, before the rest of its work is merged


class VerifyFailed(Event, frozen=True, tag="verify_failed"):
    level: int
    output: str
    reopened: bool
    verification: Verification | None = None


class VerificationRecorded(Event, frozen=True, tag="verification_recorded"):
    """The level's `tests` or `verify` did not fail, so it can clear."""

    level: int
    verification: Verification
    reproduction: bool = False  # a `tests: fail` level has shown the bug


class LevelCleared(Event, frozen=True, tag="level_cleared"):
    level: int


class LevelFailed(Event, frozen=True, tag="level_failed"):
    level: int
    reason: str


# Attempts and turns.


class AttemptStarted(SeatEvent, frozen=True, tag="attempt_started"):
    level: int
    attempt: int


class CheckedIn(SeatEvent, frozen=True, tag="checked_in"):
    level: int
    outcome: Outcome
    by: CheckInSource
    reason: str | None = None
    result: str | None = None


class GatePassed(SeatEvent, frozen=True, tag="gate_passed"):
    level: int
    digests: dict[str, str]


class AttemptFailed(SeatEvent, frozen=True, tag="attempt_failed"):
    level: int
    reason: str
    kind: FailureKind = "unknown"
    retry_at: float | None = None


class AttemptInterrupted(SeatEvent, frozen=True, tag="attempt_interrupted"):
    """A crash ended the attempt. That is not the hero's fault, and uses no retry."""

    level: int


class AttemptPostponed(SeatEvent, frozen=True, tag="attempt_postponed"):
    """The agent's provider or login ended the attempt. That uses no retry."""

    level: int
    reason: str
    kind: FailureKind


class MemberRetried(SeatEvent, frozen=True, tag="member_recalled"):
    """The user resumed the run, which gives a blocked member another attempt."""

    level: int


class TurnEnded(SeatEvent, frozen=True, tag="turn_ended"):
    interrupted: bool = field(default=False, name="cut_short")


# Hosts and their agents.


class HostStarted(SeatEvent, frozen=True, tag="host_started"):
    generation: int = field(name="life")
    pid: int


class HostConnected(SeatEvent, frozen=True, tag="host_arrived"):
    """A remote host has sent its first heartbeat."""

    machine: str
    pid: int
    token: str


class HostStopRequested(SeatEvent, frozen=True, tag="host_dismissed"):
    """The host's turn has passed its deadline."""

    reason: str


class HostExited(SeatEvent, frozen=True, tag="host_gone"):
    reason: str | None = None  # None if it was told to stop


class SessionSaved(SeatEvent, frozen=True, tag="session_kept"):
    session: str


class LimitReached(SeatEvent, frozen=True, tag="limit_reached"):
    """No seat on `account` starts a turn before `resumes_at`."""

    account: str
    reason: str
    resumes_at: float


class LimitLifted(Event, frozen=True, tag="limit_lifted"):
    account: str


class AgentReplaced(SeatEvent, frozen=True, tag="agent_replaced"):
    """One of the hero's fallback agents takes the seat, with a new host. The old agent becomes the last fallback."""

    agent: str


class TokensSpent(SeatEvent, frozen=True, tag="tokens_spent"):
    tokens: int
    cost: float


# Chat.


class MessageSent(Event, frozen=True, tag="message_sent"):
    sender: str
    to: str
    text: str
    key: str
    reply: bool = False  # sent in a mail turn
    wakes: bool = True  # otherwise it waits for the recipient's next turn


class HeroWoken(SeatEvent, frozen=True, tag="hero_woken"):
    """The seat is given a turn to read its mail."""


class MailPostponed(SeatEvent, frozen=True, tag="mail_postponed"):
    """The agent's provider or login ended a mail turn, so the seat is woken again."""


class WakeLimitReached(SeatEvent, frozen=True, tag="wake_limit_reached"):
    pass


class MailDelivered(SeatEvent, frozen=True, tag="mail_delivered"):
    count: int
    key: str  # identifies the turn or the request that received it


class PathsClaimed(SeatEvent, frozen=True, tag="paths_claimed"):
    paths: tuple[str, ...]


class PathsReleased(SeatEvent, frozen=True, tag="paths_released"):
    paths: tuple[str, ...]


# Approvals.


class ApprovalRequested(SeatEvent, frozen=True, tag="approval_requested"):
    id: str
    level: int
    tool: str
    detail: str
    key: str
    scope: str = ""  # where it would run; an approval covers only the same `tool`, `detail` and `scope`
    reason: str = ""  # the agent's
    words: tuple[str, ...] = ()  # of a command that has no operator and no expansion

    @property
    def full_detail(self) -> str:
        notes = "\n".join(filter(None, (self.scope, self.reason and f"Reason: {self.reason}")))
        return f"{self.detail.rstrip()}\n\n{notes}" if notes else self.detail


class ApprovalDecided(SeatEvent, frozen=True, tag="approval_decided"):
    id: str
    allowed: bool
    by: str
    reason: str
    always: bool = False
    prefix: tuple[str, ...] = ()  # commands that start with these words are allowed for the rest of the run
    expired: bool = False


EVENT_TYPES = tuple(cls for cls in (*Event.__subclasses__(), *SeatEvent.__subclasses__()) if cls is not SeatEvent)
