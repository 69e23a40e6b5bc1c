"""The toolkit verbs. A verb returns its output, or raises QuestError.

Command names, parameter names, docstrings and `help` are public: they are also the MCP tools' schemas.
"""

import os
from typing import Annotated, Any

import typer
from typer import Argument, Context, Option

from bus import messages
from bus.errors import UsageError
from bus.option_parsing import parse_duration_option
from bus.specs import Outcome
from bus.text import strip_controls
from bus.wire import encode_json, generate_idempotency_key
from heroes.prompts import format_mailbox
from heroes.toolkit.caller import VerbCaller
from heroes.toolkit.status_formatting import STATUS_LEVEL_RADIUS, format_plan_status, format_status_window

_APP_OPTIONS: dict[str, Any] = {"add_completion": False, "rich_markup_mode": None}
_FREE_TEXT = {"ignore_unknown_options": True}  # a brief or a message may begin with a dash

toolkit_app = typer.Typer(**_APP_OPTIONS)
level_app = typer.Typer(help="Read, advance and author the questline.", **_APP_OPTIONS)
stage_app = typer.Typer(help="Declare how a stage ended.", **_APP_OPTIONS)
toolkit_app.add_typer(level_app, name="quest_level")
toolkit_app.add_typer(stage_app, name="stage")

LevelNumberArgument = Annotated[int, Argument(help="The level, counting from 1.")]
ReasonArgument = Annotated[str | None, Argument(help="In a sentence, for the party and the user.")]
BriefFileOption = Annotated[str | None, Option(help="Read the brief from this file; - is stdin.")]
RosterOption = Annotated[str | None, Option(help="Who plays it, as a,b. Everyone by default.")]
VerifyOption = Annotated[str | None, Option(help="A command that the party's combined work must pass.")]
TestsOption = Annotated[
    str | None, Option(help="pass: the project's tests must pass. fail: a new test must fail. Or none.")
]
ReadOnlyOption = Annotated[
    bool | None, Option("--read-only/--no-read-only", help="Edits to the repository are not merged.")
]
OnBlockedOption = Annotated[str | None, Option(help="advance, or park to wait for the user when a hero is blocked.")]
TimeoutOption = Annotated[str | None, Option(help="How long an attempt may take, such as 45m.")]
RetriesOption = Annotated[int | None, Option(help="How often a failed attempt is tried again.")]


def _get_caller(ctx: Context) -> VerbCaller:
    caller: VerbCaller = ctx.obj
    return caller


@level_app.command("status")
def show_status(ctx: Context, json: Annotated[bool, Option("--json", help="Print the raw state.")] = False) -> str:
    """Show the questline, the current level and who has checked in."""
    caller = _get_caller(ctx)
    if json:
        return caller.send_request(messages.GetStatusJson(caller.run_id, caller.host_id)).text
    window = caller.send_request(messages.GetStatus(caller.run_id, caller.host_id, STATUS_LEVEL_RADIUS)).window
    return format_status_window(window) if window.status.run else format_plan_status(window.status)


@level_app.command("start")
def start_questline(ctx: Context, questline: Annotated[str, Argument(help="A template's name.")]) -> str:
    """Begin a questline."""
    return _get_caller(ctx).start_questline(questline)


@level_app.command("complete")
def complete_level(
    ctx: Context,
    blocked: Annotated[str | None, Option(metavar="WHY", help="You could not finish.")] = None,
    nothing: Annotated[bool, Option("--nothing", help="The level held no work for you.")] = False,
    note: Annotated[str | None, Option(help="What the others should know.")] = None,
) -> str:
    """Check in on your level."""
    if blocked is None:
        return _check_in(ctx, "nothing" if nothing else "complete", note)
    if nothing:
        raise UsageError("Choose one of --blocked and --nothing.")
    return _check_in(ctx, "blocked", f"{blocked} ({note})" if note else blocked)


@level_app.command("abort")
def abort_questline(ctx: Context) -> str:
    """End the questline early, for the whole party."""
    caller = _get_caller(ctx)
    return caller.send_request(messages.AbortRun(caller.require_run_id(), caller.host_id)).text


@level_app.command("add", context_settings=_FREE_TEXT)
def add_level(
    ctx: Context,
    title: Annotated[str, Argument(help="A short title for the level.")],
    brief: Annotated[str | None, Argument(help="A one-line summary, then the instructions.")] = None,
    brief_file: BriefFileOption = None,
    roster: RosterOption = None,
    verify: VerifyOption = None,
    tests: TestsOption = None,
    read_only: ReadOnlyOption = None,
    on_blocked: OnBlockedOption = None,
    timeout: TimeoutOption = None,
    retries: RetriesOption = None,
) -> str:
    """Append a level."""
    if brief is None and brief_file is None:
        raise UsageError("Give the brief: what the level is for, and how to do it.")
    return _edit_levels(ctx, "add")


@level_app.command("edit")
def edit_level(
    ctx: Context,
    index: LevelNumberArgument,
    title: Annotated[str | None, Option(help="A new title.")] = None,
    brief: Annotated[str | None, Option(help="A new brief.")] = None,
    brief_file: BriefFileOption = None,
    roster: RosterOption = None,
    verify: VerifyOption = None,
    tests: TestsOption = None,
    read_only: ReadOnlyOption = None,
    on_blocked: OnBlockedOption = None,
    timeout: TimeoutOption = None,
    retries: RetriesOption = None,
) -> str:
    """Revise a level."""
    return _edit_levels(ctx, "edit")


@level_app.command("remove")
def remove_level(ctx: Context, index: LevelNumberArgument) -> str:
    """Retract a level that has not begun."""
    return _edit_levels(ctx, "remove")


@level_app.command("ready")
def mark_plan_ready(ctx: Context) -> str:
    """Say that the plan is ready to launch."""
    return _edit_levels(ctx, "ready")


@stage_app.command("complete")
def report_stage_complete(
    ctx: Context,
    note: ReasonArgument = None,
    result: Annotated[str | None, Option(help="The artifact that holds the result.")] = None,
) -> str:
    """Done, and the artifacts are in place."""
    return _check_in(ctx, "complete", note, result and _resolve_artifact(_get_caller(ctx), result))


@stage_app.command("blocked", context_settings=_FREE_TEXT)
def report_stage_blocked(ctx: Context, why: Annotated[str, Argument(help="What is needed to go on.")]) -> str:
    """The stage cannot continue without the user."""
    return _check_in(ctx, "blocked", why)


@stage_app.command("nothing", context_settings=_FREE_TEXT)
def report_stage_nothing(ctx: Context, why: ReasonArgument = None) -> str:
    """There was nothing to do."""
    return _check_in(ctx, "nothing", why)


@stage_app.command("push")
def push_branch(
    ctx: Context,
    paths: Annotated[list[str] | None, Argument(help="In the user's checkout, the files that you changed.")] = None,
    message: Annotated[str | None, Option("--message", help="The commit message.")] = None,
) -> str:
    """Have the coordinator commit and push the run's branch."""
    caller = _get_caller(ctx)
    request = messages.PushBranch(caller.require_host_id(), caller.turn_id, _to_workspace_paths(caller, paths), message)
    return caller.send_request(request).text


@toolkit_app.command("quest_msg", context_settings=_FREE_TEXT)
def send_message(
    ctx: Context,
    to: Annotated[str, Argument(help="A hero, which wakes it; `all`; or `you`, the user.")],
    text: Annotated[list[str], Argument(help="The message; - reads it from stdin.")],
) -> str:
    """Send a message."""
    caller = _get_caller(ctx)
    message = caller.read_text("-") if text == ["-"] else " ".join(text)
    request = messages.SendMessage(caller.require_run_id(), generate_idempotency_key(), to, message, caller.host_id)
    return caller.send_request(request).text


@toolkit_app.command("quest_inbox")
def read_inbox(
    ctx: Context,
    include_read: Annotated[bool, Option("--all", help="What you have already had, too.")] = False,
    json: Annotated[bool, Option("--json", help="Print a JSON list.")] = False,
) -> str:
    """Read your new mail."""
    caller = _get_caller(ctx)
    mailbox = caller.send_request(
        messages.FetchMail(caller.require_host_id(), generate_idempotency_key(), include_read)
    )
    return encode_json(mailbox.mail).decode() if json else strip_controls(format_mailbox(mailbox)) or "No new mail."


@toolkit_app.command("quest_claim")
def claim_paths(
    ctx: Context,
    paths: Annotated[list[str] | None, Argument(help="Files or directories.")] = None,
    release: Annotated[bool, Option("--release", help="Give these up, or with no paths, all.")] = False,
) -> str:
    """Tell the party which files you are working on. It fails if another hero has one."""
    caller = _get_caller(ctx)
    if not paths and not release:
        raise UsageError("Name the paths to claim.")
    relative_paths = _to_workspace_paths(caller, paths)
    return caller.send_request(messages.ClaimPaths(caller.require_host_id(), relative_paths, release)).text


def _check_in(ctx: Context, outcome: Outcome, reason: str | None, result: str | None = None) -> str:
    caller = _get_caller(ctx)
    return caller.send_request(messages.CheckIn(caller.require_host_id(), caller.turn_id, outcome, reason, result)).text


def _to_workspace_paths(caller: VerbCaller, paths: list[str] | None) -> list[str]:
    return [os.path.relpath(os.path.join(caller.cwd, path), caller.workspace) for path in paths or []]


def _resolve_artifact(caller: VerbCaller, name: str) -> str:
    """Return `name` as a path relative to the attempt directory."""
    for base_directory in (caller.attempt_directory, caller.cwd):
        path = os.path.realpath(os.path.join(base_directory or "", name))
        if caller.attempt_directory and path.startswith(caller.attempt_directory + os.sep) and os.path.isfile(path):
            return os.path.relpath(path, caller.attempt_directory)
    raise UsageError(f"{name} is not a file in the attempt's directory, $CRYSTL_STAGE_DIR.")


def _edit_levels(ctx: Context, action: Any) -> str:
    """Send the level fields that are set in `ctx.params`."""
    caller = _get_caller(ctx)
    changes = {name: value for name, value in ctx.params.items() if value is not None}
    if "brief_file" in changes:
        if "brief" in changes:
            raise UsageError("Give the brief once: as text, or as --brief-file.")
        changes["brief"] = caller.read_text(changes.pop("brief_file"))
    if "roster" in changes:
        changes["roster"] = [name.strip() for name in changes["roster"].split(",") if name.strip()]
    if "timeout" in changes:
        changes["timeout"] = parse_duration_option(changes["timeout"])
    if changes.get("tests") == "none":
        changes["tests"] = None
    index = changes.pop("index", 0)
    request = messages.EditLevels(caller.run_id, generate_idempotency_key(), action, index, changes, caller.host_id)
    return caller.send_request(request).text
