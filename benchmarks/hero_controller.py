"""The socket that `held` heroes connect to. Each reports when it was prompted, and blocks until it is released."""

import socket
from pathlib import Path

_ACCEPT_TIMEOUT_SECONDS = 600


class WaitingHero:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        prompted_at, seat_directory = connection.recv(4096).decode().split(" ", 1)
        self.prompted_at = float(prompted_at)  # from time.monotonic, which all processes share
        self.toolkit_directory = Path(seat_directory, "bin")

    def release(self) -> None:
        self._connection.send(b"!")

    def wait_for_check_in(self) -> None:
        with self._connection:
            self._connection.recv(1)  # the hero closes its end after the check-in


class HeroController:
    def __init__(self, socket_path: Path) -> None:
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(str(socket_path))
        self._listener.listen()
        self._listener.settimeout(_ACCEPT_TIMEOUT_SECONDS)
        self.waiting_heroes: list[WaitingHero] = []

    def wait_for_heroes(self, count: int) -> float:
        """Accept `count` heroes, and return the monotonic time at which the last one was prompted."""
        self.waiting_heroes = [WaitingHero(self._listener.accept()[0]) for _ in range(count)]
        return max(hero.prompted_at for hero in self.waiting_heroes)

    def release_all(self) -> None:
        for hero in self.waiting_heroes:
            hero.release()

    def close(self) -> None:
        self._listener.close()
