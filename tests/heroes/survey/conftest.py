"""Real git repositories, and a fixture that runs the survey's heroes on them."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import mkdtemp

import pytest

HEROES_BY_LEVEL = (("history", "todos", "tests", "sizes"), ("risks", "debts"), ("report",))
START_TIMESTAMP = 1_600_000_000  # 2020-09-13


class SurveyRepository:
    def __init__(self, root):
        self.root = root
        self.day = 0

    def run_git(self, *arguments, author="first", check=True):
        date = f"{START_TIMESTAMP + self.day * 86400} +0000"
        identity = {"NAME": author, "EMAIL": f"{author}@example.com", "DATE": date}
        env = {f"GIT_{role}_{k}": v for role in ("AUTHOR", "COMMITTER") for k, v in identity.items()}
        subprocess.run(["git", *arguments], cwd=self.root, env=os.environ | env, check=check)

    def write_files(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def commit_all(self, files=None, subject="Change", author="first"):
        self.write_files(files or {})
        self.day += 1
        self.run_git("add", "--all")
        self.run_git("commit", "-q", "--allow-empty", "--allow-empty-message", "-m", subject, author=author)

    def commit_edits(self, *names, commit_count=1, **commit_options):
        for _ in range(commit_count):
            line = f"edit = {self.day}\n".encode()
            self.commit_all({name: (self.root / name).read_bytes() + line for name in names}, **commit_options)

    def create_clone(self, *options):
        self.run_git("config", "uploadpack.allowFilter", "true")
        target = self.root.with_name("clone")
        self.run_git("clone", "-q", *options, self.root.as_uri(), target)
        return target


@dataclass
class RecordedTurn:
    dir: Path
    inputs: Path
    outcome: str | None = None
    note: str | None = None

    def complete(self, note=None):
        self.outcome, self.note = "complete", note

    def nothing(self, reason=None):
        self.outcome, self.note = "nothing", reason

    def blocked(self, reason):
        self.outcome, self.note = "blocked", reason

    @property
    def findings(self):
        (topic,) = json.loads((self.dir / "findings.json").read_text()).values()
        return topic

    @property
    def text(self):
        return (self.dir / "report.md").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def _isolate_git_config(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    monkeypatch.setenv("LC_ALL", "C")


@pytest.fixture
def repo(tmp_path):
    repo = SurveyRepository(tmp_path / "my projét")
    repo.root.mkdir()
    repo.run_git("init", "-q", "-b", "main")
    return repo


@pytest.fixture
def run_survey(tmp_path, monkeypatch):
    """A function that runs the three levels in a workspace, and returns each hero's turn by name."""

    def run_levels(workspace):
        monkeypatch.chdir(workspace)
        run_directory = Path(mkdtemp(dir=tmp_path))
        inputs = run_directory / "inputs"
        inputs.mkdir()
        turns = {}
        for level in HEROES_BY_LEVEL:
            for name in level:
                turns[name] = RecordedTurn(run_directory / name, inputs)
                turns[name].dir.mkdir()
                import_module(f"heroes.survey.{name}").play(turns[name])
            for name in level:
                shutil.copytree(turns[name].dir, inputs / name)
        return turns

    return run_levels
