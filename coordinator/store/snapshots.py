"""A run's whole state as bytes, so that a long run need not be replayed from its first event.

A snapshot is only a cache. One whose `SCHEMA_HASH` differs is ignored.
"""

import math
import zlib

import msgspec

from coordinator.core import state
from coordinator.core.state import Run

_TYPES = (
    state.Member,
    state.LevelProgress,
    state.TurnState,
    state.HostState,
    state.SeatState,
    state.ApprovalState,
    Run,
)
SCHEMA_HASH = zlib.crc32(repr([state_type.__struct_fields__ for state_type in _TYPES]).encode())
MIN_EVENTS = 2000  # fewer replay in a few milliseconds
_IDLE_SECONDS = 0.25
_MAX_BUSY_EVENTS = 50_000


def get_snapshot_delay(snapshot_seq: int, seq: int) -> float:
    """Return how long a run at event `seq` must be idle before its snapshot, taken at `snapshot_seq`, is renewed.

    The intervals grow, so that the cost per event stays flat as the state grows. Snapshots wait for idle time, so
    that they delay no hero. A run that is never idle gets one each time that its event count doubles.
    """
    new_event_count = seq - snapshot_seq
    if new_event_count < MIN_EVENTS or new_event_count < snapshot_seq // 8:
        return math.inf
    return _IDLE_SECONDS if new_event_count < _MAX_BUSY_EVENTS + snapshot_seq else 0.0


def encode_snapshot(run: Run) -> bytes:
    return msgspec.json.encode(msgspec.structs.replace(run, finished_levels={}, pending_approvals={}))


def decode_snapshot(snapshot: bytes) -> Run:
    run = msgspec.json.decode(snapshot, type=Run)
    # These share their objects with other fields, which JSON cannot express.
    run.finished_levels = {progress.level.id: progress for progress in run.levels[: run.finished_count]}
    run.pending_approvals = {a.request.id: a for a in run.approvals.values() if a.decision is None}
    return run
