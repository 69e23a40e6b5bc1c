"""quest's libraries alone: a ROUTER socket, one SQLite commit per batch, and a process per member."""

import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from tempfile import TemporaryDirectory

import zmq
from msgspec import msgpack

from benchmarks.engines import Workload, parse_workloads

_ACKNOWLEDGEMENT = msgpack.encode("recorded")
_RECEIVE_TIMEOUT_MILLISECONDS = 300_000


def clear_level(router: zmq.Socket[bytes], store: sqlite3.Connection, seat_count: int) -> list[bytes]:
    """Record and acknowledge a check-in from every seat. Returns the members' routing ids."""
    routing_ids: list[bytes] = []
    while len(routing_ids) < seat_count:
        batch = [router.recv_multipart()]
        try:
            while len(routing_ids) + len(batch) < seat_count:
                batch.append(router.recv_multipart(zmq.DONTWAIT))
        except zmq.Again:
            pass
        with store:
            store.executemany("INSERT INTO check_ins VALUES (?, ?)", [msgpack.decode(row) for _, row in batch])
        for routing_id, _ in batch:
            router.send_multipart((routing_id, _ACKNOWLEDGEMENT))
            routing_ids.append(routing_id)
    return routing_ids


def measure_seconds_per_level(directory: str, workload: Workload) -> float:
    with (
        closing(sqlite3.connect(f"{directory}/log.db")) as store,
        zmq.Context() as context,
        context.socket(zmq.ROUTER) as router,
    ):
        store.executescript("""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            PRAGMA wal_autocheckpoint = 128;
            CREATE TABLE check_ins (level INTEGER, seat INTEGER, PRIMARY KEY (level, seat)) WITHOUT ROWID;
        """)
        router.rcvtimeo, router.linger = _RECEIVE_TIMEOUT_MILLISECONDS, 0
        router.bind(address := f"ipc://{directory}/bus")
        member_command = [sys.executable, "-P", "-m", "benchmarks.engines.baseline_member", address]
        members = [subprocess.Popen([*member_command, str(seat)]) for seat in range(workload.seat_count)]
        try:
            clear_times = []
            for level in range(1, workload.total_levels + 1):
                routing_ids = clear_level(router, store, workload.seat_count)
                clear_times.append(time.perf_counter())
                next_level = msgpack.encode(level + 1)
                for routing_id in routing_ids:
                    router.send_multipart((routing_id, next_level))
        finally:
            for member in members:
                member.kill()
                member.wait()
    return (clear_times[-1] - clear_times[workload.warmup_levels - 1]) / workload.timed_levels


if __name__ == "__main__":
    for workload in parse_workloads():
        with TemporaryDirectory() as directory:
            print(measure_seconds_per_level(directory, workload))
