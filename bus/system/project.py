"""The paths of a project's definitions and of its runtime state."""

import os
import re
import stat
from hashlib import sha256
from pathlib import Path
from typing import Self

from bus.errors import QuestError, UsageError
lazy from bus.system.ports import reserve_ports

_MAX_SOCKET_PATH_BYTES = 100  # the kernel allows 107 on Linux and 103 on macOS


def get_state_home() -> Path:
    override = os.environ.get("QUEST_HOME")
    return (Path(override).expanduser() if override else _get_xdg_path("XDG_STATE_HOME", ".local/state")).resolve()


def get_config_home() -> Path:
    """Return the directory of the user's own heroes, parties and settings. Its layout is that of `.crystl`."""
    return _get_xdg_path("XDG_CONFIG_HOME", ".config")


def _get_xdg_path(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default, "quest")


class Project:
    def __init__(self, root: Path, state_directory: Path | None = None) -> None:
        self.root = root
        label = re.sub(r"[^A-Za-z0-9]+", "-", root.name).strip("-")[:20] or "project"
        self.state_directory = state_directory = state_directory or get_state_home() / f"{label}-{_hash_path(root)}"
        try:
            f"{root}{state_directory}".encode()
        except UnicodeError:
            raise UsageError(f"The path {root}, or {state_directory}, is not UTF-8. Rename the directory.") from None
        self.definitions_directory = root / ".crystl"
        self.store_path = state_directory / "log.db"
        self.lock_path = state_directory / "coordinator.lock"
        self.liveness_path = state_directory / "coordinator.alive"
        self.coordinator_log_path = state_directory / "coordinator.log"

    @classmethod
    def from_directory(cls, start: Path | None = None) -> Self:
        """The project's root is the nearest ancestor with `.crystl` or `.git`, or else `start` itself."""
        start = (start or Path()).resolve()
        if not start.is_dir():
            raise UsageError(f"{start} is not a directory.")
        roots = (path for path in (start, *start.parents) if (path / ".crystl").is_dir() or (path / ".git").exists())
        return cls(next(roots, start))

    @property
    def checkout(self) -> Path:
        """The root of the repository that contains the project, or the project's own if there is none."""
        return next((path for path in (self.root, *self.root.parents) if (path / ".git").exists()), self.root)

    def build_seat_variables(self, run_id: str, seat: str | None) -> dict[str, str]:
        """`seat` is None for the commands of the whole party, which have ports of their own."""
        owner_directory = self.get_run_paths(run_id).seats / (seat or ".party")
        port = reserve_ports(self.state_directory.parent / ".ports", owner_directory)
        return {"QUEST_CHECKOUT": str(self.checkout), "QUEST_PORT": str(port)}

    def create_state_directory(self) -> None:
        self.state_directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.state_directory.mkdir(mode=0o700, exist_ok=True)

    def get_socket_path(self) -> Path:
        """The socket is in the state directory, unless that path is too long for a socket."""
        path = self.state_directory / "bus"
        if len(os.fsencode(path)) <= _MAX_SOCKET_PATH_BYTES:
            return path
        # Not TMPDIR: every command must find the same directory, whatever its environment.
        directory = Path(f"/tmp/quest-{os.getuid()}")
        directory.mkdir(mode=0o700, exist_ok=True)
        metadata = directory.lstat()
        if not stat.S_ISDIR(metadata.st_mode) or metadata.st_uid != os.getuid() or metadata.st_mode & 0o077:
            raise QuestError(f"{directory} is not a private directory of yours. Remove it, or shorten QUEST_HOME.")
        return directory / _hash_path(self.state_directory)

    def list_private_directories(self) -> tuple[Path, ...]:
        """Return what a sandbox must hide: every project's state, and the socket."""
        return tuple(dict.fromkeys((self.state_directory.parent, self.get_socket_path().parent)))

    def get_run_paths(self, run_id: str) -> RunPaths:
        return RunPaths(self.state_directory, run_id)


class RunPaths:
    """One run's directories. Heroes write under `artifacts`, and everything else is under `internal`."""

    def __init__(self, state_directory: Path, run_id: str) -> None:
        self.state_directory, self.run_id = state_directory, run_id
        self.artifacts = state_directory / "runs" / run_id
        self.internal = state_directory / "backstage" / run_id
        self.inputs = self.internal / "inputs"  # given when the run started
        self.seats = self.internal / "seats"
        self.logs = self.internal / "logs"
        self.evidence = self.internal / "evidence"  # the output of gates and `verify`
        self.checks = self.internal / "checks"  # for a shared checkout: its snapshots, and the worktree that tests them
        self.worktrees = self.internal / "worktrees"

    def get_host_directory(self, seat: str, generation: int) -> Path:
        """Return the private directory of one host process, which holds its verbs and FIFOs."""
        return self.seats / seat / str(generation)

    def get_job_directory(self, seat: str | None) -> Path:
        """Return the directory that tags the commands which the coordinator runs for `seat`, or for the party."""
        return self.seats / ".jobs" / (seat or ".level")

    def get_transcript_path(self, seat: str) -> Path:
        return self.logs / f"{seat}.log"

    def get_worktree_path(self, seat: str | None = None) -> Path:
        """Return the worktree of `seat`, or that of the run's own branch if `seat` is None."""
        return self.worktrees / ("run" if seat is None else f"seat-{seat}")


def _hash_path(path: Path) -> str:
    return sha256(os.fsencode(path)).hexdigest()[:12]
