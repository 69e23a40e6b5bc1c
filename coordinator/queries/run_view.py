"""Read-only views of a run and of its levels."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from bus.events import ApprovalDecided, ApprovalRequested, Event
from bus.specs import Budget, Questline
from bus.status import (
    Activity,
    ApprovalStatus,
    HeroStatus,
    MailStatus,
    MemberStatus,
    RunResult,
    RunState,
    Status,
    StatusWindow,
    get_run_label,
)
from bus.system.liveness import is_fifo_held
from bus.system.project import Project
from bus.verification import Verification
from coordinator.core.state import Run
from coordinator.queries import status_projection as projection
from coordinator.store.reader import Replay, StoreReader

type EventStream = Iterator[tuple[float, Event]]


class _Forwarded[T]:
    """A read-only attribute that returns the run's attribute of the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, view: RunView, owner: type) -> T:
        value: T = getattr(view._run, self._name)
        return value


class RunView:
    """A run as of its event number `seq`. `ProjectReader.read_new_events` advances it."""

    __slots__ = ("_project", "_replay", "_run", "branch", "created", "id", "paths", "spec")

    name = _Forwarded[str]()
    state = _Forwarded[RunState]()
    reason = _Forwarded[str | None]()
    budget = _Forwarded[Budget]()
    tokens = _Forwarded[int]()
    cost = _Forwarded[float]()
    is_active = _Forwarded[bool]()
    is_finished = _Forwarded[bool]()
    level_number = _Forwarded[int]()
    finished_count = _Forwarded[int]()
    host_count = _Forwarded[int]()

    def __init__(self, project: Project, replay: Replay) -> None:
        self._project, self._replay, self._run = project, replay, replay.run
        self.id, self.spec, self.created = replay.run.id, replay.run.spec, replay.run.created
        self.paths, self.branch = project.get_run_paths(self.id), projection.get_branch(replay.run)

    def apply_events(self, store: StoreReader) -> EventStream:
        return store.catch_up(self._replay)

    @property
    def seq(self) -> int:
        return self._replay.seq

    @property
    def is_stopping(self) -> bool:
        return self._run.stopping is not None

    @property
    def is_queued(self) -> bool:
        return self._run.is_active and self._run.phase == "queued"

    @property
    def phase(self) -> str | None:
        return projection.describe_phase(self._run)

    @property
    def result(self) -> RunResult | None:
        return projection.get_result(self._run)

    @property
    def label(self) -> str:
        return get_run_label(self._run.state, self.result)

    @property
    def verification(self) -> Verification:
        return projection.get_verification(self._run)

    @property
    def merge_objection(self) -> str | None:
        return projection.find_merge_objection(self._run)

    @property
    def is_expected_to_be_tested(self) -> bool:
        """Whether it is worth saying so if it was not: it has checks, or it is a quest that may change the project."""
        levels = (progress.level for progress in self._run.levels)
        can_edit = self.spec.kind == "quest" and any(
            not level.read_only and level.effects != "pure" for level in levels
        )
        return self._run.has_checks or can_edit

    @property
    def notices(self) -> list[str]:
        return projection.list_notices(self._project, self._run)

    @property
    def level_count(self) -> int:
        return len(self._run.levels)

    @property
    def blocked_count(self) -> int:
        return projection.count_blocked(self._run)

    @property
    def message_count(self) -> int:
        return len(self._run.mail)

    @property
    def awaited_seats(self) -> list[str]:
        return list(self._run.awaited_seats)

    @property
    def has_merged_work(self) -> bool:
        return self.spec.isolation is not None and self._run.tip not in (None, self.spec.isolation.base)

    def get_elapsed_seconds(self, now: float) -> float:
        return self._run.get_elapsed_seconds(now)

    def get_questline(self) -> Questline:
        """Return the questline with every edit made since the run started."""
        levels = tuple(progress.level for progress in self._run.levels)
        return replace(self.spec.questline, levels=levels, description=self._run.description, fixed=self._run.fixed)

    def get_level(self, number: int) -> LevelView:
        return LevelView(self._run, number, self.paths.artifacts)

    def iter_levels(self) -> Iterator[LevelView]:
        return map(self.get_level, range(1, self.level_count + 1))

    def build_status(self, activity: Mapping[str, Activity]) -> Status:
        return projection.build_status(self._project, self._run, activity)

    def build_status_window(self, activity: Mapping[str, Activity], level_radius: int) -> StatusWindow:
        return projection.build_status_window(self._project, self._run, activity, level_radius)

    def list_heroes(self, activity: Mapping[str, Activity]) -> list[HeroStatus]:
        return projection.list_heroes(self._project, self._run, activity)

    def list_pending_approvals(self) -> list[ApprovalStatus]:
        return projection.list_pending_approvals(self._run)

    def list_approval_history(self) -> list[tuple[float, ApprovalRequested, ApprovalDecided | None]]:
        return [(entry.requested_at, entry.request, entry.decision) for entry in self._run.approvals.values()]

    def get_approval_request(self, approval_id: str) -> ApprovalRequested:
        return next(
            entry.request for entry in reversed(self._run.approvals.values()) if entry.request.id == approval_id
        )

    def list_messages(self, start: int = 0, stop: int | None = None) -> list[MailStatus]:
        return projection.list_messages(self._run, start, stop)

    def find_deliverable(self) -> Path | None:
        return projection.find_deliverable(self._project, self._run)

    def has_dead_host(self) -> bool:
        """Whether a local host has exited, and the log does not record that yet."""
        directories = (
            self.paths.get_host_directory(n, s.host.generation) for n, s in self._run.seats.items() if s.host
        )
        return not self.spec.cluster and not all(is_fifo_held(directory / "alive") for directory in directories)


class LevelView:
    def __init__(self, run: Run, number: int, artifacts_directory: Path) -> None:
        self._run, self._artifacts_directory = run, artifacts_directory
        self._progress = progress = run.levels[number - 1]
        self.number, self.spec, self.state, self.has_gate = number, progress.level, progress.state, progress.has_gate
        self.tokens, self.cost, self.verify_output = progress.tokens, progress.cost, progress.verify_output
        self.has_opened, self.blocked_count = bool(progress.members), len(progress.blocked_seats)

    def list_members(self) -> list[MemberStatus]:
        """Before the level opens, these are the seats on its roster, in the state "ahead"."""
        return projection.list_members(str(self._artifacts_directory), self._run, self._progress)

    def get_attempt_subdirectory(self, seat_name: str, attempt: int) -> str:
        """Return the attempt's path under both `paths.artifacts` and `paths.evidence`."""
        return self._run.get_attempt_subdirectory(self.spec, seat_name, attempt)

    def list_output_paths(self) -> list[Path]:
        """Return each member's artifacts that passed the gate, and its declared result."""
        return [
            self._artifacts_directory / self.get_attempt_subdirectory(seat_name, member.attempts) / name
            for seat_name, member in self._progress.members.items()
            for name in dict.fromkeys(filter(None, (*(member.digests or ()), member.result)))
        ]
