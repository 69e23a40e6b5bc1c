"""Installing quest into a clean virtual environment, and running it in a user's repository."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.agents import REPOSITORY_ROOT, skip_or_fail

pytestmark = pytest.mark.timeout(900)  # pip may have to download everything

CONSTRAINT_ARGS = ("-c", REPOSITORY_ROOT / "constraints.txt")


def run_checked(*argv):
    """Run `argv` in the inherited environment, which configures pip's package index."""
    result = subprocess.run(argv, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert result.returncode == 0, result.stdout


def build_wheel(output_directory):
    """Build the wheel from an sdist, as a release does."""
    run_checked(sys.executable, "-m", "build", "--no-isolation", "--outdir", output_directory, REPOSITORY_ROOT)
    return next(output_directory.glob("*.whl"))


def get_git_url(output_directory):
    if not (REPOSITORY_ROOT / ".git").exists() or not shutil.which("git"):
        skip_or_fail("This copy of quest is not a git repository.")
    return f"git+{REPOSITORY_ROOT.as_uri()}"


@pytest.mark.parametrize("get_requirement", [build_wheel, get_git_url])
def test_installed_copy_surveys_repository_with_conflicting_package_names(get_requirement, quest, tmp_path):
    venv = tmp_path / "clean venv"
    run_checked(sys.executable, "-m", "venv", venv)
    requirement = get_requirement(tmp_path / "dist")
    run_checked(venv / "bin/python", "-m", "pip", "install", "--no-compile", *CONSTRAINT_ARGS, requirement)

    for package in ("cli", "bus"):
        quest.write_file(
            f"{package}/__init__.py", "raise SystemExit('the wrong package')  # TODO: remove this package\n"
        )
    quest.commit_all()
    quest.env["PYTHONPATH"] = str(quest.root)
    status = quest.run_json("start", "--template", "repo-survey", program=venv / "bin/quest")
    del quest.env["PYTHONPATH"]

    report = Path(status["levels"][-1]["members"][0]["dir"], "report.md").read_text()
    assert "bus/__init__.py" in report
    assert "remove this package" in report
    assert "Level 3 of 3: Report" in quest("status", program=venv / "bin/quest_level").stdout
    assert quest.run_git("status", "--porcelain") == ""
