"""State that the parts of one benchmark run share."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cached_property

from benchmarks.history_setup import add_past_runs, start_long_run
from benchmarks.measurement import Trial, measure_medians
from benchmarks.project import BenchmarkProject


class BenchmarkContext(ExitStack):
    def __init__(self, *, quick: bool) -> None:
        super().__init__()
        self._quick = quick
        # Delete nothing until the end: `mkdir` on ext4 can be slow for a minute after many deletions.
        tempfile.tempdir = self.enter_context(tempfile.TemporaryDirectory())
        self.past_run_count = self.select_size(10_000, quick=100)
        self.event_count = self.select_size(100_000, quick=1000)

    def select_size[T](self, full: T, *, quick: T) -> T:
        return quick if self._quick else full

    def get_round_count(self, full: int) -> int:
        return self.select_size(full, quick=1)

    @cached_property
    def small_project(self) -> BenchmarkProject:
        """Ten past runs, and an active quest that has cleared one level."""
        return self._create_project(past_run_count=10, event_count=10)

    @cached_property
    def large_project(self) -> BenchmarkProject:
        """`past_run_count` past runs, and an active quest with `event_count` events."""
        return self._create_project(self.past_run_count, self.event_count)

    @property
    def size_description(self) -> str:
        return (
            "Small: 10 past runs, and a quest of four that has just started. "
            f"Large: {self.past_run_count:,} past runs, and a quest of four with {self.event_count:,} events."
        )

    def measure_both_projects(
        self,
        build_trials: Callable[[BenchmarkProject], Mapping[str, Trial]],
        round_count: int,
        *,
        warmup_rounds: int = 0,
    ) -> dict[str, tuple[float, float]]:
        """Return each trial's median in the small and the large project. A project's trials run in order."""
        trials_by_size = {"small": build_trials(self.small_project), "large": build_trials(self.large_project)}
        names = list(trials_by_size["small"])
        interleaved = {(name, size): trials[name] for name in names for size, trials in trials_by_size.items()}
        medians = measure_medians(interleaved, self.get_round_count(round_count), warmup_rounds=warmup_rounds)
        return {name: (medians[name, "small"], medians[name, "large"]) for name in names}

    def _create_project(self, past_run_count: int, event_count: int) -> BenchmarkProject:
        project = self.enter_context(BenchmarkProject())
        add_past_runs(project, past_run_count)
        start_long_run(project, event_count)
        return project
