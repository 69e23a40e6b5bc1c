"""The toolkit's verbs, in the shell syntax that the prompts use. No shell is started."""

import shlex
from itertools import groupby

from bus.errors import QuestError
from heroes.builtin.bench import Bench, Proposal
from heroes.builtin.tools.subprocesses import run_tool_command
from heroes.toolkit.verb_dispatch import VERB_COMMANDS

_OPERATOR_CHARACTERS = "&;|<>\n"
_ONLY_VERBS_MESSAGE = (
    "Only quest_level, quest stage, quest_msg, quest_inbox and quest_claim run here, "
    "with no pipes or redirection. Use your other tools for anything else."
)


def propose_verb_command(bench: Bench, command: str) -> Proposal:
    """Run a quest command, such as `quest_level complete` or `quest stage complete`. No other program runs.

    Args:
        command: A quest_level, quest stage, quest_msg, quest_inbox or quest_claim command line.
    """
    if not (commands := [_prepare_verb(bench, argv) for argv in _split_commands(command)]):
        raise QuestError(_ONLY_VERBS_MESSAGE)

    def run_verbs() -> str:
        output = ""
        for name, *arguments in commands:
            argv = [str(bench.driver_config.toolkit_directory / name), *arguments]
            exit_code, stdout, _ = run_tool_command(argv, bench.workspace, bench.env)
            output += stdout
            if exit_code:
                raise QuestError(output)
        return output

    # The coordinator runs a `--verify` command, which would give the model a shell.
    has_verify = any(_has_option(argv, "--verify") for argv in commands)
    return Proposal("\n".join(map(shlex.join, commands)), run_verbs, approval_mode="always" if has_verify else "never")


def _split_commands(command: str) -> list[list[str]]:
    lexer = shlex.shlex(command.replace(" \\\n", " "), posix=True, punctuation_chars=_OPERATOR_CHARACTERS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        tokens = list(lexer)
    except ValueError as error:
        raise QuestError(f"{error}. Put text that contains an apostrophe in double quotes.") from None
    commands = []
    for is_operator, group in groupby(tokens, lambda token: bool(token) and not token.strip(_OPERATOR_CHARACTERS)):
        if not is_operator:
            commands.append(list(group))
        elif "".join(group).strip() not in ("", "&&", ";"):
            raise QuestError(_ONLY_VERBS_MESSAGE)
    return commands


def _prepare_verb(bench: Bench, argv: list[str]) -> list[str]:
    is_stage_verb = argv[:2] in (["quest", "stage"], ["crystl", "stage"])
    if not is_stage_verb and (argv[0] == "stage" or argv[0] not in VERB_COMMANDS):
        raise QuestError(_ONLY_VERBS_MESSAGE)
    if is_stage_verb and argv[2:3] == ["push"]:
        raise QuestError("Commit and push with git_ops, so that policy.json applies.")
    if _has_option(argv, "--brief-file"):  # it could read any file
        raise QuestError("Give the brief as text instead of --brief-file.")
    return [bench.expand_path_variables(argument) for argument in argv]


def _has_option(argv: list[str], option: str) -> bool:
    return any(argument.partition("=")[0] == option for argument in argv)
