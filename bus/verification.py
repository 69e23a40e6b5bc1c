"""The evidence from a level's `tests` or `verify`. It is stored in events, and `--json` prints it."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, field

from bus.text import format_path_list, to_single_line

type VerificationState = Literal["passed", "failed", "weakened", "not_run"]

_HEADINGS = {"passed": "Tests passed", "failed": "Tests failed", "weakened": "Checks weakened", "not_run": "Not tested"}


class Verification(Struct, frozen=True):
    state: VerificationState
    command: str | None = None
    commit: str | None = None  # in a shared checkout, a snapshot of its files that only the run has
    reason: str | None = None
    changed_checks: tuple[str, ...] = ()  # the protected files that differ from their trusted version
    # The counts are None unless the runner reports each test. The lists of tests are truncated.
    passed_count: int | None = field(default=None, name="passed")
    failed_count: int | None = field(default=None, name="failed")
    skipped_count: int | None = field(default=None, name="skipped")
    failures: tuple[str, ...] = ()  # they newly fail or, if `weakened`, do not pass under the original checks
    already_failing: tuple[str, ...] = ()  # they also failed at the base commit
    flaky: tuple[str, ...] = ()  # they failed, and then passed
    reproductions: tuple[str, ...] = ()  # they failed on a `tests: fail` level


def format_verification_heading(verification: Verification) -> str:
    if verification.state == "not_run" or verification.command is None:
        return f"{_HEADINGS[verification.state]}: {verification.reason}"
    counts = {
        "passed": verification.passed_count,
        "failed": verification.failed_count,
        "skipped": verification.skipped_count,
    }
    totals = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    location = f" at {verification.commit[:10]}" if verification.commit else ""
    command = to_single_line(verification.command)
    return f"{_HEADINGS[verification.state]}: `{command}`{location}{totals and f' ({totals})'}."


def format_verification(verification: Verification) -> Iterator[str]:
    """Yield a heading, and then indented details."""
    yield format_verification_heading(verification)
    if verification.reason and verification.state != "not_run":
        yield f"  {verification.reason}"
    details = {"Already failed at the base commit": verification.already_failing, "Flaky": verification.flaky}
    if verification.state == "passed":
        details["Failed before the fix, and now pass"] = verification.reproductions
        details["Changed, and the originals still pass"] = verification.changed_checks
    yield from (f"  {label}: {format_path_list(names, 5)}" for label, names in details.items() if names)
