"""The live view in a terminal, where one key press decides an approval."""

import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.panel import Panel
from rich.text import Text

from bus import events as e
from bus.errors import QuestError
from bus.messages import DecideApproval
from bus.specs import USER
from bus.status import ApprovalStatus
from bus.text import escape_controls, format_count, strip_controls, to_single_line
from cli.progress.event_formatting import format_event
from cli.progress.levels_view import render_levels_view
from cli.progress.watcher import RunWatcher
from cli.project_client import format_user_identity
from coordinator.queries.run_view import RunView

_FRAME_SECONDS = 0.15
_KEY_DELAY_SECONDS = 0.5  # a key pressed sooner after a request appears was not meant for it
_SCROLLBACK_EVENTS = (
    e.AttemptFailed,
    e.LimitReached,
    e.AgentReplaced,
    e.MergeConflicted,
    e.WorkWithheld,
    e.VerifyFailed,
    e.VerificationRecorded,
    e.NoticeAdded,
)
_MAX_DETAIL_LINES = 6
_SHOW_CURSOR = b"\x1b[?25h"  # not written through rich, which a signal may interrupt in mid-frame


def run_live_view(watcher: RunWatcher, *, owner: bool, quiet: bool) -> None:
    """The last frame stays on the screen, unless `quiet` is set."""
    console = Console(highlight=False)
    footer = Text("Ctrl-C pauses the run." if owner else "Ctrl-C stops watching; the run goes on.", "dim")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the terminal is restored
    # Transient, so that Ctrl-C leaves no stale frame of working heroes.
    with _open_keyboard() as keyboard_fd, Live(console=console, auto_refresh=False, transient=True) as display:
        _draw_frames(watcher, display, keyboard_fd, footer)
    if not quiet:
        console.print(render_levels_view(watcher.get_status_window(), console.height - 1))


def _draw_frames(watcher: RunWatcher, display: Live, keyboard_fd: int | None, footer: Text) -> None:
    console, shown_id, shown_at = display.console, None, 0.0
    detail_lines: list[Text] = []
    while True:
        for _, event in watcher.iter_new_events():
            _print_to_scrollback(console, _format_scrollback_line(watcher.run, event))
        if not watcher.is_running:
            return
        window = watcher.get_status_window()
        pending = window.status.approvals
        if pending and pending[0].id != shown_id:
            detail_lines = _wrap_detail(console, pending[0])
            shown_id, shown_at = pending[0].id, time.monotonic()
        errors = [Text(strip_controls(watcher.error_message), "red")] if watcher.error_message else []
        prompt = _render_approval(pending, detail_lines, keyboard_fd is not None) if pending else footer
        bottom = Group(*errors, Text(), prompt)
        height = console.height - 1 - len(console.render_lines(bottom))
        display.update(Group(render_levels_view(window, height), bottom), refresh=True)
        key = _read_key(keyboard_fd)
        if pending and key in ("y", "a", "n") and time.monotonic() > shown_at + _KEY_DELAY_SECONDS:
            by, allowed = format_user_identity("live view"), key != "n"
            decision = DecideApproval(pending[0].run, pending[0].id, allowed, by, always=key == "a")
            try:
                watcher.client.send_request(decision)
            except QuestError as error:
                _print_to_scrollback(console, str(error))
        watcher.poll_coordinator(wait=False)


def _format_scrollback_line(run: RunView, event: e.Event) -> str | None:
    if isinstance(event, _SCROLLBACK_EVENTS) or (isinstance(event, e.MessageSent) and event.to == USER):
        return format_event(run, event)
    if isinstance(event, e.ApprovalDecided) and run.spec.approvals == "ask":
        detail = to_single_line(escape_controls(run.get_approval_request(event.id).detail), 100)
        reason = f", {to_single_line(event.reason)}" if event.reason else ""
        return f"{'Allowed' if event.allowed else 'Denied'} by {event.by}{reason}. {event.hero}: {detail}"
    return None


def _print_to_scrollback(console: Console, line: str | None) -> None:
    if line:
        console.print(Text(strip_controls(line).strip()))


def _wrap_detail(console: Console, approval: ApprovalStatus) -> list[Text]:
    """Return the lines for the panel. If they do not all fit, print the whole detail to the scrollback."""
    detail = escape_controls(approval.detail)
    lines = list(Text(detail.rstrip("\n")).wrap(console, console.width - 4))
    if len(lines) <= _MAX_DETAIL_LINES:
        return lines
    _print_to_scrollback(console, f"{approval.hero} asks to use {approval.tool}:\n{detail}")
    omitted = format_count(len(lines) - _MAX_DETAIL_LINES + 1, "more line")
    return [*lines[: _MAX_DETAIL_LINES - 1], Text(f"… {omitted}: scroll up to read it all", "bold yellow")]


def _render_approval(pending: list[ApprovalStatus], lines: list[Text], has_keyboard: bool) -> Panel:
    first, position = pending[0], f" (1 of {len(pending)})" if len(pending) > 1 else ""
    hint = "y allow · a allow this for the rest of the run · n deny" if has_keyboard else f"quest approve {first.id}"
    title = Text(f"{first.hero} asks to use {to_single_line(first.tool, 40)}{position}")
    return Panel(Group(*lines), title=title, title_align="left", subtitle=Text(hint), border_style="magenta")


@contextmanager
def _open_keyboard() -> Iterator[int | None]:
    """Yield stdin's descriptor in cbreak mode, or None in the background or if it is not a terminal."""
    try:
        fd = sys.stdin.fileno()
        saved_mode = termios.tcgetattr(fd) if os.tcgetpgrp(fd) == os.getpgrp() else None
    except OSError, termios.error:
        saved_mode = None
    if saved_mode is None:
        yield None
        return

    def handle_suspend(*_: object) -> None:
        """Restore the terminal on Ctrl-Z, until `fg`."""
        termios.tcsetattr(fd, termios.TCSANOW, saved_mode)
        os.write(sys.stdout.fileno(), _SHOW_CURSOR)
        os.kill(os.getpid(), signal.SIGSTOP)
        tty.setcbreak(fd)

    tty.setcbreak(fd)
    previous_handler = signal.signal(signal.SIGTSTP, handle_suspend)
    try:
        yield fd
    finally:
        signal.signal(signal.SIGTSTP, previous_handler)
        termios.tcsetattr(fd, termios.TCSAFLUSH, saved_mode)


def _read_key(keyboard_fd: int | None) -> str:
    """Wait for at most one frame. Pasted text is returned whole, so that it matches no key."""
    readable = select.select([] if keyboard_fd is None else [keyboard_fd], [], [], _FRAME_SECONDS)[0]
    return os.read(readable[0], 1024).decode(errors="replace").lower() if readable else ""
