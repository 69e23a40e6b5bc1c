"""What follows from a merge: the level goes on to `verify`, or some seats get their work back."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from bus import events as e
from bus.failures import WithheldPath
from bus.merge_feedback import CONFLICT_TEMPLATE, format_withheld_instructions
from bus.specs import EVERYONE
from bus.text import format_path_list
from coordinator.core.state import Run
from coordinator.core.transaction import Transaction

type ReturnPolicy = Callable[[str, Sequence[WithheldPath]], bool]  # whether the seat must first deal with the paths


class MergeConflict(Struct, frozen=True):
    files: tuple[str, ...]
    is_repeated: bool  # the seat's worktree already held this conflict


class SeatMerge(Struct, frozen=True):
    """The seat's work is on the run's branch, except for `withheld`, unless it was returned or has a conflict."""

    seat: str
    withheld: tuple[WithheldPath, ...] = ()
    is_returned: bool = False
    conflict: MergeConflict | None = None
    forbidden_edits: tuple[str, ...] = ()  # on a read-only level; in a shared checkout, `seat` is EVERYONE


def list_seats_to_merge(run: Run) -> list[str]:
    progress = run.current
    return [*(name for name in progress.members if name not in progress.blocked_seats), *progress.mail_seats]


def build_return_policy(run: Run) -> ReturnPolicy:
    """A hero is told of each path once, and at most once per level. The policy may be called on another thread."""
    progress = run.current
    # Another attempt would repeat the level's effects.
    excluded_seats = set(run.seats if progress.level.effects == "external" else progress.returned_seats)
    known = {name: set(run.withheld.get(run.get_worktree_owner(name), ())) for name in run.seats}
    return lambda seat_name, withheld: (
        seat_name not in excluded_seats and any(item.kind != "submodule" for item in set(withheld) - known[seat_name])
    )


def finish_merge(tx: Transaction, merges: list[SeatMerge], commit: str | None) -> None:
    run = tx.run
    for merge in merges:
        if merge.conflict:
            _return_conflict(tx, merge.seat, merge.conflict)
        elif run.current.level.read_only:
            _report_forbidden_edits(tx, merge)
        elif merge.is_returned or merge.withheld != run.withheld.get(run.get_worktree_owner(merge.seat), ()):
            tx.emit(e.WorkWithheld(merge.seat, run.level_number, merge.withheld, merge.is_returned))
            if merge.is_returned and merge.seat in run.current.mail_seats:
                _send_mail(tx, merge.seat, format_withheld_instructions(merge.withheld))
    if run.phase == "merging":
        tx.emit(e.WorkMerged(run.level_number, commit))


def _return_conflict(tx: Transaction, seat_name: str, conflict: MergeConflict) -> None:
    progress, level_number, files = tx.run.current, tx.run.level_number, ", ".join(conflict.files)
    # A merge that is repeated after a crash finds its own conflict, which no hero has seen yet.
    is_unresolved = conflict.is_repeated and seat_name in progress.conflicted_seats
    tx.emit(e.MergeConflicted(seat_name, level_number, conflict.files))
    reason = f"it left a merge conflict unresolved in {files}"
    if seat_name in progress.members:
        if is_unresolved:
            tx.emit(e.CheckedIn(seat_name, level_number, "blocked", "coordinator", reason))
    elif is_unresolved:
        tx.emit(e.MergeAbandoned(seat_name, level_number))
        tx.emit(e.NoticeAdded(f"The edits that {seat_name} made for its mail were not merged: {reason}."))
    else:
        _send_mail(tx, seat_name, f"Your last turn's edits were not merged: {CONFLICT_TEMPLATE.format(files)}.")


def _report_forbidden_edits(tx: Transaction, merge: SeatMerge) -> None:
    title, paths = tx.run.current.level.title, format_path_list(merge.forbidden_edits)
    if merge.seat == EVERYONE:  # they may be the user's
        notice = f"'{title}' is read-only, but {paths} changed in the checkout. Nothing was undone."
    else:
        notice = f"'{title}' is read-only, so the edits of {merge.seat} to {paths} were not merged."
    if paths and notice not in tx.run.notices:
        tx.emit(e.NoticeAdded(notice))
        _send_mail(tx, merge.seat, notice, wakes=False)


def _send_mail(tx: Transaction, seat_name: str, text: str, *, wakes: bool = True) -> None:
    tx.emit(e.MessageSent("coordinator", seat_name, text, f"merge-{len(tx.run.mail)}", wakes=wakes))
