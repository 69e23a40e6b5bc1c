"""The requests about runs, and every reply.

There is no other traffic: a client that waits for something sends a long-poll request. After a crash, a
client sends its request again to the next coordinator. So every request is idempotent, either by nature or
through a `key` that the sender generates.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

from msgspec import Struct, field

from bus.failures import Failure
from bus.specs import Capability, GateSpec, Outcome, Questline, RunSpec, Seat
from bus.status import Activity, Mail, RunState, StatusWindow

type Environment = dict[bytes, bytes]  # bytes, since a variable need not be valid text


class Reply(Struct, tag=True, omit_defaults=True):
    pass


class Refusal(Reply):
    message: str
    code: str  # a key of `errors.ERROR_TYPES`


class Mailbox(Reply):
    mail: list[Mail]
    queued_count: int = 0


class InputFile(Struct):
    name: str
    source: str | None  # None if its level wrote nothing
    digest: str | None = None  # of the content that passed the gate


class Assignment(Struct, omit_defaults=True):
    """One attempt at one level."""

    attempt: int
    directory: str
    title: str
    brief: str
    inputs: list[InputFile] = []
    writes: tuple[str, ...] = ()
    accept: GateSpec | None = None
    verify: str | None = None
    recap: str = ""  # the party's check-ins on the previous level
    retry_context: list[str] = []  # why this is not the first attempt
    description: str = ""  # of a questline that was adopted after the `SeatConfig` was sent
    tests: str | None = None
    read_only: bool = False


class TurnRequest(Reply):
    """A turn for a host to run. One without an assignment only delivers mail."""

    turn: int
    level: int
    level_count: int
    assignment: Assignment | None = None
    mailbox: Mailbox | None = None
    capabilities: tuple[Capability, ...] | None = None
    is_stage: bool = False
    new_conversation: bool = False
    approval_only: bool = False
    worktree_revision: str = ""  # for a remote host: it changes whenever the seat's worktree does


class Acknowledgement(Reply):
    text: str = ""
    checked_in_turn: int = 0  # set if the request counted as that turn's check-in
    next_turn: TurnRequest | None = None  # only for an eager check-in


class ChangeNotification(Reply):
    revision: int
    activity: dict[str, Activity]
    error_message: str | None = None  # why the coordinator cannot commit


class StatusReply(Reply):
    window: StatusWindow


class FileChunk(Reply):
    data: bytes


class DeletionResult(Reply):
    retained_runs: dict[str, str]  # the reason, by run id


class AffectedRun(Struct):
    run: str
    state: RunState  # "aborted" if it was still queued; any other run keeps its grants


class ConsentChange(Reply):
    affected_runs: list[AffectedRun]


class ApprovalDecision(Reply):
    allowed: bool
    reason: str


class SeatConfig(Reply):
    """What stays constant for the lifetime of a host."""

    seat: Seat
    party: list[str]
    goal: str
    description: str
    workspace: str
    sealed: bool
    session: str | None
    test_command: str | None
    base_commit: str | None
    variables: Environment  # to add to the host's environment


class Request[R: Reply](Struct, tag=True, omit_defaults=True):
    is_long_poll: ClassVar[bool] = False  # no reply timeout applies


type ReplySender = Callable[[Reply], None]  # never blocks: a reply that nobody reads is dropped
type PendingRequest = tuple[ReplySender, Request[Any]]


class HostId(Struct, frozen=True, array_like=True):
    """One host process. `generation` counts the hosts that the seat has had. It is stored with cluster keys."""

    run: str
    seat: str
    generation: int = field(name="life")


# From the user.


class StartRun(Request[Acknowledgement]):
    run: str  # chosen by the sender, so that a repeat starts nothing
    spec: RunSpec
    env: Environment
    replace: bool = False  # archive the quest in progress
    from_plan: bool = False  # the plan becomes this run
    plan: Questline | None = None  # the draft that a planning run starts from


class PauseRun(Request[Acknowledgement]):
    run: str


class ResumeRun(Request[Acknowledgement]):
    run: str
    env: Environment
    tokens: int | None = None
    wall_clock: int | None = None
    answer: str | None = None
    cost: float | None = None  # 0 removes the cap


class DecideApproval(Request[Acknowledgement]):
    run: str
    approval: str
    allowed: bool
    by: str
    reason: str = ""
    always: bool = False  # also allow the same action for the rest of the run
    prefix: tuple[str, ...] = ()  # and the commands that start with these words


class WaitForChange(Request[ChangeNotification]):
    """Answered when the coordinator's revision differs from `revision`, or after a timeout."""

    run: str | None = None
    revision: int = -1
    env: Environment | None = None  # used only if a crash has lost the run's own


# From a hero, or from the user if `host` is None. A `run` of None means the plan.


class GetStatus(Request[StatusReply]):
    run: str | None
    host: HostId | None
    level_radius: int  # how many levels to include on each side of the current one


class GetStatusJson(Request[Acknowledgement]):
    """The reply's text is the whole `Status`, already encoded, since it can be large."""

    run: str | None
    host: HostId | None = None


class AbortRun(Request[Acknowledgement]):
    run: str
    host: HostId | None = None


class SendMessage(Request[Acknowledgement]):
    run: str
    key: str
    to: str
    text: str
    host: HostId | None = None


class EditLevels(Request[Acknowledgement]):
    run: str | None
    key: str
    action: Literal["add", "edit", "remove", "ready"]
    level: int = 0
    changes: dict[str, Any] = {}  # fields of a Level
    host: HostId | None = None


# From a host.


class RegisterHost(Request[Acknowledgement]):
    """Never answered while the host holds its seat. It gives each new coordinator what the log does not store."""

    is_long_poll = True
    host: HostId
    env: Environment
    turn: int = 0  # the host updates this in place, so a resent request carries the current turn


class GetSeatConfig(Request[SeatConfig]):
    is_long_poll = True
    host: HostId


class GetNextTurn(Request[TurnRequest]):
    """Report that `ended_turn` is over (0 before the first turn), and wait for the next."""

    is_long_poll = True
    host: HostId
    ended_turn: int
    failure: Failure | None = None


class CheckIn(Request[Acknowledgement]):
    host: HostId
    turn: int
    outcome: Outcome
    reason: str | None = None
    result: str | None = None
    eager: bool = False  # the turn is likely to end at once, so the reply may carry the next one


class ReportActivity(Request[Acknowledgement]):
    host: HostId
    turn: int
    activity: Activity


class ReportUsage(Request[Acknowledgement]):
    """Totals since the host started, so that a repeat adds nothing."""

    host: HostId
    tokens: int
    cost: float
    is_price_known: bool = True


class SaveSession(Request[Acknowledgement]):
    host: HostId
    session: str


class RequestApproval(Request[ApprovalDecision]):
    is_long_poll = True
    host: HostId
    key: str
    tool: str
    detail: str
    scope: str = ""
    reason: str = ""
    words: tuple[str, ...] = ()


class FetchMail(Request[Mailbox]):
    host: HostId
    key: str
    history: bool = False


class ClaimPaths(Request[Acknowledgement]):
    host: HostId
    paths: list[str]
    release: bool = False


class AdoptQuestline(Request[Acknowledgement]):
    """Append a template's levels to a run that was started without a questline."""

    host: HostId
    turn: int
    key: str
    template: str


class PushBranch(Request[Acknowledgement]):
    is_long_poll = True
    host: HostId
    turn: int
    paths: list[str] = []  # relative to the workspace
    message: str | None = None
