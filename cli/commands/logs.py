"""`quest events` and `quest logs`."""

from itertools import batched
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from bus.errors import UsageError, format_suggestion
from bus.events import Event, RunCreated
from bus.text import to_single_line
from bus.wire import encode_json, expand_structs
from cli.commands.parameters import JsonOption, RunArgument, create_app
from cli.output import format_local_time, print_json, print_line
from cli.progress.watcher import RunWatcher
from cli.project_client import get_client
from heroes.transcript import get_rotated_log_path

app = create_app()

_EVENTS_PER_WRITE = 1000


@app.command("events")
def print_events(
    ctx: Context,
    run: RunArgument = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Continue until the run stops.")] = False,
    json: JsonOption = False,
) -> None:
    """Print a run's log, one event per line."""
    client = get_client(ctx)
    watcher = RunWatcher(client, client.reader.find_run(run).run, from_start=True)
    print_records = print_json if json else lambda *records: print_line("\n".join(map(_format_record, records)))
    print_records(_build_record(1, watcher.run.created, RunCreated(watcher.run.spec)))
    while True:
        records = (_build_record(watcher.run.seq, time, event) for time, event in watcher.iter_new_events())
        for batch in batched(records, _EVENTS_PER_WRITE, strict=False):
            print_records(*batch)
        if not (follow and watcher.is_running):
            return
        watcher.poll_coordinator(wait=True)


@app.command("logs")
def print_transcripts(
    ctx: Context,
    run: RunArgument = None,
    hero: Annotated[str | None, Option(help="Only this seat's transcript.")] = None,
    tail: Annotated[int, Option(min=0, help="Only this many last lines of each; 0 for all.")] = 0,
    json: JsonOption = False,
) -> None:
    """Print the heroes' transcripts."""
    reader = get_client(ctx).reader
    view = reader.open_run(reader.find_run(run).run, from_start=True)
    seats = [seat.name for seat in view.spec.seats]
    if hero is not None and hero not in seats:
        raise UsageError(f"There is no '{hero}' in this party.{format_suggestion(hero, seats)}")
    selected = [hero] if hero else seats
    transcripts = ((seat, _read_transcript(view.paths.get_transcript_path(seat), tail)) for seat in selected)
    if json:
        print_json(dict(transcripts))
        return
    for seat, text in transcripts:
        print_line(text.strip("\n") if hero else f"━━ {seat} ━━\n{text.strip() or '(nothing)'}\n")


def _build_record(seq: int, time: float, event: Event) -> dict[str, Any]:
    return {"seq": seq, "time": time, "type": event.__struct_config__.tag, **expand_structs(event)}


def _format_record(record: dict[str, Any]) -> str:
    seq, time, event_type = record.pop("seq"), record.pop("time"), record.pop("type")
    fields = " ".join(f"{name}={encode_json(value).decode()}" for name, value in record.items() if value is not None)
    return f"{seq:>5} {format_local_time(time, '%H:%M:%S')} {event_type} {to_single_line(fields, 300)}"


def _read_transcript(path: Path, tail: int) -> str:
    content = b"".join(part.read_bytes() for part in (get_rotated_log_path(path), path) if part.exists())
    text = content.decode(errors="replace")
    return "\n".join(text.rstrip("\n").rsplit("\n", tail)[-tail:]) if tail else text
