"""Finding the user's Python environment, and how the project's own packages are installed in it."""

import json
import os
import shutil
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import Distribution, distributions
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bus.errors import UsageError
from bus.system.processes import run_command
from bus.text import decode_text
from coordinator.environments.variables import is_venv

_QUERY_TIMEOUT_SECONDS = 60
_QUERY_SCRIPT = "import sys; print('\\n'.join([sys.executable, sys.prefix] + sys.path))"
_SOURCE_DIRECTORIES = ("src", ".", "lib", "python")
# The last two are the editable installs of meson-python and scikit-build-core, which import from a build directory.
_BUILT_FILE_SUFFIXES = (".so", ".dylib", "_editable_loader.py", "_editable.py")


@dataclass(frozen=True)
class Interpreter:
    executable: Path
    prefix: Path
    search_path: list[Path]


@dataclass(frozen=True)
class StaticInstall:
    """A package of the project whose installed form cannot be pointed at a worktree, so it is replaced."""

    import_root: str | None  # the directory to import it from, relative to the checkout; None if `setup` builds it
    files: tuple[str, ...]  # what it installed, relative to site-packages


def list_site_directories(venv: Path) -> list[Path]:
    return sorted(venv.glob("lib/*/site-packages")) if is_venv(venv) else []


def find_poetry_venv(project_directory: Path, env: Mapping[str, str]) -> Path | None:
    """By default, Poetry keeps it in a cache directory, under a name derived from the project's path."""
    if (project_directory / "poetry.lock").exists() and (poetry := shutil.which("poetry", path=env.get("PATH"))):
        path = Path(_read_output([poetry, "env", "info", "--path"], project_directory, env))
        return path if path.is_absolute() and is_venv(path) else None
    return None


def query_interpreter(project_directory: Path, env: Mapping[str, str]) -> Interpreter | None:
    """Ask the interpreter on PATH, which may be a version manager's shim."""
    programs = filter(None, (shutil.which(name, path=env.get("PATH")) for name in ("python", "python3")))
    for program in programs:
        lines = _read_output([program, "-B", "-E", "-c", _QUERY_SCRIPT], project_directory, env).splitlines()
        if len(paths := [Path(line) for line in lines if line.startswith("/")]) > 2:
            return Interpreter(paths[0], paths[1], paths[2:])
    return None


def list_console_scripts(search_path: list[Path]) -> dict[str, tuple[str, str]]:
    """Return the module and the attribute of each script, by name."""
    installed = reversed(list(distributions(path=list(map(str, search_path)))))  # so that the first on the path wins
    entry_points = (entry for package in installed for entry in package.entry_points.select(group="console_scripts"))
    return {entry.name: (entry.module, entry.attr) for entry in entry_points if entry.attr and "/" not in entry.name}


def list_static_installs(
    search_path: list[Path], checkout: Path, project_directory: Path, *, is_copied: bool, has_setup: bool
) -> list[StaticInstall]:
    """Raises UsageError if a worktree's tests would import one of the project's packages from anywhere else."""
    installs = []
    for package, source, is_editable, is_local in _iter_project_packages(search_path, checkout, project_directory):
        needs_build = _needs_build(package)
        if is_editable and is_copied and not needs_build and is_local:
            continue  # its paths are rewritten
        files = tuple(str(file) for file in package.files or () if file.parts[0] != ".." and file.suffix != ".pyc")
        files = tuple(file for file in files if not file.partition("/")[0].endswith("-info"))
        names = () if is_editable else {file.partition("/")[0] for file in files if file.endswith(".py")}
        roots = (source / name for name in _SOURCE_DIRECTORIES if (source / name).is_dir())
        root = next((root for root in roots if all((root / name).exists() for name in names)), None)
        if root and not needs_build:
            installs.append(StaticInstall(str(root.relative_to(checkout)), files))
        elif has_setup and is_copied:
            installs.append(StaticInstall(None, files))
        else:
            raise UsageError(
                f"A worktree cannot reproduce how {package.name} is installed in {package.locate_file('')}, so its "
                "tests would not import the worktree's code. Use a virtual environment, and have each worktree "
                'build the package: put "setup": "pip install -e ." in .crystl/config.json.'
            )
    return installs


def list_referenced_paths(venv: Path) -> list[Path]:
    """Return the directories that its packages were installed from or add to the path, as they were spelled."""
    sites = list_site_directories(venv)
    lines = (
        line for site in sites for file in site.glob("*.pth") for line in os.fsdecode(file.read_bytes()).splitlines()
    )
    origins = (read_origin(package)[0] for package in distributions(path=list(map(str, sites))))
    return [*(Path(line) for line in lines if line.startswith("/")), *filter(None, origins)]


def read_origin(package: Distribution) -> tuple[Path | None, bool]:
    """Return the local path that `package` was installed from, if any, and whether it is editable."""
    with suppress(ValueError):
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        if (url := urlsplit(origin.get("url", ""))).scheme == "file":
            return Path(unquote(url.path)), origin.get("dir_info", {}).get("editable", False)
    return None, False


def _iter_project_packages(
    search_path: list[Path], checkout: Path, project_directory: Path
) -> Iterable[tuple[Distribution, Path, bool, bool]]:
    """Yield each package with its source directory, whether it is editable, and whether it was installed from there."""
    directories = [str(path) for path in search_path if path.name.endswith("-packages")]
    for package in distributions(path=directories):
        origin, is_editable = read_origin(package)
        if origin and origin.is_dir() and origin.resolve().is_relative_to(checkout):
            yield package, origin.resolve(), is_editable, True
    if name := _read_project_name(project_directory):  # it may be installed from an index, or from another clone
        for package in distributions(name=name, path=directories):
            origin, is_editable = read_origin(package)
            if not (origin and origin.is_dir() and origin.resolve().is_relative_to(checkout)):
                yield package, project_directory, is_editable, False


def _read_project_name(project_directory: Path) -> str | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(tomllib.loads(decode_text((project_directory / "pyproject.toml").read_bytes()))["project"]["name"])
    return None


def _needs_build(package: Distribution) -> bool:
    for file in package.files or ():
        if file.name.endswith(_BUILT_FILE_SUFFIXES):
            return True
        if file.suffix == ".pth" and b"/build/__editable__." in file.read_binary():  # setuptools' strict mode
            return True
    return False


def _read_output(argv: list[str], cwd: Path, env: Mapping[str, str]) -> str:
    return os.fsdecode(run_command(argv, cwd=cwd, env=env, timeout_seconds=_QUERY_TIMEOUT_SECONDS).stdout).strip()
