"""The benchmarks' Python heroes. They do no work, so only quest's overhead is timed."""

import os
import time
lazy import socket  # keeps the import out of the `noop` hero's time and memory

from heroes.turn import Turn


def check_in_immediately(turn: Turn) -> None:
    turn.complete()


def check_in_on_release(turn: Turn) -> None:
    """From level $FIRST_HELD_LEVEL on, report to the HeroController and check in only when it releases this hero."""
    if turn.level < int(os.environ["FIRST_HELD_LEVEL"]):
        turn.complete()
        return
    assert turn.prompt
    prompted_at = time.monotonic()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(os.environ["CONTROLLER_SOCKET"])
        connection.send(f"{prompted_at} {os.environ['QUEST_SEAT']}".encode())
        if connection.recv(1):
            turn.complete()
