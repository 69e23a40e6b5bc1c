"""Running a test command once, and collecting the result of each test where the runner offers it."""

import shlex
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from bus import limits
from bus.masking import mask_text
from bus.output_excerpts import excerpt_failure
from bus.specs import GateCommand
from bus.system.git import GitError, GitRunner
from bus.system.project import Project
from coordinator.jobs.command_runner import MAX_EXCERPT_CHARACTERS, CommandRunner
from coordinator.verification.suite_results import SuiteResult, read_reports, shows_no_tests
lazy from heroes.sandbox import Confinement, confine_command

_COMMAND_NOT_FOUND = 127
_TIMESTAMP_SLACK_SECONDS = 0.02  # a file's time comes from a coarser clock


@dataclass(frozen=True)
class SuiteLocation:
    root: Path  # all that a sandboxed command may write
    directory: Path
    env: Mapping[str, str]
    git: GitRunner | None  # for finding the reports that the command writes there


@dataclass(frozen=True)
class SuiteRunner:
    project: Project
    runner: CommandRunner
    hold_network: Callable[[], AbstractContextManager[None]]

    def run_suite(
        self, command: GateCommand, location: SuiteLocation, log_path: Path, *, is_verify: bool
    ) -> SuiteResult:
        self.runner.tag_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.runner.tag_directory, ignore_cleanup_errors=True) as temporary:
            reports, scratch = Path(temporary, "reports"), Path(temporary, "scratch")
            for directory in (reports, scratch):
                directory.mkdir()
            argv, env = (
                ["/bin/sh", "-c", command.run],
                {**location.env, **_build_report_variables(command, location, reports)},
            )
            if not is_verify:
                env |= {
                    "UV_NO_SYNC": "1",
                    "PYTEST_ADDOPTS": f"{env['PYTEST_ADDOPTS']} --maxfail=0 --continue-on-collection-errors",
                }
            if command.capabilities is not None:
                writable = (reports, location.root) if "write-workspace" in command.capabilities else (reports,)
                hidden, readable = self.project.list_private_directories(), tuple(_iter_base_interpreters(env))
                confinement = Confinement(command.capabilities, location.directory, writable, readable, hidden, scratch)
                argv, env = confine_command(argv, env, confinement)
            with self.hold_network() if command.shares_network else nullcontext():
                started_at, output_limit = time.time(), None if is_verify else limits.MAX_TEST_OUTPUT_BYTES
                outcome = self.runner.execute(
                    argv, location.directory, env, command.timeout, log_path, output_limit=output_limit
                )
            report = read_reports((*reports.iterdir(), *_list_new_reports(location, started_at)))
        error_message = outcome.error_message
        if outcome.exit_code == _COMMAND_NOT_FOUND and not is_verify:
            error_message = "names a program that was not found"
        outcomes, messages = report or ({}, {})
        messages = {test: mask_text(message) for test, message in messages.items()}
        is_empty = not outcomes and (
            shows_no_tests(outcome.output) or (report is not None and outcome.exit_code in (0, 5))
        )
        excerpt = excerpt_failure(outcome.output, MAX_EXCERPT_CHARACTERS)
        return SuiteResult(outcome.exit_code, error_message, excerpt, outcomes, messages, is_empty)


def _build_report_variables(command: GateCommand, location: SuiteLocation, reports: Path) -> dict[str, str]:
    """Variables reach the runner through any wrapper, such as make or npm."""
    options = f"--junitxml={shlex.quote(f'{reports}/pytest.xml')} -o junit_family=xunit1"  # which names each file
    variables = {"PYTEST_ADDOPTS": f"{location.env.get('PYTEST_ADDOPTS', '')} {options}"}
    scripts, manifest = command.run, location.directory / "package.json"
    scripts += manifest.read_text(errors="replace") if manifest.is_file() else ""
    if "node --test" in scripts and "--test-reporter" not in scripts:
        reporters = {"spec": "stdout", "junit": f'"{reports}/node.xml"'}
        options = " ".join(
            f"--test-reporter={name} --test-reporter-destination={path}" for name, path in reporters.items()
        )
        variables["NODE_OPTIONS"] = f"{location.env.get('NODE_OPTIONS', '')} {options}"
    return variables


def _list_new_reports(location: SuiteLocation, started_at: float) -> list[Path]:
    paths = []
    with suppress(GitError, OSError):
        if git := location.git and location.git.extend_environment(GIT_LITERAL_PATHSPECS="0"):
            files = (
                git.cwd / path for path in git.read_fields("ls-files", "-z", "--others", "-x", "node_modules", "*.xml")
            )
            paths = [file for file in files if file.lstat().st_mtime >= started_at - _TIMESTAMP_SLACK_SECONDS]
    return paths


def _iter_base_interpreters(env: Mapping[str, str]) -> Iterator[Path]:
    """A virtual environment links to an installation of Python, which may be in a directory that a sandbox hides."""
    if venv := env.get("VIRTUAL_ENV"):
        prefix = Path(venv, "bin/python").resolve().parent.parent
        yield from [prefix] if prefix != Path("/usr") and any(prefix.glob("lib/python3*/os.py")) else ()
