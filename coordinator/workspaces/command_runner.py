"""Running the commands that maintain a run's worktrees: `setup`, installers and the repository's hooks."""

import shlex
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bus.specs import Capability, Level
from bus.system.project import Project
from coordinator.jobs.command_runner import CommandRunner
lazy from heroes.sandbox import Confinement, confine_command

_TIMEOUT_SECONDS = 3600


@dataclass(frozen=True)
class WorktreeCommandRunner:
    project: Project
    run_id: str
    capabilities: tuple[Capability, ...] | None = None  # of the sandbox for what heroes wrote; None for no sandbox
    cancelled: threading.Event = field(default_factory=threading.Event)
    on_output: Callable[[str | None, str], None] = lambda seat, text: None

    @property
    def is_offline(self) -> bool:
        return self.capabilities is not None and "network" not in self.capabilities

    def run_command(
        self,
        seat: str | None,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        *,
        writable_paths: tuple[Path, ...] | None,
        readable_paths: tuple[Path, ...] = (),
        stdin: bytes = b"",
    ) -> str | None:
        """Return why the command failed, or None. `writable_paths` is None if no hero has written what it runs."""
        paths = self.project.get_run_paths(self.run_id)
        runner = CommandRunner(paths.get_job_directory(seat), self.cancelled, lambda text: self.on_output(seat, text))
        log_path = paths.evidence / (f"setup-{seat.removeprefix('.')}.log" if seat else "setup.log")
        self.on_output(seat, f"$ {argv[-1] if argv[0] == '/bin/sh' else shlex.join(argv)}\n")
        if self.capabilities is None or writable_paths is None:
            return runner.run(argv, cwd, env, _TIMEOUT_SECONDS, log_path, stdin)
        runner.tag_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=runner.tag_directory, ignore_cleanup_errors=True) as scratch:
            hidden = self.project.list_private_directories()
            confinement = Confinement(self.capabilities, cwd, writable_paths, readable_paths, hidden, Path(scratch))
            argv, env = confine_command(argv, env, confinement)
            return runner.run(argv, cwd, env, _TIMEOUT_SECONDS, log_path, stdin)


def get_maintenance_capabilities(levels: Iterable[Level]) -> tuple[Capability, ...] | None:
    """Installers and hooks execute what heroes wrote, so they get no more access than a sandboxed writer had."""
    grants = [level.capabilities for level in levels if level.capabilities and "write-workspace" in level.capabilities]
    if not grants:
        return None
    offline: tuple[Capability, ...] = ("read", "write-workspace", "run-tests")
    return (*offline, "network") if all("network" in grant for grant in grants) else offline
