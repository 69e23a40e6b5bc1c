"""Finding what a worktree needs from the checkout. This changes nothing, and raises if that cannot be reproduced."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bus.specs import Isolation
from bus.system.git import GitRunner
from bus.system.git_trees import list_parents
from bus.system.manifests import PYTHON_BUILD_FILES, is_requirements_file
from coordinator.environments.local_files import list_local_files
from coordinator.environments.variables import EXTERNAL_VENV_NAME, EnvironmentLayout, is_venv
lazy from coordinator.environments import python

# A directory with one of these names holds dependencies, if one of the files is beside it.
_MANIFESTS_BY_DIRECTORY = {
    "node_modules": (".",),
    "vendor": ("composer.json", "Gemfile", "go.mod"),
    ".bundle": ("Gemfile",),
    "bundle": ("../Gemfile",),
    "deps": ("mix.exs",),
}
_MAX_LISTED_FILES = 100
_PYTHON_PROJECT_FILES = (*PYTHON_BUILD_FILES, "requirements", "Pipfile", "environment.yml", "tox.ini", "pytest.ini")


@dataclass(frozen=True)
class EnvironmentPlan:
    """Each path in a list, and each key, is relative to the root of the checkout or of a worktree."""

    checkout: Path
    checkout_aliases: set[str]  # how the environments spell the checkout's path, perhaps through a symlink
    untracked_paths: list[str]
    files: list[str]
    directories: dict[str, Path]  # the original of each dependency directory
    active_venv: str | None
    base_interpreter: python.Interpreter | None  # set if the user has no virtual environment
    static_installs: dict[str, list[python.StaticInstall]]  # by virtual environment

    @property
    def layout(self) -> EnvironmentLayout:
        directories = (*self.directories, *([EXTERNAL_VENV_NAME] if self.base_interpreter else []))
        external = self.directories.get(EXTERNAL_VENV_NAME)
        # An untracked directory stands for its files if they are many, since git matches each against every pattern.
        untracked = set(self.untracked_paths)
        roots = [next((parent for parent in list_parents(path) if parent in untracked), path) for path in self.files]
        counts = Counter(roots)
        files = dict.fromkeys(
            r if counts[r] > _MAX_LISTED_FILES else path for path, r in zip(self.files, roots, strict=True)
        )
        return EnvironmentLayout(
            directories, tuple(files), self.active_venv, str(external.resolve()) if external else None
        )


def plan_environment(git: GitRunner, isolation: Isolation, env: Mapping[str, str]) -> EnvironmentPlan:
    """`git` runs at the root of the checkout, and `env` is the environment of the user's command."""
    checkout, project_directory = git.cwd, git.cwd / isolation.subdirectory
    untracked = [path.removesuffix("/") for path in git.read_fields("ls-files", "-z", "--others", "--directory")]
    directories = {path: checkout / path for path in untracked if _holds_dependencies(checkout / path)}
    venv, interpreter = _select_python(git, project_directory, list(directories.values()), env)
    active_venv = None
    if venv:
        copies = (path for path, source in directories.items() if source.resolve() == venv.resolve())
        active_venv = next(copies, EXTERNAL_VENV_NAME)
        directories.setdefault(active_venv, venv)
    search_paths = {
        path: python.list_site_directories(source) for path, source in directories.items() if is_venv(source)
    }
    if interpreter:
        search_paths[EXTERNAL_VENV_NAME] = interpreter.search_path
    static_installs = {
        path: python.list_static_installs(
            search_path, checkout, project_directory, is_copied=path in directories, has_setup=bool(isolation.setup)
        )
        for path, search_path in search_paths.items()
    }
    files = list_local_files(git, untracked, directories)
    references = (p for source in directories.values() if is_venv(source) for p in python.list_referenced_paths(source))
    aliases = {
        str(path) for reference in references for path in (reference, *reference.parents) if path.resolve() == checkout
    }
    return EnvironmentPlan(
        checkout, {str(checkout), *aliases}, untracked, files, directories, active_venv, interpreter, static_installs
    )


def _holds_dependencies(path: Path) -> bool:
    has_manifest = any((path.parent / name).exists() for name in _MANIFESTS_BY_DIRECTORY.get(path.name, ()))
    return (has_manifest and path.is_dir()) or is_venv(path)


def _select_python(
    git: GitRunner, project_directory: Path, directories: list[Path], env: Mapping[str, str]
) -> tuple[Path | None, python.Interpreter | None]:
    """Return the project's virtual environment or, if it has none, the interpreter that it uses."""
    local_venvs = [path for path in directories if is_venv(path)]
    names = [name for directory in {project_directory, git.cwd} for name in os.listdir(directory)]
    has_manifest = any(name in _PYTHON_PROJECT_FILES or is_requirements_file(name) for name in names)
    variables = filter(None, map(env.get, ("UV_PROJECT_ENVIRONMENT", "VIRTUAL_ENV")))
    if (active := next((path for value in variables if is_venv(path := project_directory / value)), None)) and (
        has_manifest or local_venvs or git.extend_environment(GIT_LITERAL_PATHSPECS="0")("ls-files", "*.py")
    ):
        return active, None
    if nearby_venvs := [path for path in local_venvs if path.parent in (project_directory, git.cwd)]:
        on_path = {Path(entry).parent.resolve() for entry in os.get_exec_path(env)}
        return max(nearby_venvs, key=lambda v: (v in on_path, v.parent == project_directory, v.name == ".venv")), None
    if not has_manifest:
        return None, None
    if poetry_venv := python.find_poetry_venv(project_directory, env):
        return poetry_venv, None
    interpreter = python.query_interpreter(project_directory, env)
    return (interpreter.prefix, None) if interpreter and is_venv(interpreter.prefix) else (None, interpreter)
