"""What follows from a level's `tests` and `verify`."""

from msgspec import Struct

from bus import events as e
from bus.verification import Verification
from coordinator.core import barrier
from coordinator.core.transaction import Transaction


class CheckResult(Struct, frozen=True):
    verification: Verification
    feedback: str = ""  # for the heroes, if it failed
    is_reproduction: bool = False  # a `tests: fail` level has shown the bug


def finish_checks(tx: Transaction, results: list[CheckResult]) -> None:
    """A weakened check is for the user to review. Sending the heroes back would invite them to hide it better."""
    run, progress = tx.run, tx.run.current
    for result in results:
        if result.verification.state != "failed":
            tx.emit(e.VerificationRecorded(run.level_number, result.verification, result.is_reproduction))
            continue
        reopened = progress.reopen_count < progress.level.retries
        tx.emit(e.VerifyFailed(run.level_number, result.feedback, reopened, result.verification))
        if not reopened:
            check = "verify" if result.verification.command == progress.level.verify else "its tests"
            tx.stop_run(
                "parked",
                "verify_failed",
                f"'{progress.level.title}' does not pass {check}: {result.verification.reason}",
            )
        return
    barrier.complete_level(tx)
