"""The result of one run of a test command, and its comparison with another."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal
lazy from xml.etree import ElementTree

from msgspec import Struct
lazy from junitparser import Skipped, TestCase

from bus import limits
from bus.text import to_single_line

type TestOutcome = Literal["passed", "skipped", "failed"]

_SEVERITY = ("passed", "skipped", "failed")
_NO_TESTS_OUTPUT = re.compile(
    r"(?m)\bno tests ran\b|^Ran 0 tests|^No tests? (?:files )?found|\[no test files\]|^running 0 tests"
    r"|^[#\u2139] tests 0$|^\s*0 passing|^No tests to run"
)
_SOME_TESTS_OUTPUT = re.compile(
    r"(?m)\b[1-9]\d* (?:passed|passing|failed)\b|^Ran [1-9]|^(?:ok|FAIL)\s|^running [1-9]|^[#\u2139] tests [1-9]"
)


class SuiteResult(Struct, frozen=True):
    """A test's id is `FILE::NAME`, or the like. One without `::` is a file that could not be loaded, or was skipped."""

    exit_code: int | None = None
    error_message: str | None = None  # why the command did not run to its end, as a predicate: "was not found"
    output: str = ""  # an excerpt
    outcomes: dict[str, TestOutcome] = {}  # empty unless the runner wrote a report
    messages: dict[str, str] = {}  # of the failed tests
    is_empty: bool = False  # the runner found no test
    flaky_tests: tuple[str, ...] = ()

    @property
    def has_passing_test(self) -> bool:
        if self.error_message or self.is_empty:
            return False
        return "passed" in self.outcomes.values() if self.outcomes else self.exit_code == 0

    def list_tests(self, outcome: TestOutcome) -> list[str]:
        return [test for test, actual in self.outcomes.items() if actual == outcome]

    def describe_ending(self) -> str:
        if self.error_message or self.is_empty:
            return self.error_message or "found no test to run"
        if self.exit_code == 0 and self.outcomes and not self.has_passing_test:
            return "skipped every test"
        return f"exited with status {self.exit_code}"


def shows_no_tests(output: str) -> bool:
    """For a runner that writes no report."""
    return bool(_NO_TESTS_OUTPUT.search(output)) and not _SOME_TESTS_OUTPUT.search(output)


def read_reports(files: Iterable[Path]) -> tuple[dict[str, TestOutcome], dict[str, str]] | None:
    """Return the outcomes and the failure messages in the JUnit XML among `files`, or None if there is none."""
    outcomes: dict[str, TestOutcome] = {}
    messages, roots = {}, list(_parse_reports(files))
    for case, file, suites in (entry for root in roots for entry in _iter_cases(root, ())):
        test, problems = _format_test_id(case, file, suites), [r for r in case.result if not isinstance(r, Skipped)]
        outcome: TestOutcome = "failed" if problems else "skipped" if case.result else "passed"
        outcomes[test] = max(outcome, outcomes.get(test, "passed"), key=_SEVERITY.index)
        if problems:
            details = (problems[0].text or "").strip().rpartition("\n")[2]
            messages[test] = to_single_line(problems[0].message or "" if "::" in test else details)
    return (outcomes, messages) if roots else None


def list_new_failures(result: SuiteResult, baseline: SuiteResult) -> list[str]:
    """Return the failed tests that did not fail in `baseline`, under their own id or before they moved."""
    old_failures = baseline.list_tests("failed")
    moved_names = {_get_name(test) for test in old_failures if test not in result.outcomes}
    broken_files = tuple(f"{test}{separator}" for test in old_failures if "::" not in test for separator in ("::", "."))
    return [
        test
        for test in result.list_tests("failed")
        if baseline.outcomes.get(test) != "failed"
        and (test in baseline.outcomes or not (_get_name(test) in moved_names or test.startswith(broken_files)))
    ]


def list_lost_tests(result: SuiteResult, expected_tests: Iterable[str], baseline: SuiteResult) -> list[str]:
    """Return the `expected_tests` that are skipped or missing, and have not just moved or got other parameters."""
    executed = [test for test, outcome in result.outcomes.items() if outcome != "skipped"]
    functions, files = {test.partition("[")[0] for test in executed}, {test.partition("::")[0] for test in executed}
    new_names = {_get_name(test) for test in executed if test not in baseline.outcomes}

    def is_lost(test: str) -> bool:
        if test in result.outcomes:
            return result.outcomes[test] == "skipped"
        return not (test.partition("[")[0] in functions or test in files or _get_name(test) in new_names)

    return list(filter(is_lost, expected_tests))


def has_unexplained_exit(result: SuiteResult, baseline: SuiteResult) -> bool:
    """Whether the command failed in a way that neither a failed test nor `baseline` accounts for."""
    if result.error_message:
        return True
    if result.exit_code == 0 or result.is_empty:
        return False
    has_same_cause = bool(result.list_tests("failed")) == bool(baseline.list_tests("failed"))
    return not (result.outcomes and result.exit_code == baseline.exit_code and has_same_cause)


def _get_name(test: str) -> str:
    return test.partition("::")[2] or test.rpartition("/")[2]


def _parse_reports(files: Iterable[Path]) -> Iterator[ElementTree.Element]:
    for file in files:
        if not file.is_symlink() and file.is_file() and file.stat().st_size <= limits.MAX_ARTIFACT_BYTES:
            try:
                root = ElementTree.parse(file).getroot()
            except ElementTree.ParseError, LookupError, ValueError:
                continue
            yield from [root] if root.tag in ("testsuites", "testsuite") else ()


def _iter_cases(
    element: ElementTree.Element, suites: tuple[str, ...]
) -> Iterator[tuple[TestCase, str, tuple[str, ...]]]:
    """junitparser's own iterator skips the cases that Node.js puts outside any suite."""
    for child in element:
        if child.tag == "testcase":
            yield TestCase.fromelem(child), child.get("file", ""), suites  # type: ignore[no-untyped-call]
        elif child.tag == "testsuite":
            yield from _iter_cases(child, (*suites, child.get("name", "")))


def _format_test_id(case: TestCase, file: str, suites: tuple[str, ...]) -> str:
    name, class_name, module = case.name or "", case.classname or "", file.removesuffix(".py").replace("/", ".")
    if suites == ("pytest",) and not class_name:
        return file or name
    if file.endswith(".py") and f"{class_name}.".startswith(f"{module}."):
        return "::".join((file, *class_name.removeprefix(module).split(".")[1:], name))
    if class_name == "test":  # Node.js gives every test this class
        return "::".join((Path(file).name or class_name, *suites, name))
    return f"{class_name or '/'.join(suites)}::{name}"
