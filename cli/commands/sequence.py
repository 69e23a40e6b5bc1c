"""`quest sequence`. Scripts poll `status`, so whatever reads definitions is imported lazily."""

from pathlib import Path
from typing import Annotated, Literal
lazy from json import dumps

from msgspec.structs import replace
from typer import Argument, Context, Exit, Option

from bus import limits
from bus.errors import UsageError
from bus.messages import AbortRun, ResumeRun
from bus.option_parsing import parse_duration_option, parse_name_list
from bus.system.environment import get_base_environment
from cli.actions.triggers import ensure_coordinator_for_triggers
from cli.commands import parameters
from cli.commands.parameters import DetachOption, JsonOption, LimitOption, add_group, create_app
from cli.commands.run_control import resume_and_follow, stop_and_report
from cli.commands.status import print_run_status, print_run_summaries
from cli.output import TableRow, print_json, print_line, print_listing, print_result, print_warning
from cli.progress.follow import launch_run
from cli.project_client import ProjectClient, get_client
from coordinator.triggers.state import load_publications
lazy from cli.actions import sequences
lazy from cli.actions.sequence_validation import validate_all_sequences, validate_sequence
lazy from cli.dashboard import open_dashboard
lazy from questlines.sequences.file_format import build_sequence_schema

app = create_app()
group = add_group(app, "sequence", help="Write, publish and run pipelines of stages.")

NameArgument = Annotated[str, Argument(help="A sequence's id or name.")]
NameFilter = Annotated[str | None, Argument(help="A sequence's id or name. All sequences by default.")]
RunArgument = Annotated[str | None, Argument(metavar="[RUN]", help="An id or a prefix. The latest by default.")]


@group.callback()
def ensure_coordinator(ctx: Context) -> None:
    ensure_coordinator_for_triggers(get_client(ctx))


@group.command("new")
def create_draft(
    ctx: Context,
    name: Annotated[str, Argument(help="Its name. Its id is the slug of the name.")],
    trigger: Annotated[str, Option(help="manual, schedule, file or poll.")] = "manual",
    json: JsonOption = False,
) -> None:
    """Write a working example, as a draft."""
    path = sequences.create_sequence_draft(get_client(ctx), name, trigger)
    text = f"Wrote {path}.\nEdit it, then `quest sequence validate {path.parent.name}` and `publish` it."
    print_result({"id": path.parent.name, "path": str(path)}, text, json=json)


@group.command("schema")
def print_schema(json: JsonOption = False) -> None:
    """Print the JSON Schema of sequence.json."""
    print_line(dumps(build_sequence_schema(), indent=None if json else 2))


@group.command("list")
def print_sequences(ctx: Context, json: JsonOption = False) -> None:
    """List the sequences: whether each can run, and when it next will."""
    listings = sequences.get_sequence_listings(get_client(ctx))
    print_listing(listings, _build_sequence_row, "No sequences. `quest sequence new NAME` writes one.", json=json)
    for listing in listings:
        if listing.problems and not json:
            print_line(f"\n{listing.problems[0]}\nSee `quest sequence validate {listing.id}`.")


@group.command("validate")
def validate_definitions(ctx: Context, name: NameFilter = None, json: JsonOption = False) -> None:
    """Check a definition and show what it would do. Nothing starts."""
    result = validate_all_sequences(get_client(ctx)) if name is None else validate_sequence(get_client(ctx), name)
    if json:
        print_json(result)
    else:
        for line in result.plan:
            print_line(line)
        for warning in (*result.warnings, *result.problems):
            print_warning(str(warning))
    raise Exit(0 if result.valid else UsageError.exit_code)


@group.command("publish")
def publish_sequence(
    ctx: Context,
    name: NameArgument,
    grant: Annotated[str | None, Option(metavar="a,b", help="The capabilities. By default, all it requests.")] = None,
    json: JsonOption = False,
) -> None:
    """Allow a sequence to run on this machine, and arm its trigger."""
    client = get_client(ctx)
    sequence_id = sequences.publish_sequence(client, name, parse_name_list(grant, "--grant"))
    for warning in validate_sequence(client, sequence_id).warnings:
        print_warning(warning)
    listing = next(listing for listing in sequences.get_sequence_listings(client) if listing.id == sequence_id)
    granted = "everything, with no sandbox" if listing.unsandboxed else ", ".join(listing.granted)
    print_result(
        listing, f"Published {sequence_id}, granting {granted}.\nNext: {listing.trigger_description}", json=json
    )


@group.command("draft")
def unpublish_sequence(ctx: Context, name: NameArgument, json: JsonOption = False) -> None:
    """Unpublish a sequence. A run that has started continues."""
    sequence_id = sequences.unpublish_sequence(get_client(ctx), name)
    print_result({"id": sequence_id, "state": "draft"}, f"{sequence_id} is a draft.", json=json)


@group.command("run")
def run_sequence(
    ctx: Context,
    name: NameArgument,
    inputs: Annotated[list[str] | None, Option("--input", metavar="NAME=FILE", help="One per declared input.")] = None,
    approvals: Annotated[Literal["ask", "auto"], Option(help="auto allows all that an unconfined stage asks.")] = "ask",
    detach: DetachOption = False,
    json: JsonOption = False,
) -> None:
    """Run a published sequence, and follow it."""
    client = get_client(ctx)
    with sequences.prepare_sequence_request(client, name, dict(map(_read_input, inputs or ()))) as request:
        request.spec = replace(request.spec, approvals=approvals)
        raise Exit(launch_run(client, request, detach=detach, json=json))


@group.command("runs")
def print_runs(ctx: Context, name: NameFilter = None, limit: LimitOption = 50, json: JsonOption = False) -> None:
    """List the runs of sequences, newest first."""
    client = get_client(ctx)
    if name is None:
        summaries = client.reader.list_runs(kind="sequence", limit=limit)
    else:
        sequence_id = name if name in load_publications(client.reader) else sequences.resolve_sequence_id(client, name)
        summaries = client.reader.list_runs(kind="sequence", source=sequence_id, limit=limit)
    print_run_summaries(summaries, json=json)


@group.command("status")
def print_status(ctx: Context, run: RunArgument = None, json: JsonOption = False) -> None:
    """Show a run's progress."""
    client = get_client(ctx)
    print_run_status(client, _find_run_id(client, run), json=json)


@group.command("cancel")
def cancel_run(ctx: Context, run: RunArgument = None, json: JsonOption = False) -> None:
    """End a run permanently, and release its workspace."""
    client = get_client(ctx)
    stop_and_report(client, AbortRun(_find_run_id(client, run)), json=json)


@group.command("resume")
def resume_run(
    ctx: Context,
    run: RunArgument = None,
    answer: parameters.AnswerOption = None,
    tokens: parameters.TokensOption = None,
    wall_clock: parameters.WallClockOption = None,
    detach: DetachOption = False,
    json: JsonOption = False,
) -> None:
    """Continue a parked run, and follow it."""
    client = get_client(ctx)
    run_id = _find_run_id(client, run)
    request = ResumeRun(run_id, get_base_environment(), tokens, parse_duration_option(wall_clock), answer)
    raise Exit(resume_and_follow(client, request, detach=detach, json=json))


@group.command("open")
def open_page(ctx: Context, run: Annotated[str | None, Argument(metavar="[RUN]", help="A run's id.")] = None) -> None:
    """Show the sequences, or one run, in the dashboard."""
    client = get_client(ctx)
    open_dashboard(client, "/sequences" if run is None else f"/runs/{client.reader.find_run(run).run}")


def _build_sequence_row(listing: sequences.SequenceListing) -> TableRow:
    return {
        "ID": listing.id,
        "NAME": listing.name,
        "TRIGGER": listing.trigger,
        "STAGES": listing.stages,
        "STATE": listing.state if listing.valid else f"{listing.state}, BROKEN",
        "NEXT": listing.trigger_description,
    }


def _find_run_id(client: ProjectClient, id_prefix: str | None) -> str:
    """Never default to a quest: `cancel` must not end a run that the user did not mean."""
    if id_prefix is None and not client.reader.list_runs(kind="sequence", limit=1):
        raise UsageError("No sequence has run in this project yet. See `quest sequence list`.")
    return client.reader.find_run(id_prefix, "sequence").run


def _read_input(assignment: str) -> tuple[str, bytes]:
    name, _, file_name = assignment.partition("=")
    path = Path(file_name).expanduser()
    if not file_name or not path.is_file():
        raise UsageError(f"--input {assignment} names no file. Write it like --input order.json=path/to/file.json.")
    if path.stat().st_size > limits.MAX_ARTIFACT_BYTES:
        raise UsageError(f"{file_name} is over the limit of {limits.MAX_ARTIFACT_BYTES // limits.MB} MB.")
    return name, path.read_bytes()
