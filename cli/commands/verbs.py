"""The toolkit's verbs as commands (`quest level`, `msg` and `stage`), and `quest chat`."""

import os
import sys
from dataclasses import dataclass
from typing import Annotated

from typer import Argument, Context

from bus.errors import UsageError
from bus.limits import MAX_TEXT_BYTES
from bus.status import MailStatus
from bus.system.environment import SEAT_VARIABLE
from cli.commands.parameters import JsonOption, RunArgument, create_app
from cli.output import format_local_time, print_line, print_result
from cli.project_client import ProjectClient, get_client
from heroes.toolkit.caller import FileReader, VerbCaller
from heroes.toolkit.verb_dispatch import execute_verb
lazy from cli.actions.quests import QuestOptions, build_quest_request

app = create_app()

_PASS_THROUGH = {"ignore_unknown_options": True, "allow_interspersed_args": False}
VerbArguments = Annotated[list[str] | None, Argument(help="Passed to the verb unchanged.")]


@app.command("level", context_settings=_PASS_THROUGH, add_help_option=False)
def run_level_verb(ctx: Context, args: VerbArguments = None) -> None:
    """Read and author the quest in progress, or else the plan (--plan first: always the plan)."""
    _run_verb(get_client(ctx), ["quest_level", *(args or [])])


@app.command("msg", context_settings=_PASS_THROUGH, add_help_option=False)
def run_message_verb(ctx: Context, args: VerbArguments = None) -> None:
    """Send a message to a hero, or to all."""
    _run_verb(get_client(ctx), ["quest_msg", *(args or [])])


@app.command("stage", context_settings=_PASS_THROUGH, add_help_option=False)
def run_stage_verb(ctx: Context, args: VerbArguments = None) -> None:
    """Declare how a stage ended. Only for a hero, in its turn."""
    _run_verb(get_client(ctx), ["stage", *(args or [])])


@app.command("chat")
def print_messages(ctx: Context, run: RunArgument = None, json: JsonOption = False) -> None:
    """Show a run's messages, each queued or delivered."""
    reader = get_client(ctx).reader
    messages = reader.open_run(reader.find_run(run).run).list_messages()
    print_result(messages, "" if json else "\n".join(map(_format_message, messages)) or "No messages.", json=json)


def _format_message(mail: MailStatus) -> str:
    state = f"queued for {', '.join(mail.queued_for)}" if mail.queued_for else mail.state
    heading = f"{format_local_time(mail.time, '%H:%M:%S')} {mail.sender} → {mail.to} ({state})"
    return f"{heading}\n{mail.text}".replace("\n", "\n  ")


def _run_verb(client: ProjectClient, argv: list[str]) -> None:
    if seat_directory := os.environ.get(SEAT_VARIABLE):  # the caller is a hero, whichever command it used
        argv = ["quest", *argv] if argv[0] == "stage" else argv
        os.execv(os.path.join(seat_directory, "bin", argv[0]), argv)
    print_line(execute_verb_as_user(client, argv, read_file=_read_file))


def execute_verb_as_user(client: ProjectClient, argv: list[str], *, read_file: FileReader) -> str:
    quests = [summary for summary in client.reader.list_unfinished_runs() if summary.kind == "quest"]
    if argv[:2] == ["quest_level", "--plan"]:
        argv, quests = [argv[0], *argv[2:]], []
    elif argv[:2] == ["quest_level", "status"] and not quests and client.reader.read_plan() is None:
        quests = client.reader.list_runs(kind="quest", limit=1)
    run_id = quests[0].run if quests else None
    return execute_verb(argv, _UserCaller(client.send_request, read_file, run_id, client=client))


@dataclass(kw_only=True)
class _UserCaller(VerbCaller):
    client: ProjectClient

    def start_questline(self, questline: str) -> str:
        request = build_quest_request(self.client, QuestOptions(questline))
        archive_notice = self.send_request(request).text
        return f"{archive_notice}\nRun {request.run} is under way. Follow it with `quest watch`.".strip()


def _read_file(path: str) -> bytes:
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            return file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
