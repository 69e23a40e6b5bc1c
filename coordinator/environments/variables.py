"""The environment variables of a command that runs in a worktree."""

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

EXTERNAL_VENV_NAME = ".quest-venv"  # stands in for a Python environment from outside the checkout
_PATH_VARIABLES = ("PATH", "PYTHONPATH", "NODE_PATH", "MYPYPATH", "UV_PROJECT_ENVIRONMENT", "UV_PYTHON")


class EnvironmentLayout(Struct, frozen=True):
    """What was copied into a worktree. It is stored, and its paths are relative to the worktree's root."""

    directories: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    active_venv: str | None = None
    external_venv: str | None = None  # the absolute path of the original of EXTERNAL_VENV_NAME


def is_venv(directory: Path) -> bool:
    return os.path.isfile(directory / "pyvenv.cfg")


def build_path_variables(
    env: Mapping[str, str], layout: EnvironmentLayout, checkout: Path, worktree: Path, subdirectory: str
) -> dict[str, str]:
    """Return the variables that move the paths in `env` to the worktree, and activate its virtual environment."""
    moves = {Path(layout.external_venv): worktree / EXTERNAL_VENV_NAME} if layout.external_venv else {}
    moves[checkout] = worktree
    variables = {
        name: os.pathsep.join(_move_path(entry, moves, name == "PATH") for entry in env[name].split(os.pathsep))
        for name in env.keys() & _PATH_VARIABLES
    }
    # `setup` may have created one.
    conventional = (f"{directory}/{name}" for directory in (subdirectory or ".", ".") for name in (".venv", "venv"))
    candidates = (worktree / path for path in (layout.active_venv, *conventional, EXTERNAL_VENV_NAME) if path)
    if venv := next(filter(is_venv, candidates), None):
        variables["VIRTUAL_ENV"] = str(venv)
        if f"{venv}/bin" not in (entries := variables.get("PATH", os.defpath).split(os.pathsep)):
            variables["PATH"] = os.pathsep.join((f"{venv}/bin", *entries))
    return variables


def _move_path(entry: str, moves: Mapping[Path, Path], only_if_present: bool) -> str:
    """A directory of programs that the worktree lacks stays on PATH. A directory of code must not be found."""
    if os.path.isabs(entry):
        # The first spelling is for a virtual environment's interpreter, which is a symlink out of it.
        spellings = (Path(entry).parent.resolve() / Path(entry).name, Path(entry).resolve())
        for source, target in moves.items():
            for path in (path for path in spellings if path.is_relative_to(source)):
                moved = target / path.relative_to(source)
                return entry if only_if_present and not moved.exists() else str(moved)
    return entry
