"""The API of a Python hero: its `play(turn)` function is called with a `Turn`."""

import importlib
import os
import sys
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
lazy import asyncio

from bus.errors import QuestError
from bus.specs import Outcome
from bus.system.processes import run_command
from bus.text import decode_text
from heroes.drivers.base import TurnError

type PlayFunction = Callable[[Turn], object]


class Turn(ABC):
    """A check-in or a message is on disk when its method returns. A rejected one raises QuestError."""

    def __init__(self, hero: str, variables: Mapping[str, str]) -> None:
        self.hero, self._variables = hero, variables

    @property
    def level(self) -> int:
        return int(self._variables["QUEST_LEVEL"])

    @property
    def attempt(self) -> int:
        return int(self._variables["QUEST_ATTEMPT"])

    @property
    def kind(self) -> str:
        """`level`, or `mail` when a message has woken the hero."""
        return self._variables["QUEST_TURN"]

    @property
    def dir(self) -> Path:
        """This attempt's directory."""
        return Path(self._variables["CRYSTL_STAGE_DIR"])

    @property
    def inputs(self) -> Path:
        """A directory with exactly the files that the level `reads`."""
        return Path(self._variables["QUEST_INPUTS"])

    @property
    @abstractmethod
    def prompt(self) -> str: ...

    def complete(self, note: str | None = None) -> None:
        self._check_in("complete", note)

    def blocked(self, why: str) -> None:
        self._check_in("blocked", str(why))

    def nothing(self, why: str | None = None) -> None:
        self._check_in("nothing", why)

    @abstractmethod
    def msg(self, to: str, text: str) -> None: ...

    @abstractmethod
    def _check_in(self, outcome: Outcome, reason: str | None) -> None: ...


def load_play_function(source: str, function_name: str) -> PlayFunction:
    """`source` is an absolute file path, or a module name."""
    try:
        module = _import_file(source) if os.path.isabs(source) else importlib.import_module(source)
        play: PlayFunction = getattr(module, function_name)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        raise TurnError(f"{source}:{function_name} could not be loaded: {error!r}", "script_error") from None
    return play


def _import_file(path: str) -> ModuleType:
    sys.path.append(os.path.dirname(path))  # last, so that its siblings cannot shadow quest's packages
    sys.dont_write_bytecode = True  # no __pycache__ in the user's project
    # Use the file's own module name if that resolves to it, since `multiprocessing` workers import it by name.
    name = Path(path).stem
    spec = find_spec(name) if name.isidentifier() and name not in sys.modules else None
    spec = spec_from_file_location(name if spec and spec.origin == path else "_quest_hero", path)
    if spec is None or spec.loader is None:
        raise ImportError("not a Python file")
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def call_play_function(play: PlayFunction, turn: Turn) -> None:
    host_pid = os.getpid()
    try:
        if (result := play(turn)) is not None and isinstance(result, Coroutine):
            asyncio.run(result)
    except (Exception, SystemExit) as error:
        _exit_if_forked(host_pid, error.code if isinstance(error, SystemExit) else error)
        traceback.print_exc()
        raise TurnError(f"its function raised {type(error).__name__}: {error}", "script_error") from None
    _exit_if_forked(host_pid, None)


def _exit_if_forked(host_pid: int, exit_status: object) -> None:
    """A child that the hero forked has returned from `play`, and must not continue as a second host."""
    if os.getpid() != host_pid:
        if exit_status is None or isinstance(exit_status, int):
            os._exit(exit_status or 0)
        traceback.print_exc()
        os._exit(1)


class _SandboxedTurn(Turn):
    """In a sandbox, the toolkit's verbs are the only channel to the host."""

    def __init__(self) -> None:
        super().__init__(os.environ["QUEST_HERO"], os.environ)
        self._prompt = sys.stdin.buffer.read().decode()

    @property
    def prompt(self) -> str:
        return self._prompt

    def msg(self, to: str, text: str) -> None:
        _run_verb("quest_msg", to, "-", stdin=text)

    def _check_in(self, outcome: Outcome, reason: str | None) -> None:
        _run_verb("quest", "stage", outcome, *(("--", reason) if reason else ()))


def _run_verb(*argv: str, stdin: str = "") -> None:
    result = run_command(argv, stdin=stdin.encode(), new_session=False)
    if result.exit_code:
        raise QuestError(decode_text(result.stderr).strip())


if __name__ == "__main__":
    try:
        call_play_function(load_play_function(*sys.argv[1:]), _SandboxedTurn())
    except TurnError as turn_error:
        sys.exit(str(turn_error))
