"""A sandbox's mount table: the root file system read-only, with mounts over it. The innermost mount applies."""

import os
from pathlib import Path
from typing import Literal

from heroes.sandbox.bubblewrap import ROOT_MOUNT_ARGUMENTS

# hide: empty and read-only. tmpfs: empty and writable. overlay: writable, but the writes are discarded.
type MountKind = Literal["read", "write", "overlay", "hide", "tmpfs"]


def check_exists(path: Path) -> bool:
    """Like `Path.exists`, but raises OSError if the answer is unknown. Use it for a path that needs protection.

    A stage can make a directory in the workspace unsearchable, and the next one can undo that inside its sandbox.
    """
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


class MountTable:
    def __init__(self) -> None:
        self._kinds: dict[Path, MountKind] = {Path("/"): "read"}  # by mount point
        self._sources: dict[Path, Path] = {}
        self._symlinks: dict[Path, Path] = {}
        self._exposed_paths: set[Path] = set()

    def add_mount(self, kind: MountKind, path: Path, source: Path | None = None) -> None:
        """Mount `source`, or `path` itself, at `path`. This replaces an earlier mount there."""
        real_path = self.preserve_symlinks(path)
        self._kinds[real_path], self._sources[real_path] = kind, source or real_path

    def expose_path(self, path: Path) -> None:
        """Mount `path` read-only if it is hidden, unless it is itself the masked mount point."""
        if (
            path.exists()
            and (target := self.preserve_symlinks(path)) not in self._kinds
            and not self.is_visible(target)
        ):
            self.add_mount("read", target)
            self._exposed_paths.add(target)

    def preserve_symlinks(self, path: Path) -> Path:
        """Resolve `path`, and record the symlinks in it for recreation, without exposing their targets."""
        real_path = Path("/")
        for part in path.absolute().parts[1:]:
            component, real_path = real_path / part, (real_path / part).resolve()
            if component.is_symlink():
                self._symlinks[component] = real_path
        return real_path

    def mask_path(self, path: Path) -> None:
        """Hide a visible file, socket or directory, unless `add_mount` was called for it explicitly."""
        real_path = path.resolve()
        # Only on a writable mount can the sandbox make an unsearchable directory searchable.
        exists = check_exists(path) if self._get_kind(real_path) in ("write", "overlay") else path.exists()
        if exists and self.is_visible(real_path) and (real_path in self._exposed_paths or real_path not in self._kinds):
            self.add_mount("hide" if real_path.is_dir() else "read", real_path, Path(os.devnull))

    def is_visible(self, path: Path) -> bool:
        return self._get_kind(path) not in ("hide", "tmpfs")

    def is_masked_mount_point(self, directory: Path) -> bool:
        return directory in self._kinds and not self.is_visible(directory)

    def list_writable_paths(self) -> list[Path]:
        return [path for path, kind in self._kinds.items() if kind not in ("read", "hide")]

    def to_arguments(self) -> list[str]:
        # On a tmpfs, the parents of a mount point become mount points too, so that none can be replaced.
        parents = {parent for path in self._kinds for parent in path.parents if self._get_kind(parent) == "tmpfs"}
        arguments = [*ROOT_MOUNT_ARGUMENTS]
        for path in sorted(parents | self._kinds.keys())[1:]:
            match self._get_kind(path):
                case "read":
                    arguments += ["--ro-bind", str(self._sources[path]), str(path)]
                case "write":
                    arguments += ["--bind", str(self._sources[path]), str(path)]
                case "overlay":
                    arguments += ["--overlay-src", str(self._sources[path]), "--tmp-overlay", str(path)]
                case "hide" | "tmpfs":
                    arguments += ["--tmpfs", str(path)]
        for symlink, target in self._symlinks.items():
            if not self.is_visible(symlink):
                arguments += ["--symlink", str(target), str(symlink)]
        for path, kind in self._kinds.items():
            if kind == "hide":  # last, since the mounts inside it had to create their mount points
                arguments += ["--remount-ro", str(path)]
        return arguments

    def _get_kind(self, path: Path) -> MountKind:
        return next(self._kinds[ancestor] for ancestor in (path, *path.parents) if ancestor in self._kinds)
