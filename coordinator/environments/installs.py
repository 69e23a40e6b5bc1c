"""The commands that update a worktree's dependencies after its manifests, lock files or native sources change."""

import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from bus.system.manifests import NODE_MANAGERS_BY_LOCK_FILE, PYTHON_BUILD_FILES, is_requirements_file
from bus.text import decode_text
from coordinator.environments.python_manifests import InstalledPackages, parse_pyproject
from coordinator.environments.variables import is_venv

_NODE_KEYS = (
    *("dependencies", "devDependencies", "optionalDependencies", "peerDependencies", "overrides", "resolutions"),
    *("workspaces", "pnpm", "name", "bin"),
)
_NODE_OPTIONS = {
    "npm": ("--no-audit", "--no-fund"),
    "pnpm": ("--no-frozen-lockfile", "--config.confirmModulesPurge=false"),
}
# These tools fetch as they build, which they cannot do in the tests' sandbox.
_FETCH_COMMANDS = {"Cargo.toml": "cargo fetch", "Cargo.lock": "cargo fetch", "go.mod": "go mod download"}
_UNRELATED_PATH = re.compile(
    r"(?i)(?:^|[/_.-])(?:docs?|examples?|samples?|demos?|benchmarks?|fixtures?|templates?)[/_.-]"
)
_NATIVE_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".h", ".hpp", ".pxd", ".pyx", ".rs")


class InstallCommand(NamedTuple):
    argv: tuple[str, ...]
    directory: Path
    may_fail: bool = False  # what it installs may be meant for another platform or purpose


class InstallPlanner:
    def __init__(
        self,
        worktree: Path,
        project_directory: Path,
        dependency_directories: Sequence[str],
        env: Mapping[str, str],
        read_old_content: Callable[[str], bytes],
    ) -> None:
        """`env` is the worktree's. `read_old_content` returns a file as of the last update, or b"" if it is new."""
        self._worktree, self._roots, self._env = worktree, (project_directory, worktree), env
        self._read_old_content = read_old_content
        candidates = (Path(env.get("VIRTUAL_ENV", "/")), *(worktree / path for path in dependency_directories))
        # Nothing is ever installed outside the worktree.
        self._venvs = [p for p in dict.fromkeys(candidates) if is_venv(p) and p.resolve().is_relative_to(worktree)]

    def plan_installs(self, changed_paths: list[str]) -> list[InstallCommand]:
        commands: list[InstallCommand] = []
        for path in changed_paths:
            file = self._worktree / path
            if file.name in (*NODE_MANAGERS_BY_LOCK_FILE, "package.json", "pnpm-workspace.yaml"):
                commands += self._plan_node_install(path, file)
            elif not file.is_file():
                continue
            elif file.name in _FETCH_COMMANDS:
                commands.append(InstallCommand(tuple(_FETCH_COMMANDS[file.name].split()), file.parent, may_fail=True))
            elif is_requirements_file(path) and not _UNRELATED_PATH.search(path):
                commands += self._plan_requirements_install(file)
            elif file.name in (*PYTHON_BUILD_FILES, "uv.lock", "poetry.lock"):
                commands += (
                    c for venv in self._list_venvs(file.parent) for c in self._plan_project_install(file, venv)
                )
        native_directories = {(self._worktree / p).parent for p in changed_paths if p.endswith(_NATIVE_SOURCE_SUFFIXES)}
        for project in sorted({p for d in native_directories if (p := self._find_ancestor(d, PYTHON_BUILD_FILES))}):
            for venv in (venv for venv in self._venvs if InstalledPackages(venv).has_project(project)):
                commands.append(
                    InstallCommand(
                        (*self._build_pip_command(venv), "--no-deps", "--force-reinstall", "-e", "."), project
                    )
                )
        return list(dict.fromkeys(commands))

    def _plan_node_install(self, path: str, file: Path) -> Iterator[InstallCommand]:
        if file.name == "package.json":
            old, new = map(_parse_package, (self._read_old_content(path), file.read_bytes() if file.is_file() else b""))
            if all(old.get(key) == new.get(key) for key in _NODE_KEYS):
                return
        lock_directory = self._find_ancestor(file.parent, tuple(NODE_MANAGERS_BY_LOCK_FILE))
        directory = lock_directory or self._find_ancestor(file.parent, ("node_modules",)) or file.parent
        is_installed = any((directory / name).exists() for name in ("node_modules", ".pnp.cjs"))
        if (directory / "package.json").is_file() and (is_installed or directory in self._roots):
            managers = (manager for name, manager in NODE_MANAGERS_BY_LOCK_FILE.items() if (directory / name).exists())
            manager = next(managers, "npm")
            options = (*_NODE_OPTIONS.get(manager, ()), *(() if lock_directory else ("--no-package-lock",)))
            yield InstallCommand((manager, "install", *options), directory)

    def _plan_requirements_install(self, file: Path) -> Iterator[InstallCommand]:
        directory = file.parent.parent if file.parent.name in ("requirements", "test", "tests") else file.parent
        for venv in self._list_venvs(directory):
            yield InstallCommand((*self._build_pip_command(venv), "-r", str(file.relative_to(directory))), directory)

    def _plan_project_install(self, file: Path, venv: Path) -> Iterator[InstallCommand]:
        directory, packages, pip = file.parent, InstalledPackages(venv), self._build_pip_command(venv)
        old, new = (parse_pyproject(content) for content in self._read_pyproject_versions(directory))
        if file.name == "pyproject.toml" and old == new:
            return
        installed = [
            key for key in packages.list_installed_groups(directory, old) if key in new.groups or not new.groups
        ]
        uncertain = [key for key in new.groups if key not in installed and new.groups[key] != old.groups.get(key)]
        roots, is_installed = (*self._roots, venv.parent), packages.has_project(directory)
        if self._has_program("uv") and (root := self._find_ancestor(directory, ("uv.lock",))) and root in roots:
            members = (
                ("--all-packages",) if parse_pyproject(self._read_pyproject_versions(root)[1]).is_workspace else ()
            )
            sync = ("env", f"UV_PROJECT_ENVIRONMENT={venv}", "uv", "sync", "--inexact", *members)
            yield from (InstallCommand((*sync, f"--{kind}={name}"), root, may_fail=True) for kind, name in uncertain)
            # Groups that conflict with each other may all seem to be installed.
            yield InstallCommand(sync, root)
            yield from (InstallCommand((*sync, f"--{kind}={name}"), root, may_fail=True) for kind, name in installed)
            return
        if not (is_installed or directory in roots):
            return
        if self._has_program("poetry") and (directory / "poetry.lock").exists():
            for command in ("lock", "install"):
                yield InstallCommand(("env", f"VIRTUAL_ENV={venv}", "poetry", command, "--no-interaction"), directory)
        elif is_installed and (file.name in ("setup.py", "setup.cfg") or old.build_settings != new.build_settings):
            extras = ",".join(name for kind, name in installed if kind == "extra")
            yield InstallCommand((*pip, "-e", f".[{extras}]" if extras else "."), directory)
        known = {*old.requirements, *(item for key in installed for item in old.groups.get(key, ()))}
        required = (*new.requirements, *(item for key in installed for item in new.groups.get(key, ())))
        yield from (
            InstallCommand((*pip, "--", *new.groups[key]), directory, may_fail=True)
            for key in uncertain
            if new.groups[key]
        )
        if added := [item for item in required if item not in known]:
            yield InstallCommand((*pip, "--", *added), directory)

    def _read_pyproject_versions(self, directory: Path) -> tuple[bytes, bytes]:
        file = directory / "pyproject.toml"
        return self._read_old_content(
            str(file.relative_to(self._worktree))
        ), file.read_bytes() if file.is_file() else b""

    def _list_venvs(self, directory: Path) -> list[Path]:
        """Return those that have the project in `directory`, or else the nearest above it, or else the active one."""
        users = [venv for venv in self._venvs if InstalledPackages(venv).has_project(directory)]
        above = [venv for venv in self._venvs if directory.is_relative_to(venv.parent)]
        return users or ([max(above, key=lambda venv: len(venv.parts))] if above else self._venvs[:1])

    def _build_pip_command(self, venv: Path) -> tuple[str, ...]:
        if self._has_program("uv") and not (venv / "bin/pip").exists():
            return ("uv", "pip", "install", "--python", f"{venv}/bin/python")
        return (f"{venv}/bin/python", "-m", "pip", "install", "--disable-pip-version-check")

    def _has_program(self, name: str) -> bool:
        return shutil.which(name, path=self._env.get("PATH")) is not None

    def _find_ancestor(self, directory: Path, file_names: tuple[str, ...]) -> Path | None:
        """Return the nearest directory in the worktree that contains one of `file_names`."""
        ancestors = (path for path in (directory, *directory.parents) if path.is_relative_to(self._worktree))
        return next((path for path in ancestors if any((path / name).exists() for name in file_names)), None)


def _parse_package(content: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(document := json.loads(decode_text(content)), dict):
            return document
    return {}
