"""The summary of a stopped run: how it ended, what was blocked, and where the results are."""

import sys
import time
from collections.abc import Iterator
lazy import shutil
lazy import textwrap

from msgspec.structs import replace

from bus.durations import format_duration
from bus.limits import MAX_TEXT_BYTES
from bus.output_excerpts import to_failure_line
from bus.specs import USER
from bus.system.project import RunPaths
from bus.text import TEXT_ENCODING, escape_controls, format_count, to_single_line
from bus.verification import format_verification
from coordinator.queries.run_view import RunView

_MAX_SECTION_LINES = 40
_MAX_LISTED_SEATS = 3  # a reason that more seats share is printed once


def format_run_summary(run: RunView) -> str:
    state: str = run.state
    verification = run.verification
    if verification.reason and verification.reason in (run.reason or ""):
        verification = replace(verification, reason=None)
    if state == "cleared" and run.blocked_count:
        state = f"incomplete, with {format_count(run.blocked_count, 'blocked check-in')}"
    elif run.result == "incomplete":
        state = (
            f"incomplete, with {'weakened checks' if verification.state == 'weakened' else 'work that was not merged'}"
        )
    cleared_count = sum(level.state == "cleared" for level in run.iter_levels())
    duration = format_duration(run.get_elapsed_seconds(time.time()))
    progress = f"{cleared_count} of {format_count(run.level_count, 'level')} cleared in {duration}"
    usage = format_token_usage(run.tokens, run.cost)
    mail = [f"  {mail.sender}: {to_single_line(mail.text, 1000)}" for mail in run.list_messages() if mail.to == USER]
    lines = [
        _format_deliverable(run),
        "\n" + _wrap_text(f"{to_single_line(run.name)}: {state}. {progress}{usage and f', {usage}'}."),
        run.reason and _wrap_text(run.reason),
        *map(_wrap_text, format_verification(verification) if run.is_expected_to_be_tested else ()),
        *_format_section("Blocked", list(map(_wrap_text, _iter_blocked_lines(run)))),
        *_format_section("Denied requests", list(map(_wrap_text, _iter_denied_lines(run))), "quest events"),
        *_format_section("Mail for you", list(map(_wrap_text, mail)), "quest chat"),
        *run.notices,
        *_iter_result_lines(run, run.paths),
        run.state == "parked" and f"Go on with `quest resume {run.id}`.",
    ]
    return "\n".join(line for line in lines if line)


def format_token_usage(tokens: int, cost: float, budget: int | None = None) -> str:
    if not tokens and not budget:
        return ""
    return f"{tokens:,}{f' of {budget:,}' if budget else ''} tokens{f', ${cost:,.2f}' if cost >= 0.005 else ''}"


def _format_deliverable(run: RunView) -> str | None:
    path = run.find_deliverable()
    if path is None or not path.is_file():
        return None
    with path.open(encoding=TEXT_ENCODING, errors="replace") as file:
        text = file.read(MAX_TEXT_BYTES).strip() + ("\n… the file has more." if file.read(1) else "")
    return f"\n━━ {run.spec.deliverable} ━━\n{text}"


def _iter_blocked_lines(run: RunView) -> Iterator[str]:
    for level in (level for level in run.iter_levels() if level.blocked_count):
        seats_by_reason: dict[str, list[str]] = {}
        for member in level.list_members():
            if member.outcome == "blocked":
                seats_by_reason.setdefault(to_failure_line(member.reason or "", 1000), []).append(member.hero)
        for reason, seats in seats_by_reason.items():
            labels = seats if len(seats) <= _MAX_LISTED_SEATS else [f"{seats[0]} and {len(seats) - 1} others"]
            yield from (f"  level {level.number}, {label}: {reason}" for label in labels)


def _iter_denied_lines(run: RunView) -> Iterator[str]:
    for _, request, decision in run.list_approval_history():
        if decision and not decision.allowed:
            action = to_single_line(escape_controls(f"{request.tool}: {request.detail}"), 200)
            cause = to_single_line(decision.reason or decision.by)
            yield f"  level {request.level}, {request.hero}: {action} ({cause})"


def _iter_result_lines(run: RunView, paths: RunPaths) -> Iterator[str]:
    finished_levels = map(run.get_level, range(run.finished_count, 0, -1))
    if deliverable := run.find_deliverable():
        yield f"Deliverable: {deliverable}"
    elif run.state == "cleared" and (last := next((level for level in finished_levels if level.has_opened), None)):
        results = (
            paths.artifacts / last.get_attempt_subdirectory(member.hero, member.attempts) / name
            for member in last.list_members()
            for name in dict.fromkeys(filter(None, (member.result, *last.spec.writes)))
        )
        yield from _format_section("Results", [f"  {path}" for path in results if path.is_file()])
    if run.spec.isolation and paths.worktrees.exists():
        if run.has_merged_work and run.merge_objection:
            yield f"The work is on the branch {run.branch}. Review it: `quest merge` takes it only with --force."
        elif run.has_merged_work:
            yield f"The work is on the branch {run.branch}. Bring it in with `quest merge {run.id}`."
        yield f"Worktrees: {paths.worktrees}"
    if paths.artifacts.exists() and not run.spec.planning:
        yield f"Every attempt's files: {paths.artifacts}"


def _format_section(heading: str, lines: list[str], command: str = "quest status --json") -> list[str]:
    """Truncate `lines`, with a pointer to the `command` that prints them all."""
    if (omitted_count := len(lines) - _MAX_SECTION_LINES) > 0:
        lines = [*lines[:_MAX_SECTION_LINES], f"  … and {omitted_count:,} more: see `{command}`"]
    return [f"{heading}:", *lines] if lines else []


def _wrap_text(text: str) -> str:
    """Wrap only for a terminal, which would otherwise break `text` in the middle of a word."""
    if not sys.stdout.isatty():
        return text
    width, indent = shutil.get_terminal_size().columns, "    " if text.startswith(" ") else ""
    return textwrap.fill(text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
