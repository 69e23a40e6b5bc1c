"""The interpreter and the environment variables with which quest starts its own processes."""

import os
import sys
from contextvars import ContextVar

from bus.messages import Environment

# These flags ignore PYTHONPATH and the working directory, where a project may have its own `cli` or `bus`.
PYTHON_COMMAND = (sys.executable, "-E", "-P")
QUEST_COMMAND = (*PYTHON_COMMAND, "-m", "_quest_launcher")  # this installation's `quest`, whatever PATH holds
SEAT_VARIABLE = "QUEST_SEAT"  # tags every process that works for a seat or a job
TELEGRAM_TOKEN_VARIABLE = "QUEST_TELEGRAM_BOT_TOKEN"  # for the coordinator's bot, and withheld from heroes

_TURN_VARIABLES = (
    "QUEST_RUN",
    "QUEST_HERO",
    "QUEST_LEVEL",
    "QUEST_ATTEMPT",
    "QUEST_TURN",
    "QUEST_TURN_ID",
    "QUEST_PORT",
)
_DIRECTORY_VARIABLES = ("QUEST_INPUTS", "CRYSTL_STAGE_DIR", "QUEST_CHECKOUT")
# git sets these for a hook, and they would point a sealed hero's git at the user's checkout.
_GIT_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_NOT_INHERITED = {
    name.encode()
    for name in (SEAT_VARIABLE, TELEGRAM_TOKEN_VARIABLE, *_TURN_VARIABLES, *_DIRECTORY_VARIABLES, *_GIT_HOOK_VARIABLES)
}
# While a trigger builds its run, this replaces the coordinator's environment.
environment_override: ContextVar[Environment] = ContextVar("environment_override")


def get_base_environment() -> Environment:
    """Return this process's environment, without the variables that would tie a new process to a turn."""
    env = environment_override.get(os.environb)
    return {name: value for name, value in env.items() if name not in _NOT_INHERITED}


def get_base_variables() -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in get_base_environment().items()}


def get_search_path() -> str:
    return os.fsdecode(environment_override.get(os.environb).get(b"PATH", os.defpath))
