"""Detecting changes under a file trigger's paths by comparing snapshots.

Notifications (file_watcher.py) only say when to compare. They miss changes made while no coordinator runs, and they
report an editor's save as a new file.
"""

import json
import math
import os
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from bus.specs import Level
from bus.system.project import Project
from coordinator.store.reader import StoreReader
from questlines.sequences.compiled_triggers import FileEvent, FileTrigger

FileSnapshot = dict[bytes, tuple[int, int]]  # mtime and size, by project-relative path, which need not be UTF-8

_MAX_CTIME_LAG_SECONDS = 0.02  # file timestamps lag the clock by up to one kernel tick


@dataclass(frozen=True)
class WatchedFileChange:
    event: FileEvent
    path: str
    changed_at: float

    def __str__(self) -> str:
        return f"{self.event} {json.dumps(self.path, ensure_ascii=not self.path.isprintable())}"


def is_ignored(project: Project, trigger: FileTrigger, path: Path) -> bool:
    """quest's state and git's files change with every run. A `.git` counts only if `trigger.paths` names it."""
    if path.is_relative_to(project.state_directory.parent):
        return True
    roots = (project.root / root for root in trigger.paths)
    return not any(path.is_relative_to(root) and ".git" not in path.relative_to(root).parts for root in roots)


def take_snapshot(project: Project, trigger: FileTrigger) -> FileSnapshot:
    prefix, snapshot = os.fsencode(os.path.join(project.root, "")), FileSnapshot()
    for path in _iter_files(project, trigger):
        with suppress(OSError):  # just deleted, or a dangling symlink
            stat = os.stat(path)
            snapshot[path.removeprefix(prefix)] = (stat.st_mtime_ns, stat.st_size)
    return snapshot


def _iter_files(project: Project, trigger: FileTrigger) -> Iterator[bytes]:
    for root in (project.root / path for path in trigger.paths):
        if not root.is_dir():
            yield os.fsencode(root)
        for directory, children, file_names in os.walk(root):
            children[:] = (name for name in children if not is_ignored(project, trigger, Path(directory, name)))
            yield from (os.fsencode(f"{directory}/{name}") for name in file_names)


def encode_snapshot(snapshot: FileSnapshot) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(snapshot), 1)


def decode_snapshot(encoded: bytes) -> FileSnapshot:
    return msgspec.msgpack.decode(zlib.decompress(encoded), type=FileSnapshot)


def diff_snapshots(project: Project, before: FileSnapshot, after: FileSnapshot) -> list[WatchedFileChange]:
    changes = []
    for name in sorted({name for name, _ in before.items() ^ after.items()}):
        event: FileEvent = "create" if name not in before else "modify" if name in after else "delete"
        path = os.fsdecode(name)
        changes.append(WatchedFileChange(event, path, _get_change_time(project.root / path)))
    return changes


def _get_change_time(path: Path) -> float:
    """Return the ctime, which a copy or a move cannot backdate. For a deleted file, that of its directory."""
    try:
        return path.stat().st_ctime
    except OSError:
        return _get_change_time(path.parent)


def iter_write_intervals(project: Project, sequence_id: str, since: float) -> Iterator[tuple[str, float, float]]:
    """Yield the run id, start and end of each interval in which a run of the sequence could write the checkout."""
    reader = StoreReader.open(project)
    assert reader is not None
    with closing(reader):
        for summary in reader.list_runs(kind="sequence", source=sequence_id, uses_checkout=True, active_since=since):
            if replay := reader.start_replay(summary.run):
                run, start = replay.run, None
                for timestamp, _ in reader.catch_up(replay):
                    if run.state == "running" and run.phase == "working" and _can_write_workspace(run.current.level):
                        start = start or timestamp - _MAX_CTIME_LAG_SECONDS
                    elif start:
                        yield summary.run, start, timestamp
                        start = None
                if start:
                    yield summary.run, start, math.inf


def _can_write_workspace(level: Level) -> bool:
    command = level.accept.command if level.accept else None
    grants = [level.capabilities, command.capabilities] if command else [level.capabilities]
    return any(capabilities is None or "write-workspace" in capabilities for capabilities in grants)
