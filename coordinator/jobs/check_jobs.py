"""The jobs that run a level's `tests` and `verify`, and that take the baseline and the snapshots which those need."""

from collections.abc import Callable, Mapping
from functools import cached_property

from bus.errors import QuestError, UsageError
from bus.output_excerpts import to_failure_line
from bus.specs import EVERYONE, CheckSettings, GateCommand
from bus.system.project import Project
from bus.text import replace_surrogates
from bus.verification import Verification
from coordinator.core.checks import CheckResult
from coordinator.core.jobs import JobResult
from coordinator.core.merging import SeatMerge
from coordinator.core.state import Run
from coordinator.verification.suite_runner import SuiteLocation, SuiteRunner
from coordinator.verification.verifier import Verifier, judge_verify
from coordinator.workspaces.check_worktree import CheckWorktree
from coordinator.workspaces.checkout_snapshots import CheckoutSnapshots
from coordinator.workspaces.command_runner import WorktreeCommandRunner
from coordinator.workspaces.manager import WorktreeManager
from coordinator.workspaces.variables import build_workspace_variables


class CheckJobs:
    """It is created on the loop, where it copies what it needs of the run's state."""

    def __init__(
        self,
        project: Project,
        run: Run,
        env: Mapping[str, str],
        suite_runner: SuiteRunner,
        worktree_runner: WorktreeCommandRunner,
        get_manager: Callable[[], WorktreeManager],
    ) -> None:
        self._project, self._run_id, self._env, self._get_manager = project, run.id, env, get_manager
        self._suite_runner, self._worktree_runner = suite_runner, worktree_runner
        self._settings, self._isolation, self._level = (
            run.spec.checks or CheckSettings(),
            run.spec.isolation,
            run.current.level,
        )
        self._base, self._tip, self._reproductions = run.base, run.tip, list(run.reproductions)
        self._start_commit = run.current.start_commit
        self._resume_count, self._runs_tests = run.resume_count, run.must_run_tests
        self._baseline_timeout = max((p.level.timeout for p in run.levels if p.level.tests), default=0)
        self._variables = {"QUEST_RUN": run.id, "QUEST_LEVEL": str(run.level_number)}
        self._log_prefix = project.get_run_paths(run.id).evidence / self._level.id / str(run.epoch)

    def take_snapshot(self, *, reports_edits: bool) -> JobResult:
        """In a shared checkout, this stands in for preparing the worktrees and for merging."""
        try:
            commit = self._snapshots.take_snapshot()
            paths = self._snapshots.list_changed_paths(self._tip, commit) if reports_edits and self._tip else []
        except QuestError as error:
            return JobResult(notices=[f"Changes to the project's checks cannot be detected. {error}"])
        return JobResult(
            commit=commit,
            merges=[SeatMerge(EVERYONE, forbidden_edits=tuple(map(replace_surrogates, paths)))] if paths else [],
        )

    def take_baseline(self) -> JobResult:
        try:
            result = self._create_verifier(self._open_worktree(self._base or "")[0], self._base or "").take_baseline(
                self._baseline_timeout
            )
        except QuestError as error:
            self._raise_if_cancelled()
            return JobResult(notices=[f"The tests cannot be run. {error}"])
        if result.has_passing_test or result.is_empty:
            return JobResult()
        ending = to_failure_line(f"`{self._settings.test_command}` {result.describe_ending()}.\n{result.output}", 400)
        return JobResult(notices=[f"No test passes at the base commit: {ending}"])

    def run_checks(self) -> JobResult:
        level, results = self._level, list[CheckResult]()
        try:
            # Another snapshot, since the user may have edited a parked run's files.
            snapshot = "" if self._isolation else self._snapshots.take_snapshot()
            base = self._isolation.base if self._isolation else self._base or snapshot
            worktree, tip = self._open_worktree(base)
            verifier, commit = self._create_verifier(worktree, base), tip or snapshot
        except QuestError as error:
            if self._isolation:
                raise
            results += [self._build_untested_result(str(error))] if self._runs_tests else []
            return JobResult(checks=results + ([self._verify_in_checkout(None, None)] if level.verify else []))
        if self._runs_tests:
            results.append(self._run_tests(verifier, commit))
        if level.verify and not any(result.verification.state == "failed" for result in results):
            results.append(self._run_verify(verifier, commit))
        return JobResult(checks=results)

    def _run_tests(self, verifier: Verifier, commit: str) -> CheckResult:
        if not self._isolation and self._snapshots.has_submodule_edits():
            return self._build_untested_result("A submodule has uncommitted changes, which a test run would not see.")
        try:
            baseline = verifier.take_baseline(self._baseline_timeout)
            if self._level.tests == "pass":
                return verifier.check_tests_pass(commit, baseline, self._level.timeout)
            return verifier.check_tests_fail(commit, self._start_commit or verifier.base, baseline, self._level.timeout)
        except QuestError as error:
            self._raise_if_cancelled()
            if self._isolation:
                raise
            return self._build_untested_result(str(error))  # a sealed run would have been refused at its start

    def _run_verify(self, verifier: Verifier, commit: str) -> CheckResult:
        if not self._isolation:
            return self._verify_in_checkout(verifier, commit)
        command = GateCommand(self._level.verify or "", self._level.timeout)
        return verifier.check_verify(command, commit, verifier.run_command(command, commit, "verify", is_verify=True))

    def _verify_in_checkout(self, verifier: Verifier | None, commit: str | None) -> CheckResult:
        command, root = GateCommand(self._level.verify or "", self._level.timeout), self._project.root
        env = {
            **self._env,
            **build_workspace_variables(self._project, self._run_id, None, None, self._env),
            **self._variables,
        }
        location = SuiteLocation(root, root, env, self._snapshots.git if verifier else None)
        log_path = self._log_prefix.with_name(f"verify-{self._log_prefix.name}.log")
        result = self._suite_runner.run_suite(command, location, log_path, is_verify=True)
        try:
            return (
                verifier.check_verify(command, commit, result)
                if verifier and commit
                else judge_verify(command, None, result)
            )
        except UsageError as error:  # the checkout's environment cannot be copied
            reason = (
                f"`{command.run}` passed, but the work changed its checks, and the originals could not be run. {error}"
            )
            return CheckResult(Verification("weakened", command.run, commit, reason))

    def _open_worktree(self, base: str) -> tuple[CheckWorktree, str | None]:
        """Also returns the tip of the run's branch, if it has one."""
        if self._isolation:
            return self._get_manager().open_check_worktree()
        return self._snapshots.open_check_worktree(base, self._settings.setup, self._worktree_runner), None

    def _create_verifier(self, worktree: CheckWorktree, base: str) -> Verifier:
        arguments = (self._reproductions, self._variables, self._log_prefix, self._resume_count)
        return Verifier(self._settings, worktree, self._suite_runner, base, *arguments)

    def _build_untested_result(self, cause: str) -> CheckResult:
        return CheckResult(
            Verification("not_run", self._settings.test_command, reason=f"the tests could not be run. {cause}")
        )

    def _raise_if_cancelled(self) -> None:
        if self._worktree_runner.cancelled.is_set():
            raise QuestError("Cancelled.")

    @cached_property
    def _snapshots(self) -> CheckoutSnapshots:
        return CheckoutSnapshots(self._project, self._run_id, self._env)
