"""`quest approvals`, `approve` and `deny`."""

import time
from typing import Annotated

from typer import Argument, Context, Option

from bus.durations import format_duration
from bus.errors import UsageError
from bus.status import ApprovalStatus
from bus.text import escape_controls, to_single_line
from cli.actions.run_control import decide_approval, list_pending_approvals
from cli.commands.parameters import JsonOption, create_app
from cli.output import print_line, print_result
from cli.project_client import ProjectClient, format_user_identity, get_client, require_user
lazy from heroes.auto_approval import split_simple_command

app = create_app()

IdArgument = Annotated[str, Argument(metavar="ID", help="From `quest approvals`.")]
ReasonOption = Annotated[str, Option(help="It is logged, and sent to a hero that is denied.")]
AlwaysOption = Annotated[bool, Option("--always", help="Allow exactly this for the rest of the run.")]
PrefixOption = Annotated[
    str | None, Option(metavar="WORDS", help="Allow commands that start with these words, for the rest of the run.")
]


@app.command("approvals")
def print_approvals(ctx: Context, json: JsonOption = False) -> None:
    """List the requests that are waiting for approval."""
    pending = list_pending_approvals(get_client(ctx))
    print_result(pending, "\n".join(map(_format_approval, pending)) or "Nothing is waiting for approval.", json=json)


@app.command("approve")
def allow_request(
    ctx: Context,
    approval: IdArgument,
    always: AlwaysOption = False,
    prefix: PrefixOption = None,
    reason: ReasonOption = "",
) -> None:
    """Allow a request."""
    words = () if prefix is None else split_simple_command(prefix)
    if prefix is not None and not words:
        raise UsageError(f"--prefix must be the first words of a command, such as 'pytest -q'; got {prefix!r}.")
    _send_decision(get_client(ctx), approval, reason, allowed=True, always=always, prefix=words)


@app.command("deny")
def deny_request(ctx: Context, approval: IdArgument, reason: ReasonOption = "") -> None:
    """Deny a request. The hero continues without it."""
    _send_decision(get_client(ctx), approval, reason, allowed=False)


def _send_decision(
    client: ProjectClient,
    approval_id: str,
    reason: str,
    *,
    allowed: bool,
    always: bool = False,
    prefix: tuple[str, ...] = (),
) -> None:
    require_user("answer a request")
    print_line(decide_approval(client, approval_id, allowed, format_user_identity("terminal"), reason, always, prefix))


def _format_approval(approval: ApprovalStatus) -> str:
    remaining = format_duration(max(0, approval.expires_at - time.time()))
    heading = f"{approval.id}  {approval.hero} asks to use {to_single_line(approval.tool)} (denied in {remaining})"
    return f"{heading}\n{escape_controls(approval.detail)}".replace("\n", "\n    ")
