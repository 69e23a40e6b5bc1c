"""A remote host's clone of its seat's worktree."""

import os
import time
from pathlib import Path

from bus.system.git import GitRunner
from bus.system.git_trees import snapshot_worktree
from heroes.remote.archives import WorktreeSnapshot, capture_snapshot, restore_snapshot

_TIMESTAMP_RESOLUTION_NS = 2 * 10**9  # at worst; a second write within this time may leave ctime unchanged


class WorktreeClone:
    def __init__(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.git = GitRunner.from_directory(path, os.environ)
        self.git("init", "--quiet")
        (path / ".git" / "index.lock").unlink(missing_ok=True)
        self.shared_commit: str | None = None  # a commit that the coordinator also has
        self._shared_head_and_tree: tuple[str, str] | None = None
        self._stat_cache: dict[str, tuple[int, int, int]] = {}  # empty unless the clone was last seen unchanged

    def apply_snapshot(self, snapshot: WorktreeSnapshot) -> None:
        if self.git.resolve_revision("HEAD"):  # a stopped host may have left work that it never uploaded
            local = capture_snapshot(self.git)
            if self._get_head_and_tree(local) != self._shared_head_and_tree:
                self.git("update-ref", f"refs/heads/unshipped/{local.snapshot_commit[:12]}", local.snapshot_commit)
        restore_snapshot(self.git, snapshot)
        self.mark_synchronized(snapshot)

    def mark_synchronized(self, snapshot: WorktreeSnapshot) -> None:
        self.shared_commit, self._stat_cache = snapshot.snapshot_commit, {}
        self._shared_head_and_tree = self._get_head_and_tree(snapshot)

    def snapshot_if_changed(self) -> WorktreeSnapshot | None:
        """Return None if the coordinator is up to date. This runs no git while the stat cache matches."""
        if self._stat_cache and all(_stat_path(path) == stat for path, stat in self._stat_cache.items()):
            return None
        started_at, stats = time.time_ns(), {path: _stat_path(path) for path in self._list_paths()}
        self._stat_cache = {}
        if (self.git.resolve_revision("HEAD"), snapshot_worktree(self.git)) != self._shared_head_and_tree:
            return capture_snapshot(self.git)
        if all(ctime < started_at - _TIMESTAMP_RESOLUTION_NS for ctime, _, _ in stats.values()):
            self._stat_cache = stats
        return None

    def _get_head_and_tree(self, snapshot: WorktreeSnapshot) -> tuple[str, str]:
        return snapshot.head_commit, self.git.get_tree_id(snapshot.snapshot_commit)

    def _list_paths(self) -> list[str]:
        """Return every file and directory that git does not ignore."""
        git, root = self.git, self.git.cwd
        files = git.read_fields("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        ignored = git.read_fields("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        # ls-files also lists a directory that is not ignored itself, but contains only ignored files.
        directories = git.filter_ignored_paths(path for path in ignored if path.endswith("/"))
        excluded = {str(root / path) for path in (".git", *directories)}
        paths = [str(root / path) for path in files]
        for directory, subdirectories, _ in os.walk(root):
            subdirectories[:] = (name for name in subdirectories if os.path.join(directory, name) not in excluded)
            paths.append(directory)
        return paths


def _stat_path(path: str) -> tuple[int, int, int]:
    try:
        stat = os.lstat(path)
    except OSError:
        return 0, 0, 0
    return stat.st_ctime_ns, stat.st_size, stat.st_ino
