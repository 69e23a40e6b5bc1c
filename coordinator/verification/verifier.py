"""Choosing the runs of a command that a level needs, and turning their results into a `Verification`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec.structs import replace

from bus.errors import QuestError
from bus.output_excerpts import to_failure_line
from bus.specs import CheckSettings, GateCommand
from bus.system.files import write_atomically
from bus.text import format_path_list, replace_surrogates
from bus.verification import Verification, VerificationState
from coordinator.core.checks import CheckResult
from coordinator.verification.protected_files import ProtectedFiles
from coordinator.verification.suite_results import SuiteResult, has_unexplained_exit, list_lost_tests, list_new_failures
from coordinator.verification.suite_runner import SuiteLocation, SuiteRunner
from coordinator.workspaces.check_worktree import CheckWorktree

_MAX_LISTED_NAMES = 50
_PASSING = SuiteResult(exit_code=0)  # the baseline of a `verify`, which excuses no failure


@dataclass(frozen=True)
class Verifier:
    settings: CheckSettings
    worktree: CheckWorktree
    suite_runner: SuiteRunner
    base: str
    reproductions: Sequence[Verification]  # of the earlier `tests: fail` levels
    variables: dict[str, str]
    log_prefix: Path  # logs and cached results are in its directory
    resume_count: int

    def take_baseline(self, timeout: int) -> SuiteResult:
        """If nothing passed, it is taken again after a resume, since the user may have repaired the cause."""
        return self._run_cached(self._build_test_command(timeout), self.base, "baseline", lambda result: False)

    def check_tests_pass(self, commit: str, baseline: SuiteResult, timeout: int) -> CheckResult:
        command = self._build_test_command(timeout)

        def has_failed(result: SuiteResult) -> bool:
            return bool(list_new_failures(result, baseline)) or has_unexplained_exit(result, baseline)

        result = self._run_cached(command, commit, "tests", lambda r: baseline.has_passing_test and has_failed(r))
        failures = list_new_failures(result, baseline)
        if _is_inconclusive(result, baseline, failures):
            return self._build_inconclusive_result(command, commit, result)
        if has_failed(result):
            return _build_failure(command, commit, result, failures)
        reproductions = tuple(test for reproduction in self.reproductions for test in reproduction.reproductions)
        verification = self._find_weakening(command, commit, result, baseline, is_verify=False)
        if verification.state == "passed" and not result.has_passing_test:
            verification = replace(
                verification, state="weakened", reason=f"The command now {result.describe_ending()}."
            )
        return CheckResult(
            replace(verification, already_failing=_limit(result.list_tests("failed")), reproductions=reproductions)
        )

    def check_tests_fail(self, commit: str, start_commit: str, baseline: SuiteResult, timeout: int) -> CheckResult:
        """The tests run without the level's edits to the product, which could break any test, or hide the bug."""
        command = self._build_test_command(timeout)
        tests_tree = self._protect_files(command, start_commit).isolate_tests(commit)
        result = self._run_cached(command, self._commit_tree(tests_tree, commit), "tests", lambda result: False)
        failures = [test for test in list_new_failures(result, baseline) if tests_tree or test not in baseline.outcomes]
        if _is_inconclusive(result, baseline, failures) or not (
            result.outcomes or baseline.has_passing_test or result.has_passing_test
        ):
            return self._build_inconclusive_result(command, commit, result)
        if failures or not (result.outcomes or result.exit_code == 0 or result.error_message or result.is_empty):
            reason = (
                f"the bug is reproduced{f' by {format_path_list(failures, 5)}' if failures else ''}, and not yet fixed."
            )
            verification = _build_verification("not_run", command, commit, result, reason)
            return CheckResult(replace(verification, reproductions=_limit(failures)), is_reproduction=True)
        if result.error_message:
            return _build_failure(command, commit, result, [])
        reason = "No test fails that did not fail at the base commit, so the bug is not reproduced."
        advice = (
            "Add a test that fails without the fix. If there is no bug, or no test can show it, check in `nothing`."
        )
        return CheckResult(_build_verification("failed", command, commit, result, reason), f"{reason}\n{advice}")

    def check_verify(self, command: GateCommand, commit: str, result: SuiteResult) -> CheckResult:
        """`result` is that of the command on `commit`."""
        if result.exit_code != 0:
            return judge_verify(command, commit, result)
        verification = self._find_weakening(command, commit, result, _PASSING, is_verify=True)
        return CheckResult(verification) if verification.state == "weakened" else judge_verify(command, commit, result)

    def run_command(self, command: GateCommand, commit: str, label: str, *, is_verify: bool) -> SuiteResult:
        if failure := self.worktree.check_out(commit):
            summary, _, output = failure.partition("\n")
            return SuiteResult(error_message=f"could not start. {summary.removesuffix(':')}", output=output)
        return self._run_again(command, label, is_verify=is_verify)

    def _find_weakening(
        self, command: GateCommand, commit: str, result: SuiteResult, baseline: SuiteResult, *, is_verify: bool
    ) -> Verification:
        """Return whether the work passes only because checks were changed, or because tests no longer run."""
        changed_paths: list[str] = []
        for reproduction in (None, *self.reproductions):
            expected = list(reproduction.reproductions) if reproduction else baseline.list_tests("passed")
            expected = [] if is_verify else expected
            checks = self._protect_files(command, (reproduction and reproduction.commit) or self.base).restore_checks(
                commit
            )
            lost_tests = list_lost_tests(result, expected, baseline)
            vanished = list_lost_tests(result, baseline.list_tests("failed"), baseline)
            has_unchecked_move = bool(checks.moved_paths) and (not baseline.outcomes or bool(lost_tests or vanished))
            paths = [*checks.changed_paths, *(checks.moved_paths if has_unchecked_move else ())]
            changed_paths += paths
            cause = (
                "are skipped or missing"
                if result.has_passing_test
                else f"do not run, as the command {result.describe_ending()}"
            )
            if checks.needs_run or has_unchecked_move:

                def list_hidden_failures(
                    original: SuiteResult, kept: tuple[str, ...] = tuple(checks.kept_paths)
                ) -> list[str]:
                    return [test for test in list_new_failures(original, result) if not test.startswith(kept)]

                def has_failed(original: SuiteResult) -> bool:
                    is_opaque_failure = not original.outcomes and not original.is_empty and original.exit_code != 0
                    return is_opaque_failure or bool(original.error_message or list_hidden_failures(original))

                original_commit = self._commit_tree(checks.tree, commit)
                if is_verify:
                    original = self.run_command(command, original_commit, "original", is_verify=True)
                else:
                    original = self._run_cached(command, original_commit, "original", has_failed)
                lost_tests, cause = list_lost_tests(original, expected, baseline), "are skipped or missing"
                if has_failed(original):
                    lost_tests, cause = list_hidden_failures(original), "fail"
                    if not lost_tests:
                        return self._build_weakened(
                            command, commit, result, paths, [], f"the command {original.describe_ending()}"
                        )
            if lost_tests:
                finding = f"these tests {cause}: {format_path_list(lost_tests, 5)}"
                return self._build_weakened(command, commit, result, paths, lost_tests, finding)
        return replace(_build_verification("passed", command, commit, result), changed_checks=_limit(changed_paths))

    def _build_weakened(
        self, command: GateCommand, commit: str, result: SuiteResult, paths: list[str], tests: list[str], finding: str
    ) -> Verification:
        introduction = f"The work changes {format_path_list(paths)}. With the originals" if paths else "With the work"
        verification = _build_verification("weakened", command, commit, result, f"{introduction}, {finding}.")
        return replace(verification, changed_checks=_limit(paths), failures=_limit(tests))

    def _build_inconclusive_result(self, command: GateCommand, commit: str, result: SuiteResult) -> CheckResult:
        ending = to_failure_line(
            f"`{command.run}` {result.describe_ending()}{':' * bool(result.output)}\n{result.output}", 400
        )
        is_offline = not command.shares_network and not result.is_empty
        hint = " It ran with no network and no secrets, which `test_permissions` can change." if is_offline else ""
        reason = f"no test could pass, at the base commit or now. {ending}{hint}"
        return CheckResult(_build_verification("not_run", command, commit, result, reason))

    def _run_cached(
        self, command: GateCommand, commit: str, label: str, has_failed: Callable[[SuiteResult], bool]
    ) -> SuiteResult:
        """A result is reused for the same tree, whose manifests also fix the dependencies. One that `has_failed` is
        checked for flakiness, and is not reused after a resume."""
        tree = self.worktree.git.get_tree_id(commit)
        key = sha256(f"{tree} {command.run}".encode()).hexdigest()[:20]
        lasting_path, temporary_path = (
            self.log_prefix.parents[1] / f".results/{key}{s}.json" for s in ("", f"-{self.resume_count}")
        )
        if path := next((path for path in (temporary_path, lasting_path) if path.exists()), None):
            result = msgspec.json.decode(path.read_bytes(), type=SuiteResult)
            if path == temporary_path or not has_failed(result):
                return result
        result = self.run_command(command, commit, label, is_verify=False)
        if has_failed(result) and not result.error_message:
            result = _merge_rerun(result, self._run_again(command, f"{label}-rerun", is_verify=False), command)
        is_lasting = result.has_passing_test and not has_failed(result)
        write_atomically(lasting_path if is_lasting else temporary_path, msgspec.json.encode(result))
        return result

    def _run_again(self, command: GateCommand, label: str, *, is_verify: bool) -> SuiteResult:
        worktree = self.worktree
        location = SuiteLocation(
            worktree.root, worktree.directory, worktree.build_environment() | self.variables, worktree.git
        )
        log_path = self.log_prefix.with_name(f"{label}-{self.log_prefix.name}.log")
        return self.suite_runner.run_suite(command, location, log_path, is_verify=is_verify)

    def _build_test_command(self, timeout: int) -> GateCommand:
        if self.settings.test_command is None:
            raise QuestError("The run has no test command.")
        return GateCommand(self.settings.test_command, timeout, self.settings.capabilities)

    def _protect_files(self, command: GateCommand, trusted: str) -> ProtectedFiles:
        worktree = self.worktree
        return ProtectedFiles(worktree.git, trusted, command.run, worktree.subdirectory, self.settings.protected_paths)

    def _commit_tree(self, tree: str | None, parent: str) -> str:
        return self.worktree.git.commit_tree(tree, (parent,), "Restore files for a test run") if tree else parent


def judge_verify(command: GateCommand, commit: str | None, result: SuiteResult) -> CheckResult:
    if result.exit_code != 0:
        return _build_failure(command, commit, result, result.list_tests("failed"))
    if not result.has_passing_test:
        reason = f"`{command.run}` {result.describe_ending()}."
        return CheckResult(_build_verification("not_run", command, commit, result, reason))
    return CheckResult(_build_verification("passed", command, commit, result))


def _is_inconclusive(result: SuiteResult, baseline: SuiteResult, new_failures: list[str]) -> bool:
    """Whether nothing passes, with the work or without it, and nothing shows that the work is the cause."""
    has_evidence = any("::" in test or baseline.is_empty for test in new_failures)
    return not (result.has_passing_test or baseline.has_passing_test or has_evidence)


def _merge_rerun(first: SuiteResult, second: SuiteResult, command: GateCommand) -> SuiteResult:
    """A test that passed in either run is flaky."""
    if second.error_message or bool(first.outcomes) != bool(second.outcomes):
        return first
    flaky = [
        test for test, outcome in first.outcomes.items() if {outcome, second.outcomes.get(test)} == {"failed", "passed"}
    ]
    outcomes = first.outcomes | dict.fromkeys(flaky, "passed")
    exit_code = 0 if flaky and "failed" not in outcomes.values() and second.list_tests("failed") else second.exit_code
    if not flaky and first.exit_code != 0 == second.exit_code:
        flaky = [command.run]
    return replace(first, exit_code=exit_code, outcomes=outcomes, flaky_tests=tuple(flaky))


def _build_failure(command: GateCommand, commit: str | None, result: SuiteResult, tests: list[str]) -> CheckResult:
    lines = [f"FAILED {test}: {result.messages.get(test, '')}" for test in tests[:_MAX_LISTED_NAMES]]
    summary = f"`{command.run}` {result.describe_ending()}{':' if lines or result.output else ''}"
    reason = to_failure_line("\n".join((summary, *(lines or [result.output]))), 600)
    verification = replace(_build_verification("failed", command, commit, result, reason), failures=_limit(tests))
    return CheckResult(verification, "\n".join(filter(None, (summary, *lines, result.output))))


def _build_verification(
    state: VerificationState, command: GateCommand, commit: str | None, result: SuiteResult, reason: str | None = None
) -> Verification:
    verification = Verification(
        state, command.run, commit, reason and replace_surrogates(reason), flaky=_limit(result.flaky_tests)
    )
    if not result.outcomes:
        return verification
    passed, failed, skipped = (len(result.list_tests(outcome)) for outcome in ("passed", "failed", "skipped"))
    return replace(verification, passed_count=passed, failed_count=failed, skipped_count=skipped)


def _limit(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(replace_surrogates, list(dict.fromkeys(names))[:_MAX_LISTED_NAMES]))
