"""Following a run until it ends or parks. The functions that return an int return the command's exit code."""

import os
import sys
import time
from collections.abc import Callable

from bus.messages import PauseRun, StartRun
from bus.system.environment import get_base_environment
from cli.output import print_json, print_line, print_warning
from cli.progress.summary import format_run_summary
from cli.progress.watcher import RunWatcher
from cli.project_client import ProjectClient
from coordinator.queries.run_view import RunView
lazy from cli.progress.event_formatting import format_event
lazy from cli.progress.live_view import run_live_view

_POLL_INTERVAL_SECONDS = 0.04  # so that a fast run is read in batches, which leaves the CPUs to the heroes
_EXIT_NEEDS_USER = 3
_EXIT_INTERRUPTED = 130


def launch_run(client: ProjectClient, request: StartRun, *, detach: bool, json: bool, quiet: bool = False) -> int:
    """Start a run, and follow it unless `detach` is set."""
    try:
        if archive_notice := client.send_request(request).text:
            print_warning(archive_notice)
    except KeyboardInterrupt:
        client.send_request(request)  # it may not have arrived, and there must be a run to pause
        return _pause_and_report(client, request.run, json=json)
    if detach:
        return report_detached(client, request.run, json=json)
    return follow_run(client, request.run, json=json, owner=True, replay=True, quiet=quiet)


def follow_run(
    client: ProjectClient, run_id: str, *, json: bool, owner: bool = False, replay: bool = False, quiet: bool = False
) -> int:
    """With `owner`, Ctrl-C pauses the run. `replay` shows past events. `quiet` omits the summary of a success."""
    try:
        watcher = RunWatcher(client, run_id, env=get_base_environment(), from_start=replay)
        if json:
            wait_for_run_end(watcher)
        elif is_capable_terminal():
            run_live_view(watcher, owner=owner, quiet=quiet)
        else:
            wait_for_run_end(watcher, _print_new_events)
    except KeyboardInterrupt:
        return _pause_and_report(client, run_id, json=json) if owner else _EXIT_INTERRUPTED
    return 0 if quiet and not get_exit_code(watcher.run) else _report_outcome(watcher, json=json)


def wait_for_run_end(watcher: RunWatcher, advance: Callable[[RunWatcher], None] = RunWatcher.reload_if_stopped) -> None:
    """Call `advance`, which must read the log, whenever the run may have changed. Print each new error once."""
    printed_errors: set[str] = set()
    while True:
        advance(watcher)
        for message in watcher.get_error_messages() - printed_errors:
            print_warning(message)
        printed_errors = watcher.get_error_messages()
        if not watcher.is_running:
            return
        time.sleep(_POLL_INTERVAL_SECONDS)
        watcher.poll_coordinator(wait=True)


def _print_new_events(watcher: RunWatcher) -> None:
    if lines := [line for _, event in watcher.iter_new_events() if (line := format_event(watcher.run, event))]:
        print_line("\n".join(lines))


def _pause_and_report(client: ProjectClient, run_id: str, *, json: bool) -> int:
    watcher = RunWatcher(client, run_id)
    if watcher.run.is_active:
        print_warning("Pausing…")
        client.send_request(PauseRun(run_id))
    watcher.wait_while_stopping()
    return _report_outcome(watcher, json=json)


def report_detached(client: ProjectClient, run_id: str, *, json: bool) -> int:
    if json:
        watcher = RunWatcher(client, run_id)
        watcher.refresh_state()  # once the coordinator replies, the first hosts have pids
        print_json(watcher.get_status())
    else:
        print_line(f"Run {run_id} is under way. Follow it with `quest watch {run_id}`.")
    return 0


def _report_outcome(watcher: RunWatcher, *, json: bool) -> int:
    if json:
        print_json(watcher.get_status())
    else:
        print_line(format_run_summary(watcher.run))
    return get_exit_code(watcher.run)


def get_exit_code(run: RunView) -> int:
    if run.result == "succeeded":
        return 0
    return _EXIT_NEEDS_USER if run.result == "incomplete" or run.state == "parked" else 1


def is_capable_terminal() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
