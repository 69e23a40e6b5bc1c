"""A temporary project, driven through the installed `quest` command with its default settings."""

import json
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

from benchmarks.hero_controller import HeroController
from bus.system.project import Project

SCRIPTS_DIRECTORY = Path(sysconfig.get_path("scripts"))
_HEROES = {
    "noop": {"python": "party.py:check_in_immediately"},
    "held": {"python": "party.py:check_in_on_release"},
    "shell": {"command": ["quest_level", "complete"]},
}
_COMMIT_SCRIPT = """
git init && git config gc.auto 0 && git config user.name Bench && git config user.email bench@example.invalid
git add . && git commit -qm Bench
"""
_FILES_PER_DIRECTORY = 100


def build_clean_environment(home: Path) -> dict[str, str]:
    """Return an environment with none of the user's settings, keys or agents."""
    return {"PATH": f"{SCRIPTS_DIRECTORY}:/usr/bin:/bin", "HOME": str(home), "TMPDIR": str(home), "LANG": "C.UTF-8"}


class BenchmarkProject:
    def __init__(self) -> None:
        self._resources = ExitStack()
        home = Path(tempfile.mkdtemp())  # deleted with the BenchmarkContext's temporary directory
        socket_path = home / "controller"
        self.root = home / "project"
        self.hero_controller = self._resources.enter_context(closing(HeroController(socket_path)))
        self.env = build_clean_environment(home) | {
            "QUEST_HOME": str(home / "state"),
            "CONTROLLER_SOCKET": str(socket_path),
            "FIRST_HELD_LEVEL": "1",
        }
        for name, definition in _HEROES.items():
            self.write_json(f".crystl/heroes/{name}.json", definition)
        shutil.copy(Path(__file__).with_name("heroes.py"), self.root / "party.py")

    def write_json(self, relative_path: str, document: object) -> None:
        path = self.root / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(document))

    def write_questline(self, level_count: int) -> None:
        """Write the template `bench`."""
        levels = [{"title": f"Level {number}", "brief": "Check in."} for number in range(1, level_count + 1)]
        self.write_json(".crystl/questlines/bench.json", {"name": "Bench", "levels": levels})

    def publish_sequence(self, name: str, stage_count: int) -> None:
        stages = [{"id": f"stage-{index}", "hero": "noop", "brief": "Check in."} for index in range(stage_count)]
        self.write_json(f".crystl/sequences/{name}/sequence.json", {"stages": stages})
        self.run_cli("sequence", "publish", name)

    def create_file_tree(self, file_count: int) -> None:
        """Create `file_count` files in subdirectories of `tree`."""
        for index in range(file_count):
            directory = self.root / f"tree/{index // _FILES_PER_DIRECTORY}"
            if index % _FILES_PER_DIRECTORY == 0:
                directory.mkdir(parents=True)
            (directory / f"{index}.txt").write_text(f"{index}\n")

    def create_repository(self) -> None:
        """Make the project a git repository, with every file committed."""
        self.run_command("sh", "-ec", _COMMIT_SCRIPT)

    def start_detached(self, heroes: str, level_count: int) -> None:
        self.write_questline(level_count)
        self.run_cli("start", "--template", "bench", "--heroes", heroes, "--detach")

    def run_command(self, *argv: str | Path, expected_exit_code: int = 0) -> bytes:
        # Not bus.system.processes.run_command, which polls for the exit and would add to the measured time.
        result = subprocess.run(argv, cwd=self.root, env=self.env, stdin=subprocess.DEVNULL, capture_output=True)
        if result.returncode != expected_exit_code:
            output_tail = (result.stderr or result.stdout)[-2000:].decode(errors="replace")
            raise RuntimeError(f"{argv} exited with {result.returncode}, not {expected_exit_code}:\n{output_tail}")
        return result.stdout

    def run_cli(self, *arguments: str, expected_exit_code: int = 0) -> bytes:
        return self.run_command(SCRIPTS_DIRECTORY / "quest", *arguments, expected_exit_code=expected_exit_code)

    def run_json(self, *arguments: str) -> Any:
        return json.loads(self.run_cli(*arguments, "--json"))

    def run_python(self, source: str) -> None:
        self.run_command(sys.executable, "-c", source)

    def spawn_cli(self, *arguments: str) -> subprocess.Popen[bytes]:
        """Start `quest` in the background. It is killed when the project closes."""
        process = subprocess.Popen(
            [SCRIPTS_DIRECTORY / "quest", *arguments],
            cwd=self.root,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._resources.enter_context(process)
        self._resources.callback(process.kill)
        return process

    def get_paths(self) -> Project:
        return Project(self.root, Path(self.run_json("daemon", "status")["state"]))

    def get_coordinator_pid(self) -> int:
        return int(self.run_json("daemon", "status")["pid"])

    def get_seconds_per_level(self, *run_id: str, warmup_levels: int) -> float:
        """Return the mean interval between a run's `level_cleared` events, after the first `warmup_levels`."""
        events = map(json.loads, self.run_cli("events", *run_id, "--json").splitlines())
        clear_times: list[float] = [event["time"] for event in events if event["type"] == "level_cleared"]
        return (clear_times[-1] - clear_times[warmup_levels - 1]) / (len(clear_times) - warmup_levels)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._resources:
            self.run_cli("daemon", "stop")
