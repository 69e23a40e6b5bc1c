"""The files that declare a project's dependencies."""

import re
from fnmatch import fnmatch
from pathlib import PurePosixPath

PYTHON_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
NODE_MANAGERS_BY_LOCK_FILE = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}
_OTHER_MANIFESTS = (
    *("package.json", "pnpm-workspace.yaml", "Pipfile", "environment.yml", "pixi.toml", "Cargo.toml", "go.mod"),
    *("Gemfile", "composer.json", "mix.exs", "pom.xml", "build.gradle", "build.gradle.kts", ".gitmodules"),
)


def is_lock_file(path: str) -> bool:
    return path.endswith((".lock", "go.sum")) or PurePosixPath(path).name in NODE_MANAGERS_BY_LOCK_FILE


def is_requirements_file(path: str) -> bool:
    file = PurePosixPath(path)
    return fnmatch(file.name, "*requirements*.txt") or (file.parent.name == "requirements" and file.suffix == ".txt")


def affects_setup(path: str, setup_command: str) -> bool:
    """Whether a change to `path` may outdate what `setup_command` installed: it is a manifest, or is named there."""
    name = PurePosixPath(path).name
    is_manifest = name in (*PYTHON_BUILD_FILES, *_OTHER_MANIFESTS) or is_lock_file(path) or is_requirements_file(path)
    return is_manifest or is_named_in(name, setup_command)


def is_named_in(name: str, script: str) -> bool:
    return name in script and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", script))
