import json
from textwrap import dedent

import pytest

from bus.system.project import Project
from questlines.documents.problems import DefinitionError


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("QUEST_HOME", str(tmp_path / "state"))
    root = tmp_path / "my project"
    root.mkdir()
    monkeypatch.chdir(root)
    return Project(root)


@pytest.fixture
def write_file(project, tmp_path):
    """Write text, bytes or JSON data under `.crystl`, or in the user's config directory."""

    def write_file(name, content, *, user=False):
        path = (tmp_path / "config" / "quest" if user else project.definitions_directory) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = dedent(content).encode()
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content, indent=1).encode())
        return path

    return write_file


@pytest.fixture
def make_search_path(tmp_path):
    """Return a PATH with only `programs` on it. They are empty files, and are never run."""

    def make_search_path(*programs):
        directory = tmp_path / "-".join(("bin", *programs))
        directory.mkdir(exist_ok=True)
        for program in programs:
            (directory / program).touch(mode=0o755)
        return str(directory)

    return make_search_path


@pytest.fixture
def get_problems():
    """Return the lines of the DefinitionError that `function` must raise."""

    def get_problems(function, *args, **kwargs):
        with pytest.raises(DefinitionError) as error_info:
            function(*args, **kwargs)
        lines = str(error_info.value).split("\n")
        assert len(lines) == len(error_info.value.problems)
        return lines

    return get_problems
