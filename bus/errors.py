"""Errors whose message is shown to the user. Any other exception is a bug.

Each class has a `code`, which a `Refusal` carries across the bus so that the client raises the same class.
"""

from collections.abc import Iterable
lazy from difflib import get_close_matches


class QuestError(Exception):
    """An operation failed. The message gives the cause and the next step."""

    code = "failed"
    exit_code = 1


class UsageError(QuestError):
    """The command, or a definition that it names, is invalid. Nothing was changed."""

    code = "usage"
    exit_code = 2


class RunFinishedError(QuestError):
    """The run has ended, and accepts no more changes."""

    code = "run_finished"


class StaleRequestError(QuestError):
    """The request comes from a host that has lost its seat, or from a turn that is over."""

    code = "stale_request"


class StoreError(QuestError):
    """The SQLite store cannot be read or written."""

    code = "store"


class UnreachableError(QuestError):
    """No coordinator replied. Only the client raises this."""


class VersionError(QuestError):
    """The other end of the bus is another version of quest."""


ERROR_TYPES = {
    error_type.code: error_type
    for error_type in (QuestError, UsageError, RunFinishedError, StaleRequestError, StoreError)
}


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return a sentence to append to an error about an unknown `name`, or "" if no candidate is similar."""
    by_folded_name = {candidate.casefold(): candidate for candidate in candidates}
    matches = get_close_matches(name.casefold(), by_folded_name, n=1)
    return f" Did you mean '{by_folded_name[matches[0]]}'?" if matches else ""
