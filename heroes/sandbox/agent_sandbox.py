"""The vendor-independent part of an agent's outer sandbox."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from tempfile import mkdtemp

from bus.errors import QuestError
from heroes.drivers.base import DriverConfig
from heroes.sandbox.confinement import AGENT_PRIVATE_DIRECTORY, Confinement
from heroes.sandbox.filesystem_layout import build_mount_table, find_installation_paths

PROGRAMS_DIRECTORY = Path("/run/programs")
AGENT_HOME = AGENT_PRIVATE_DIRECTORY / "home"


class AgentSandbox:
    """A mount table and two environments: `env` for the agent's process, and `shell_env` for its commands.

    The process has its own HOME and PATH. Its shell can write to parts of the user's, and a program written
    there would run outside the shell's sandbox.
    """

    def __init__(self, config: DriverConfig, confinement: Confinement) -> None:
        self.confinement = confinement
        self.user_env = env = config.env
        self.user_home = Path(env.get("HOME") or Path.home())
        program, *arguments = config.agent.command
        if not (executable := shutil.which(program, path=env.get("PATH"))):
            raise QuestError(f"{config.agent.name} could not start: {program} is not on PATH.")
        self.command = [os.path.realpath(executable), *arguments]
        self.mounts = build_mount_table(confinement, env, self.command[:1])
        self.shell_env = confinement.build_environment(env)
        self.env = {name: value for name, value in self.shell_env.items() if not name.startswith("XDG_")}
        self.env |= {"HOME": str(AGENT_HOME), "PATH": f"{PROGRAMS_DIRECTORY}:{os.defpath}"}
        self.forward_variables(name for name in env if name.upper() in ("ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY"))

        home, self._programs_directory = (Path(mkdtemp(dir=confinement.scratch_directory)) for _ in range(2))
        self.mounts.add_mount("write", AGENT_HOME, home)
        self.mounts.add_mount("read", PROGRAMS_DIRECTORY, self._programs_directory)
        for name in ("bwrap", "node"):
            if paths := find_installation_paths(name, env):
                self.mounts.expose_path(paths[-1])
                (self._programs_directory / name).symlink_to(paths[-1].resolve())
        # git runs the commands in a repository's config, and the shell can create a repository.
        self.add_program("git", "exit 1")

    def add_program(self, name: str, script: str) -> None:
        (self._programs_directory / name).write_bytes(os.fsencode(f"#!/bin/sh\n{script}\n"))
        (self._programs_directory / name).chmod(0o700)

    def forward_variables(self, names: Iterable[str]) -> None:
        """Pass the user's variables `names` to the agent's process, and withhold them from its shell."""
        for name in set(names) & self.user_env.keys():
            self.env[name] = self.user_env[name]
            self.shell_env.pop(name, None)

    def mount_home_file(self, source: Path, name: str) -> None:
        """Mount `source`, if it is a file, read-only as `name` in the agent's home."""
        if source.is_file():
            self.mounts.add_mount("read", AGENT_HOME / name, source)
