"""Reading what a Python project declares, and which of its extras and dependency groups a venv has installed."""

import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import Distribution, distributions
from pathlib import Path

from bus.text import decode_text
from coordinator.environments import python

type GroupKey = tuple[str, str]  # "extra" or "group", and its name

_BUILD_TOOLS = ("flit", "hatch", "maturin", "pdm", "poetry", "setuptools", "uv")


@dataclass(frozen=True)
class PythonManifest:
    requirements: list[str] = field(default_factory=list)
    groups: dict[GroupKey, list[str]] = field(default_factory=dict)
    build_settings: object = None  # whatever else affects how the project is installed
    is_workspace: bool = False


def parse_pyproject(content: bytes) -> PythonManifest:
    """An invalid file counts as empty, so that the installer runs and says what is wrong with it."""
    with suppress(ValueError, AttributeError, TypeError):
        document = tomllib.loads(decode_text(content))
        project, tools = document.get("project", {}), document.get("tool", {})
        tables = {"extra": project.get("optional-dependencies", {}), "group": document.get("dependency-groups", {})}
        groups = {
            (kind, name): [item for item in items if isinstance(item, str)]
            for kind, table in tables.items()
            for name, items in table.items()
        }
        metadata = [
            project.get(key) for key in ("name", "version", "scripts", "gui-scripts", "entry-points", "dynamic")
        ]
        build_settings = (metadata, document.get("build-system"), [tools.get(name) for name in _BUILD_TOOLS])
        return PythonManifest(
            list(project.get("dependencies", [])), groups, build_settings, "workspace" in tools.get("uv", {})
        )
    return PythonManifest()


class InstalledPackages:
    def __init__(self, venv: Path) -> None:
        self._sites = python.list_site_directories(venv)
        self._packages = list(distributions(path=list(map(str, self._sites))))

    def has_project(self, directory: Path) -> bool:
        links = (link for site in self._sites for link in site.glob("*.egg-link"))
        return self._find_project(directory) is not None or any(str(directory) in link.read_text() for link in links)

    def list_installed_groups(self, directory: Path, manifest: PythonManifest) -> list[GroupKey]:
        """No installer records them, so a group counts as installed if all its unconditional requirements are."""
        groups: dict[GroupKey, list[str]] = {}
        for requirement in (package.requires or ()) if (package := self._find_project(directory)) else ():
            if match := re.fullmatch(r"""([^;]*);\s*extra\s*==\s*["'](.*)["']""", requirement):
                groups.setdefault(("extra", match[2]), []).append(match[1])
        return [
            key
            for key, items in (groups | manifest.groups).items()
            if self._has_all([r for r in items if ";" not in r])
        ]

    def _has_all(self, requirements: list[str]) -> bool:
        names, path = (re.split(r"[^\w.-]", item.strip())[0] for item in requirements), list(map(str, self._sites))
        return bool(requirements) and all(
            name and any(True for _ in distributions(name=name, path=path)) for name in names
        )

    def _find_project(self, directory: Path) -> Distribution | None:
        return next((package for package in self._packages if python.read_origin(package)[0] == directory), None)
