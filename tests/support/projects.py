"""Small Python and Node.js projects with real environments, installed without a network."""

import hashlib
import subprocess
import sys
import tarfile
import zipfile
from importlib.metadata import distribution
from io import BytesIO
from pathlib import Path

import pytest

from tests.support.agents import AGENTS_DIRECTORY, skip_or_fail
from tests.support.harness import SCRIPTS_DIRECTORY

_REPACKED_PACKAGES = ("setuptools", "pytest", "pluggy", "iniconfig", "packaging", "pygments")
PYPROJECT = """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "calc"
version = "1"
requires-python = ">=3.15"
dependencies = ["pytest"]

[tool.uv]
environments = ["sys_platform == 'linux'"]

[tool.setuptools.packages.find]
where = ["{root}"]
include = ["calc"]
"""


@pytest.fixture(scope="session")
def wheelhouse(tmp_path_factory):
    """Stands in for the package index. It has pytest, setuptools, and `extra`, which no project depends on."""
    directory = tmp_path_factory.mktemp("wheelhouse")
    for package in map(distribution, _REPACKED_PACKAGES):
        with zipfile.ZipFile(directory / f"{package.name.lower()}-{package.version}-py3-none-any.whl", "w") as wheel:
            for file in package.files:
                if file.parts[0] != ".." and file.suffix != ".pyc" and file.name not in ("INSTALLER", "REQUESTED"):
                    wheel.write(file.locate(), str(file))
    with zipfile.ZipFile(directory / "extra-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("extra.py", "")
        wheel.writestr("extra-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: extra\nVersion: 1\n")
        wheel.writestr("extra-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("extra-1.dist-info/RECORD", "")
    return directory


def add_tools(quest, *names):
    """Put the named programs on the project's PATH, and no agent."""
    directory = quest.output_directory / "tools"
    directory.mkdir(exist_ok=True)
    for name in names:
        program = SCRIPTS_DIRECTORY / name if name == "uv" else AGENTS_DIRECTORY / "bin" / name
        if not program.exists():
            skip_or_fail(f"{program} is missing. Run .ci/install-agents.")
        (directory / name).symlink_to(program)
    quest.env["PATH"] = f"{directory}:{quest.env['PATH']}"


def run_shell(quest, script):
    result = subprocess.run(["sh", "-ec", script], cwd=quest.root, env=quest.env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def write_python_project(quest, wheelhouse, *, layout="src"):
    """Write the package `calc` and its test, and return the path of its module."""
    root = "src" if layout == "src" else "."
    quest.write_file("pyproject.toml", PYPROJECT.format(root=root))
    quest.write_file(f"{root}/calc/__init__.py", "def add(a, b):\n    return a + b\n")
    quest.write_file("tests/test_add.py", "from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n")
    quest.write_file(".gitignore", ".venv/\n*.egg-info/\n/build/\n__pycache__/\n")
    quest.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheelhouse), "PYTHON": sys._base_executable}
    quest.env |= {"UV_OFFLINE": "1", "UV_FIND_LINKS": str(wheelhouse), "UV_NO_INDEX": "1"}
    return f"{root}/calc/__init__.py"


def activate_venv(quest, venv):
    quest.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{quest.env['PATH']}"}


def write_npm_package(directory, name):
    """Return the path of a tarball that npm can install."""
    path = Path(directory, f"{name}.tgz")
    with tarfile.open(path, "w:gz") as archive:
        for file, text in (("package.json", f'{{"name": "{name}", "version": "1.0.0"}}'), ("index.js", "")):
            entry = tarfile.TarInfo(f"package/{file}")
            entry.size = len(text)
            archive.addfile(entry, BytesIO(text.encode()))
    return path


def hash_directory(directory):
    """Return a digest or a link target for each file outside `.git`."""
    paths = (
        parent / name for parent, _, names in Path(directory).walk() for name in names if ".git" not in parent.parts
    )
    return {
        path: path.readlink() if path.is_symlink() else hashlib.sha256(path.read_bytes()).digest() for path in paths
    }
