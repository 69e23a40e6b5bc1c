"""Copying the planned files and dependency directories into a worktree."""

import math
import os
import shutil
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from bus.errors import QuestError
from bus.limits import MB
from bus.system.files import delete_path
from bus.system.processes import run_command
from bus.text import decode_text
from coordinator.environments.plan import EnvironmentPlan
from coordinator.environments.relocation import Relocator, format_python_shebang
from coordinator.environments.variables import EXTERNAL_VENV_NAME
lazy from coordinator.environments import python

# Both clone files where the file system can. `-u` skips the large files that are already linked.
_COPY_COMMAND = ("cp", "-cRp") if sys.platform == "darwin" else ("cp", "-au", "--reflink=auto")
_LARGE_FILE_BYTES = math.inf if sys.platform == "darwin" else 16 * MB
_CONSOLE_SCRIPT = "{shebang}\nimport sys\nimport {module}\nif __name__ == '__main__':\n    sys.exit({call}())\n"


class Provisioner:
    """Provisions any number of worktrees, from any thread."""

    def __init__(self, plan: EnvironmentPlan, cache_directory: Path) -> None:
        self.layout, self._plan, self._cache_directory = plan.layout, plan, cache_directory
        self._cache_lock = threading.Lock()
        self._symlinks: dict[str, list[str]] = {path: [] for path in plan.directories}
        self._large_files: dict[str, list[str]] = {path: [] for path in plan.directories}
        for path, source in plan.directories.items():
            for entry in _walk_files(source):
                if entry.is_symlink():
                    self._symlinks[path].append(os.path.relpath(entry.path, source))
                elif entry.stat().st_size >= _LARGE_FILE_BYTES:
                    self._large_files[path].append(os.path.relpath(entry.path, source))

    def provision_worktree(self, worktree: Path, *, share_large_files: bool) -> None:
        """With `share_large_files`, native libraries and the like are hard links to one copy for the whole run."""
        plan = self._plan
        for path in plan.files:
            if _has_real_parent(target := worktree / path) and not os.path.lexists(target):
                _copy_path(plan.checkout / path, target)
        for path in self.layout.directories:
            # Without a parent, its package is not committed, or is outside a sparse checkout.
            if _has_real_parent(target := worktree / path) and target.parent.is_dir():
                delete_path(target)
                if source := plan.directories.get(path):
                    self._copy_directory(path, source, target, share_large_files)
                self._point_at_worktree(path, worktree)

    def _copy_directory(self, path: str, source: Path, target: Path, share_large_files: bool) -> None:
        target.mkdir()
        for name in self._large_files[path] if share_large_files else ():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).hardlink_to(self._cache_file(source / name, self._cache_directory / path / name))
        _run_tool([*_COPY_COMMAND, f"{source}/.", str(target)], f"copy {source} to {target}")

    def _cache_file(self, source: Path, cached: Path) -> Path:
        with self._cache_lock:
            if not cached.exists() or cached.stat().st_mtime_ns != source.stat().st_mtime_ns:
                _copy_path(source, cached)
        return cached

    def _point_at_worktree(self, path: str, worktree: Path) -> None:
        plan, target = self._plan, worktree / path
        if source := plan.directories.get(path):
            relocator = Relocator(plan, worktree)
            for name in self._symlinks[path]:
                relocator.relocate_symlink(source.resolve() / name, target / name)
            relocator.relocate_files(target)
        elif plan.base_interpreter:
            _create_layered_venv(plan.base_interpreter, target)
        if path in plan.static_installs:
            self._replace_static_installs(path, worktree)
        if path == EXTERNAL_VENV_NAME:
            (target / ".gitignore").write_text("*\n")  # for linters and test runners

    def _replace_static_installs(self, path: str, worktree: Path) -> None:
        plan, installs = self._plan, self._plan.static_installs[path]
        roots = [worktree / install.import_root for install in installs if install.import_root]
        if plan.base_interpreter and path == EXTERNAL_VENV_NAME:  # `setup.py develop` leaves only a path
            directories = (p for p in plan.base_interpreter.search_path if p.is_relative_to(plan.checkout))
            roots += (worktree / directory.relative_to(plan.checkout) for directory in directories)
        for site in python.list_site_directories(worktree / path):
            for file in (site / name for install in installs for name in install.files):
                file.unlink(missing_ok=True)
                delete_path(file.parent / "__pycache__")
            if roots:
                (site / "_quest_worktree.pth").write_bytes(b"".join(bytes(root) + b"\n" for root in roots))


def _create_layered_venv(interpreter: python.Interpreter, venv: Path) -> None:
    """It sees the interpreter's packages, and receives whatever is installed. It needs its own `pip` and `pytest`."""
    argv = [str(interpreter.executable), "-B", "-I", "-m", "venv", "--system-site-packages", "--without-pip", str(venv)]
    _run_tool(argv, f"create a virtual environment on {interpreter.executable}")
    shebang = format_python_shebang(f"{venv}/bin/python")
    for name, (module, attribute) in python.list_console_scripts(interpreter.search_path).items():
        if not os.path.lexists(script := venv / "bin" / name):
            call = f"sys.modules[{module!r}].{attribute}"
            script.write_bytes(os.fsencode(_CONSOLE_SCRIPT.format(shebang=shebang, module=module, call=call)))
            script.chmod(0o755)


def _has_real_parent(path: Path) -> bool:
    """A hero may have replaced a parent with a symlink, which a copy must not follow."""
    return path.parent.resolve() == path.parent


def _run_tool(argv: Sequence[str], purpose: str) -> None:
    result = run_command(argv, merge_stderr=True, max_output_bytes=2000)
    if result.exit_code:
        raise QuestError(f"Could not {purpose}: {decode_text(result.stdout).strip()}")


def _walk_files(directory: str | Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _walk_files(entry.path)
            else:
                yield entry


def _copy_path(source: Path, target: Path) -> None:
    """Symlinks are followed, so that a write to the copy cannot reach the original."""
    target.parent.mkdir(parents=True, exist_ok=True)
    delete_path(target)
    if source.is_dir():
        shutil.copytree(source, target, ignore_dangling_symlinks=True)
    elif source.is_file():
        shutil.copy2(source, target)
