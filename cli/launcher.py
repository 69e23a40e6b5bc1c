"""The console scripts. The wheel ships this file as the top-level module `_quest_launcher`.

A project's own `cli` or `bus` on PYTHONPATH would shadow ours, so the scripts start from a unique module name.
"""

import os
import sys

lazy from cli.main import main  # resolved only after `sys.path` is reordered


def run_quest() -> None:
    _open_closed_streams()
    try:
        python_path = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    except FileNotFoundError:
        sys.exit("The current directory has been deleted. Change to another.")
    sys.path.sort(key=python_path.__contains__)
    main()


def run_quest_level() -> None:
    # A login shell can drop the toolkit from a hero's PATH. The caller is still that hero.
    if seat_directory := os.environ.get("QUEST_SEAT"):
        os.execv(os.path.join(seat_directory, "bin", "quest_level"), sys.argv)
    sys.argv[:1] = ["quest", "level"]
    run_quest()


def _open_closed_streams() -> None:
    """Otherwise the next file opened would take a closed stream's descriptor, and be mistaken for that stream."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115 - for the life of the process


if __name__ == "__main__":
    run_quest()
