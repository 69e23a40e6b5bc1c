"""Detecting a project's test command from its files."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from bus.system.manifests import NODE_MANAGERS_BY_LOCK_FILE
from bus.system.processes import run_command
from bus.text import decode_text

_ARGUMENTS = ' "$@"'
_MAX_SEARCH_DEPTH = 4
_PROBE_TIMEOUT_SECONDS = 30
_PYTEST_PROBE = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('pytest'))"
_TEST_SCRIPTS = ("scripts/test", "scripts/test.sh", "test.sh", "run_tests.sh", "run-tests.sh", "runtests.sh")


def detect_test_command(directory: Path, env: Mapping[str, str]) -> str | None:
    """Return a shell command. Where it contains `"$@"`, that stands for the test files to run."""
    if (directory / "Cargo.toml").exists():
        return "cargo test"
    if (directory / "go.mod").exists():
        return "go test ./..."
    python_test = next(_iter_python_tests(directory, _MAX_SEARCH_DEPTH), None)
    has_python_manifest = any((directory / name).exists() for name in ("pytest.ini", "pyproject.toml", "setup.py"))
    if python_test and has_python_manifest:
        return _build_python_command(directory, python_test, env)
    if _has_npm_test_script(directory):
        managers = (manager for name, manager in NODE_MANAGERS_BY_LOCK_FILE.items() if (directory / name).exists())
        manager = next((manager for manager in managers if shutil.which(manager, path=env.get("PATH"))), "npm")
        return f"npm test --{_ARGUMENTS}" if manager == "npm" else f"{manager} run test{_ARGUMENTS}"
    if (makefile := directory / "Makefile").is_file() and re.search(rb"(?m)^test\s*:", makefile.read_bytes()):
        return "make test"
    if python_test or has_python_manifest:
        return _build_python_command(directory, python_test, env)
    if (directory / "pom.xml").exists():
        return "mvn -q test"
    if (directory / "gradlew").exists():
        return "./gradlew test"
    script = next((name for name in _TEST_SCRIPTS if (directory / name).is_file()), None)
    return script and (f"./{script}" if os.access(directory / script, os.X_OK) else f"sh {script}")


def strip_test_arguments(command: str) -> str:
    """Return `command` as it runs all the tests."""
    return command.replace(f" --{_ARGUMENTS}", "").replace(_ARGUMENTS, "")


def _iter_python_tests(directory: Path, depth: int) -> Iterator[Path]:
    with suppress(OSError):
        entries = sorted(os.scandir(directory), key=lambda entry: (not entry.name.startswith("test"), entry.name))
        if any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
            return
        for entry in entries:
            if re.fullmatch(r"(test_.*|.*_test)\.py", entry.name):
                yield Path(entry)
            elif depth and entry.is_dir(follow_symlinks=False) and not entry.name.startswith((".", "node_modules")):
                yield from _iter_python_tests(Path(entry), depth - 1)


def _build_python_command(directory: Path, test_file: Path | None, env: Mapping[str, str]) -> str:
    """`python -m pytest` also finds a package that is not installed."""
    local_interpreters = (f"{name}/bin/python" for name in (".venv", "venv") if not env.get("VIRTUAL_ENV"))
    python = next((path for path in local_interpreters if (directory / path).exists()), None)
    has_poetry = (directory / "poetry.lock").exists() and shutil.which("poetry", path=env.get("PATH"))
    if has_poetry and not python and not env.get("VIRTUAL_ENV"):
        return f"poetry run python -m pytest -q{_ARGUMENTS}"
    python = python or ("python" if shutil.which("python", path=env.get("PATH")) else "python3")
    with suppress(OSError):
        argv = [python, "-B", "-c", _PYTEST_PROBE]
        if run_command(argv, cwd=directory, env=env, timeout_seconds=_PROBE_TIMEOUT_SECONDS).exit_code == 0:
            return f"{python} -m pytest -q{_ARGUMENTS}"
    if test_file and b"unittest" in test_file.read_bytes() and not shutil.which("pytest", path=env.get("PATH")):
        start = test_file.parent.relative_to(directory)
        is_discovered = not start.parts or (directory / start / "__init__.py").exists()
        return f"{python} -m unittest" + (_ARGUMENTS if is_discovered else f" discover -s {start}")
    return f"pytest -q{_ARGUMENTS}"


def _has_npm_test_script(directory: Path) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return (
            "no test specified"
            not in json.loads(decode_text((directory / "package.json").read_bytes()))["scripts"]["test"]
        )
    return False
