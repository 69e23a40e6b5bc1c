"""The zip archives that carry files and a worktree between machines. Commits are included as a git bundle."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import msgspec

from bus.errors import QuestError
from bus.system.git import GitRunner
from bus.system.git_trees import snapshot_worktree

_SNAPSHOT_REF = "refs/worktree/quest-parcel"  # keeps the base of the next bundle reachable


class WorktreeSnapshot(msgspec.Struct, frozen=True):
    head_commit: str
    snapshot_commit: str  # all of the worktree's files, committed or not


def capture_snapshot(git: GitRunner) -> WorktreeSnapshot:
    head = git("rev-parse", "HEAD")
    return WorktreeSnapshot(head, git.commit_tree(snapshot_worktree(git), [head], "Work in progress"))


def restore_snapshot(git: GitRunner, snapshot: WorktreeSnapshot) -> None:
    """Make the worktree match `snapshot`. Ignored files are not touched."""
    git("read-tree", "--reset", snapshot_worktree(git))  # so that the next step removes files that `snapshot` lacks
    git("read-tree", "--reset", "-u", snapshot.snapshot_commit)
    git("update-ref", "HEAD", snapshot.head_commit)  # `git reset` would also abort a conflicted seat's merge
    git("read-tree", "--reset", snapshot.head_commit)


def pack_archive(
    path: Path, files: Mapping[str, Path], git: GitRunner, snapshot: WorktreeSnapshot | None, shared_commit: str | None
) -> None:
    """The bundle leaves out the history of `shared_commit`, which the receiver already has."""
    with ZipFile(path, "w", strict_timestamps=False) as archive:
        for name, source in files.items():
            archive.write(source, f"files/{name}")
        if snapshot is None:
            return
        archive.writestr("tree.json", msgspec.json.encode(snapshot))
        git("update-ref", _SNAPSHOT_REF, snapshot.snapshot_commit)
        base = shared_commit and shared_commit.isalnum() and git.resolve_revision(f"{shared_commit}^{{commit}}")
        if not (base and git.has_ancestor(base, snapshot.snapshot_commit)):
            bundle_path = path.with_suffix(".bundle")
            git("bundle", "create", "--quiet", str(bundle_path), _SNAPSHOT_REF, *([f"^{base}"] if base else []))
            archive.write(bundle_path, "bundle")
            bundle_path.unlink()


def unpack_archive(path: Path, git: GitRunner, destination: Path | None) -> WorktreeSnapshot | None:
    """Import the archive's commits, replace the directory `destination` with its files, and return its snapshot."""
    with tempfile.TemporaryDirectory(dir=path.parent) as directory_name:
        directory, snapshot = Path(directory_name), None
        try:
            with ZipFile(path) as archive:
                archive.extractall(directory)  # creates no symlinks, and nothing outside `directory`
            if (directory / "tree.json").exists():
                snapshot = msgspec.json.decode((directory / "tree.json").read_bytes(), type=WorktreeSnapshot)
        except (BadZipFile, msgspec.DecodeError) as error:
            raise QuestError(f"The archive {path} is damaged: {error}") from None
        if snapshot and not (snapshot.head_commit + snapshot.snapshot_commit).isalnum():
            raise QuestError(f"The archive {path} has an invalid commit id: {snapshot}")
        if (directory / "bundle").exists():
            git("bundle", "unbundle", str(directory / "bundle"))
        if snapshot:
            git("update-ref", _SNAPSHOT_REF, snapshot.snapshot_commit)
        if destination:
            (directory / "files").mkdir(exist_ok=True)
            shutil.rmtree(destination, ignore_errors=True)
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(directory / "files", destination)
        return snapshot


def list_regular_files(directory: str) -> dict[str, Path]:
    """Return the files by their path relative to `directory`. A symlink would be meaningless on another machine."""
    with suppress(OSError):
        if not os.listdir(directory):  # the usual case, and several times faster than a walk
            return {}
    paths = (Path(parent, name) for parent, _, names in os.walk(directory) for name in names)
    return {os.path.relpath(path, directory): path for path in paths if path.is_file() and not path.is_symlink()}
