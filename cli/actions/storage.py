"""Measuring, deleting and migrating the stored runs of one project or of all."""

import os
import shutil
from collections.abc import Container
from contextlib import ExitStack, suppress
from itertools import batched
from pathlib import Path

from msgspec import Struct, field

from bus.admin_messages import DeleteRuns
from bus.errors import QuestError, StoreError, UsageError
from bus.status import UNFINISHED_STATES, RunSummary
from bus.system import daemon
from bus.system.project import Project, get_state_home
from cli.project_client import require_user
from coordinator.queries.project_reader import ProjectReader
from coordinator.triggers.state import load_consents
lazy from bus.transport.client import BusClient
lazy from coordinator.workspaces.manager import WorktreeManager

_BLOCK_BYTES = 512  # the unit of `st_blocks`
_DELETE_BATCH_SIZE = 200  # runs per commit: few enough that active runs are not delayed
_WORKTREES_GLOB = "backstage/*/worktrees"


class StorageUsage(Struct):
    project: str
    state: str  # the directory that is measured
    missing: bool  # the project has been moved or deleted
    runs: int
    unfinished: int
    bytes: int  # the total on disk
    log_bytes: int
    artifact_bytes: int
    worktree_bytes: int
    error_message: str | None = field(default=None, name="trouble")  # why the store cannot be read


class RetainedRun(Struct):
    project: str
    run: str | None  # None if the whole project failed
    reason: str


class StorageCleanupResult(Struct):
    cleared: list[str] = []
    retained: list[RetainedRun] = field(default_factory=list, name="kept")
    bytes: int = 0


def list_projects() -> list[Project]:
    """List every project that has a store. If that records no root, the state directory is used as the root."""
    projects = []
    for store_path in sorted(get_state_home().glob("*/log.db")):
        state_directory = root = store_path.parent
        with suppress(StoreError), ProjectReader(Project(root, state_directory)) as reader:
            root = reader.read_project_root() or root
        projects.append(Project(root, state_directory))
    return projects


def measure_storage_usage(project: Project) -> StorageUsage:
    try:
        runs, error_message = _list_runs(project), None
    except StoreError as error:
        runs, error_message = [], str(error)
    directory = project.state_directory
    parts = [list(directory.glob(pattern)) for pattern in ("log.db*", "runs", _WORKTREES_GLOB)]
    log_bytes, artifact_bytes, worktree_bytes = (sum(map(_measure_size, paths)) for paths in parts)
    other_bytes = _measure_size(directory, excluded={str(path) for paths in parts for path in paths})
    return StorageUsage(
        _format_path(project.root),
        _format_path(directory),
        not project.root.is_dir(),
        len(runs),
        sum(run.state in UNFINISHED_STATES for run in runs),
        log_bytes + artifact_bytes + worktree_bytes + other_bytes,
        log_bytes,
        artifact_bytes,
        worktree_bytes,
        error_message,
    )


def delete_finished_runs(*projects: Project) -> StorageCleanupResult:
    """Delete the finished runs that have no unmerged work."""
    require_user("clear records")
    result = StorageCleanupResult()
    for project in projects:
        try:
            _delete_runs(project, result)
        except QuestError as error:
            result.retained.append(RetainedRun(_format_path(project.root), None, str(error)))
    return result


def _delete_runs(project: Project, result: StorageCleanupResult) -> None:
    with BusClient(project) as bus:
        for batch in batched(_list_runs(project), _DELETE_BATCH_SIZE, strict=False):
            paths = {summary.run: project.get_run_paths(summary.run) for summary in batch}
            sizes = {run: _measure_size(path.artifacts) + _measure_size(path.internal) for run, path in paths.items()}
            retention_reasons = bus.send_request(DeleteRuns(list(sizes))).retained_runs
            for run_id, size in sizes.items():
                if run_id in retention_reasons:
                    result.retained.append(RetainedRun(_format_path(project.root), run_id, retention_reasons[run_id]))
                else:
                    result.cleared.append(run_id)
                    result.bytes += size


def migrate_project_state(project: Project, old_root: Path) -> int:
    """Move the state of the project that was at `old_root` to `project`, and return its number of runs."""
    require_user("move records")
    source = Project(old_root.expanduser().resolve())
    if not source.store_path.exists():
        raise UsageError(f"Nothing is kept for a project at {source.root}. See `quest storage --all`.")
    # A copy must not take its original's runs or publications. `exists()` would hide a PermissionError.
    with suppress(FileNotFoundError, NotADirectoryError):
        source.root.stat()
        raise UsageError(f"{source.root} is still there, so it keeps its records.")
    _require_no_state(project)
    with ExitStack() as locks:
        for locked_project in (source, project):
            daemon.stop_coordinator(locked_project)
            if (lock := daemon.try_lock_coordinator(locked_project)) is None:
                raise QuestError("A coordinator has just started again. Stop whatever starts it, and try again.")
            locks.callback(os.close, lock)
        _require_no_state(project)
        shutil.rmtree(project.state_directory)
        source.state_directory.rename(project.state_directory)
    os.close(daemon.ensure_coordinator(project))
    with ProjectReader(project) as reader:
        for summary in reader.list_runs(uses_checkout=False):
            if isolation := reader.open_run(summary.run, from_start=True).spec.isolation:
                WorktreeManager(project, summary.run, isolation, os.environ).repair_worktrees()
        return len(reader.list_runs())


def _require_no_state(project: Project) -> None:
    with ProjectReader(project) as reader:
        if reader.list_runs(limit=1) or load_consents(reader) or any(project.state_directory.glob(_WORKTREES_GLOB)):
            raise UsageError(
                "This project has records of its own, and two sets cannot be joined. First run "
                "`quest storage clear`, make its sequences drafts and remove its jobs."
            )


def _list_runs(project: Project) -> list[RunSummary]:
    with ProjectReader(project) as reader:
        return reader.list_runs()


def _measure_size(path: Path, excluded: Container[str] = ()) -> int:
    """Return the bytes on disk of the file or tree at `path`, without the `excluded` paths."""
    block_count, directories = 0, [str(path)]
    with suppress(OSError):
        block_count += path.lstat().st_blocks
    while directories:
        with suppress(OSError), os.scandir(directories.pop()) as entries:  # an active run may just have removed it
            for entry in entries:
                if entry.path not in excluded:
                    block_count += entry.stat(follow_symlinks=False).st_blocks
                    if entry.is_dir(follow_symlinks=False):
                        directories.append(entry.path)
    return block_count * _BLOCK_BYTES


def _format_path(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")
