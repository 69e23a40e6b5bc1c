"""Runs a program of benchmarks/engines in a clean environment, and reads its results."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from benchmarks.project import build_clean_environment

_NO_TELEMETRY = {"LANGSMITH_TRACING": "false", "TEMPORAL_VERSION_CHECK_DISABLED": "1"}


class BarrierEngine(NamedTuple):
    label: str
    module: str
    check_in_count: int  # enough for about one second at each party size
    distribution: str | None = None  # a peer's package, whose version is reported
    server_program: str | None = None
    round_interval: int = 1  # runs in every Nth round: a row that decides no target needs fewer samples

    @property
    def is_available(self) -> bool:
        return self.server_program is None or shutil.which(self.server_program) is not None

    def measure_level_times(self, seat_counts: Sequence[int], size_divisor: int) -> list[float]:
        """Return the seconds per level for each of `seat_counts`, over `check_in_count / size_divisor` check-ins."""
        workloads = (f"{seats}:{max(3, self.check_in_count // size_divisor // max(seats, 4))}" for seats in seat_counts)
        command = [sys.executable, "-P", "-m", f"benchmarks.engines.{self.module}", *workloads]
        env = build_clean_environment(Path(mkdtemp())) | _NO_TELEMETRY
        if self.server_program:
            env["SERVER_PATH"] = str(shutil.which(self.server_program))
        output = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout
        return [float(line) for line in output.splitlines()[-len(seat_counts) :]]
