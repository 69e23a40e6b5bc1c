"""A run's state, and the transitions that it allows. Only reducer.py changes it.

A dict whose values are None is an ordered set, so that a replay iterates in the same order.
"""

from hashlib import blake2b
from typing import Literal

from msgspec import Struct

from bus.events import ApprovalDecided, ApprovalRequested, RunStopping
from bus.failures import Failure, StopCode, WithheldPath
from bus.specs import Agent, Budget, Level, Outcome, RunSpec, Seat
from bus.status import UNFINISHED_STATES, CheckInSource, LevelState, Mail, MemberState, RunState
from bus.verification import Verification

type Phase = Literal["queued", "between_levels", "preparing", "working", "merging", "verifying"]

PHASE_TRANSITIONS: dict[Phase, set[Phase]] = {
    "queued": {"between_levels"},
    "between_levels": {"preparing", "working", "between_levels"},  # the last skips a level
    "preparing": {"working"},
    "working": {"merging", "verifying", "between_levels", "working"},  # the last returns work to a second seat
    "merging": {"verifying", "working"},
    "verifying": {"between_levels", "preparing", "working"},
}
MEMBER_TRANSITIONS: dict[MemberState, set[MemberState]] = {
    "due": {"working", "in"},  # the coordinator checks in for a member that has no retry left
    "working": {"judging", "in", "due"},
    "judging": {"in", "due", "judging"},
    "in": {"due", "judging"},  # a mail turn may change what the gate accepted
}


class Member(Struct, gc=False, array_like=True):
    """One seat's part in one level."""

    state: MemberState = "due"
    attempts: int = 0
    failures: int = 0
    interruptions: int = 0
    retry_reason: Failure | None = None  # why the previous attempt did not count
    outcome: Outcome | None = None
    by: CheckInSource | None = None
    reason: str | None = None
    result: str | None = None
    digests: dict[str, str] | None = None  # of the artifacts that passed the gate
    started_at: float | None = None
    checked_in_at: float | None = None
    tokens: int = 0
    cost: float = 0.0


class LevelProgress(Struct):
    level: Level
    state: LevelState = "ahead"
    members: dict[str, Member] = {}
    blocked_seats: dict[str, None] = {}
    mail_seats: dict[str, None] = {}  # not members, but they had a mail turn and may have edited their worktree
    conflicted_seats: dict[str, None] = {}
    returned_seats: dict[str, None] = {}  # they were told of paths that cannot be committed
    start_commit: str | None = None
    reopen_count: int = 0
    verify_output: str | None = None
    answer: str | None = None  # from `quest resume --answer`
    tokens: int = 0
    cost: float = 0.0

    @property
    def has_gate(self) -> bool:
        return self.level.accept is not None or bool(self.level.writes)

    @property
    def has_exclusive_gate(self) -> bool:
        """A command that shares the machine's ports runs alone, or it could reach another seat's server."""
        gate = self.level.accept
        return bool(gate and gate.command and gate.command.shares_network)


class TurnState(Struct, gc=False):
    number: int
    level: int
    attempt: int  # 0 in a mail turn
    inbox_start: int = 0  # the seat's `delivered_count` when the turn started
    deadline: float = 0.0  # set once the turns before it have ended
    remaining_seconds: float | None = None  # replaces the deadline while the turn waits for an approval
    outcome: Outcome | None = None

    @property
    def awaits_check_in(self) -> bool:
        return self.attempt > 0 and self.outcome is None


class HostState(Struct):
    generation: int
    pid: int
    token: str | None = None  # set once a remote host has connected
    stop_reason: Failure | None = None
    tokens: int = 0
    cost: float = 0.0


class SeatState(Struct):
    seat: Seat
    host: HostState | None = None
    last_generation: int = 0
    machine: str | None = None
    exit_reason: str | None = None  # how the last host died, until another starts
    session: str | None = None
    turns: list[TurnState] = []  # the first is running, and a second waits for it
    turn_count: int = 0
    inbox: list[int] = []  # indexes into the run's mail
    delivered_count: int = 0
    direct_mail_end: int = 0  # the inbox's length after the last message addressed to this seat alone
    deliveries: dict[str, tuple[int, int]] = {}  # the inbox range that each request key received
    wake_count: int = 0
    tokens: int = 0
    cost: float = 0.0

    @property
    def has_active_host(self) -> bool:
        return self.host is not None and self.host.stop_reason is None


class ApprovalState(Struct):
    request: ApprovalRequested
    requested_at: float
    expires_at: float
    decision: ApprovalDecided | None = None

    def covers_request(self, other: ApprovalRequested) -> bool:
        request, decision = self.request, self.decision
        if not (decision and decision.allowed) or (request.tool, request.scope) != (other.tool, other.scope):
            return False
        has_prefix = bool(decision.prefix) and other.words[: len(decision.prefix)] == decision.prefix
        return has_prefix or (decision.always and request.detail == other.detail)


class AccountLimit(Struct):
    """The waits for an account since a hero last checked in on it."""

    reason: str = ""
    resumes_at: float | None = None  # None once the latest wait is over
    wait_count: int = 0
    wait_seconds: float = 0.0  # including all of the latest wait


class Run(Struct):
    id: str
    spec: RunSpec
    created: float
    name: str
    description: str
    fixed: bool
    open_room: bool
    budget: Budget
    levels: list[LevelProgress]
    seats: dict[str, SeatState]
    state: RunState = "running"
    reason: str | None = None
    reason_code: StopCode | None = None
    stopping: RunStopping | None = None
    phase: Phase = "queued"
    tip: str | None = None  # of the run's branch at the last merge, or the last snapshot of a shared checkout
    base: str | None = None  # the commit that the work started from, once the first level is prepared
    has_checks: bool = False  # some level has `tests` or `verify`
    has_tests: bool = False
    has_baseline: bool = False
    verifications: dict[str, Verification] = {}  # the latest of each command, oldest first
    reproductions: list[Verification] = []
    resume_count: int = 0
    epoch: int = 0  # counts phase changes, so that a job's late result is recognized as stale
    finished_count: int = 0  # levels that were cleared, skipped or failed
    finished_levels: dict[str, LevelProgress] = {}  # the same levels, by id
    awaited_seats: dict[str, None] = {}  # these three index the current level's members: not "in",
    due_seats: dict[str, None] = {}  # "due",
    gated_seats: dict[str, None] = {}  # and "judging"
    seats_to_wake: dict[str, None] = {}  # they have undelivered direct mail
    open_turn_count: int = 0
    host_count: int = 0
    mail: list[Mail] = []
    claims: dict[str, str] = {}  # the holder, by path
    approvals: dict[str, ApprovalState] = {}  # by request key
    pending_approvals: dict[str, ApprovalState] = {}  # by id
    standing_approvals: list[ApprovalState] = []  # those that also cover later requests
    is_user_away: bool = False  # a request has expired, and the user has not acted since
    limits: dict[str, AccountLimit] = {}  # by account
    request_keys: set[str] = set()
    withheld: dict[str, tuple[WithheldPath, ...]] = {}  # by worktree: see `get_worktree_owner`
    has_abandoned_work: bool = False
    notices: list[str] = []
    tokens: int = 0
    cost: float = 0.0
    elapsed_seconds: float = 0.0  # before `clock_started_at`
    clock_started_at: float | None = None  # None while the run's clock is stopped

    @property
    def is_active(self) -> bool:
        return self.state == "running" and self.stopping is None

    @property
    def is_finished(self) -> bool:
        return self.state not in UNFINISHED_STATES

    @property
    def is_past_last_level(self) -> bool:
        return self.finished_count == len(self.levels)

    @property
    def level_number(self) -> int:
        """The current level, counted from 1. It stays at the last one once that has finished."""
        return self.finished_count + 1 if self.finished_count < len(self.levels) else self.finished_count

    @property
    def current(self) -> LevelProgress:
        return self.levels[self.finished_count if self.finished_count < len(self.levels) else -1]

    @property
    def must_run_tests(self) -> bool:
        """A `tests: fail` is waived if no member found anything to reproduce."""
        tests, members = self.current.level.tests, self.current.members.values()
        is_waived = tests == "fail" and all(member.outcome == "nothing" for member in members)
        return bool(tests and self.spec.checks and self.spec.checks.test_command) and not is_waived

    @property
    def needs_baseline(self) -> bool:
        return (
            self.has_tests
            and not self.has_baseline
            and bool(self.base and self.spec.checks and self.spec.checks.test_command)
        )

    @property
    def needs_preparing(self) -> bool:
        """A shared checkout is prepared by taking a snapshot, if something will be compared with it."""
        if self.spec.checks is None or self.spec.isolation:
            return self.spec.isolation is not None
        return (
            (self.has_checks and self.base is None)
            or self.current.level.read_only
            or self.current.level.tests == "fail"
        )

    @property
    def needs_merging(self) -> bool:
        """A shared checkout gets a snapshot in place of a merge, to show edits that are forbidden or not tested."""
        if self.spec.checks is None or self.spec.isolation:
            return self.spec.isolation is not None
        return self.current.level.read_only or bool(self.verifications and not self.current.level.has_checks)

    def get_elapsed_seconds(self, now: float) -> float:
        return self.elapsed_seconds + (0.0 if self.clock_started_at is None else max(0.0, now - self.clock_started_at))

    def find_active_limit(self, agent: Agent) -> AccountLimit | None:
        limit = self.limits.get(agent.account) if self.limits else None
        return limit if limit and limit.resumes_at is not None else None

    def can_queue_turn(self, seat_name: str) -> bool:
        """An idle host that is being replaced must exit first, or its exit would fail the turn."""
        seat = self.seats[seat_name]
        if seat.host and seat.host.stop_reason and not seat.turns:
            return False
        return not (self.limits and self.find_active_limit(seat.seat.hero.agent))

    def find_host(self, seat_name: str, generation: int) -> HostState | None:
        """Return that host, unless it has exited or been replaced."""
        seat = self.seats.get(seat_name)
        return seat.host if seat and seat.host and seat.host.generation == generation else None

    def get_worktree_owner(self, seat_name: str) -> str:
        """Return "" if all the seats share one."""
        return seat_name if self.spec.isolation and self.spec.isolation.per_seat else ""

    def resolve_roster(self, level: Level) -> list[str]:
        return [name for name, seat in self.seats.items() if seat.seat.is_on_roster(level.roster)]

    def get_attempt_subdirectory(self, level: Level, seat_name: str, attempt: int) -> str:
        """Return the path under the run's artifacts. Its UUID is derived, so the log need not store it."""
        x = blake2b(f"{self.id}/{level.id}/{seat_name}/{attempt}".encode(), digest_size=15).hexdigest()
        return f"{level.id}/{x[:8]}-{x[8:12]}-8{x[12:15]}-a{x[15:18]}-{x[18:]}"


def create_run(run_id: str, spec: RunSpec, now: float) -> Run:
    return Run(
        id=run_id,
        spec=spec,
        created=now,
        name=spec.questline.name,
        description=spec.questline.description,
        fixed=spec.questline.fixed,
        open_room=spec.open_room,
        budget=spec.budget,
        levels=[LevelProgress(level) for level in spec.questline.levels],
        has_checks=any(level.has_checks for level in spec.questline.levels),
        has_tests=any(level.tests for level in spec.questline.levels),
        seats={seat.name: SeatState(seat) for seat in spec.seats},
    )
