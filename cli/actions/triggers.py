"""What sequences and jobs share: describing a trigger, changing its consent, and keeping its coordinator running."""

import os
from collections import Counter
lazy from zoneinfo import ZoneInfoNotFoundError

from msgspec import Struct
lazy from tzlocal import get_localzone_name

from bus.admin_messages import PublishSequence, RevokeConsent
from bus.errors import UnreachableError, UsageError
from bus.system import daemon
from bus.system.environment import SEAT_VARIABLE
from bus.text import format_count
from cli.output import format_local_time, print_warning
from cli.project_client import ProjectClient
from coordinator.triggers import state as triggers
from questlines.sequences.compiled_triggers import FileTrigger, ManualTrigger, PollTrigger


class TriggerSummary(Struct):
    armed: bool = False
    next_due_at: float | None = None  # the next firing of a schedule, or request of a poll
    description: str = ""  # when it next fires, or why it is disarmed


def summarize_trigger(client: ProjectClient, consent: triggers.Consent, disarm_reason: str | None) -> TriggerSummary:
    """`disarm_reason` is whatever in the project's files keeps the trigger from firing."""
    trigger, state = triggers.get_effective_trigger(consent), triggers.load_trigger_state(client.reader, consent)
    if reason := disarm_reason or (state.disarm_reason and f"{state.disarm_reason} Publish it again to arm it."):
        return TriggerSummary(description=f"disarmed: {reason}")
    if trigger == ManualTrigger():
        return TriggerSummary(description="when you run it")
    due_at = None if isinstance(trigger, FileTrigger) else state.due_at
    key, unfinished = triggers.get_consent_key(consent), client.reader.list_unfinished_runs()
    if runs := [run for run in unfinished if triggers.format_consent_key(run.kind, run.source) == key]:
        text = f"not before run {runs[0].run} is over (it is {runs[0].state})"
    elif isinstance(trigger, FileTrigger):
        text = f"on a change in {', '.join(trigger.paths)}"
    else:
        text = "polls at " if isinstance(trigger, PollTrigger) else ""
        text += format_local_time(due_at) if due_at else "never"
    for run_id, change_count in Counter(state.deferred_changes.values()).items():
        text += f"; waiting for the next firing: {format_count(change_count, 'change')} made during run {run_id}"
    return TriggerSummary(True, due_at, f"{text}; last time: {state.last_error}" if state.last_error else text)


def update_consent(client: ProjectClient, request: PublishSequence | RevokeConsent) -> None:
    """Send `request`, and print its effect on each run that depends on the consent."""
    for affected in client.send_request(request).affected_runs:
        if affected.state == "aborted":
            print_warning(f"Aborted run {affected.run}, which had not begun.")
        else:
            hint = f"`quest abort {affected.run}` ends it."
            print_warning(f"Run {affected.run} is {affected.state}, and keeps what it was granted. {hint}")


def get_local_timezone() -> str | None:
    """This is stored with a schedule, so that its times do not depend on who starts the coordinator."""
    try:
        return get_localzone_name()
    except ZoneInfoNotFoundError, ValueError:
        raise UsageError("This machine's time zone has no name. Give a timezone, like Europe/Paris.") from None


def ensure_coordinator_for_triggers(client: ProjectClient) -> None:
    """Start the coordinator if a trigger is armed, since after a crash or a reboot nothing else may have."""
    if SEAT_VARIABLE in os.environ:  # triggered runs would inherit a hero's environment
        return
    if any(triggers.is_armed(client.reader, consent) for consent in triggers.load_consents(client.reader).values()):
        try:
            os.close(daemon.ensure_coordinator(client.project))
        except UnreachableError as error:
            print_warning(f"No trigger can fire. {error}")
