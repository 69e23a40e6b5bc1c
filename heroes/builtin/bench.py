"""The context that a tool receives and the proposal that it returns. This is the API for plugin tools."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bus.errors import QuestError
from bus.limits import MAX_DEFINITION_BYTES, MB
from bus.specs import Capability, ToolConfig
from heroes.auto_approval import PROTECTED_CONFIG_NAMES
from heroes.drivers.base import DIRECTORY_VARIABLES, DriverConfig
from heroes.sandbox.confinement import PROTECTED_NAMES, Confinement

MAX_RESULT_CHARACTERS = 24_000  # per call; a result is billed again with every later model request

# "never" is for what every hero may do, even with a tool that the policy does not grant.
type ToolApprovalMode = Literal["by-policy", "never", "always"]


@dataclass(frozen=True)
class Proposal:
    """A tool's intended action. Building one has no side effects; it is rebuilt after approval, and must match."""

    detail: str  # the exact diff or command, shown to the user
    perform: Callable[[], str]  # returns the result for the model, or raises QuestError
    needs: Capability = "read"
    basis: object = None  # any other value whose change invalidates an approval, such as a file's whole content
    approval_mode: ToolApprovalMode = "by-policy"


@dataclass(frozen=True)
class ResolvedToolPath:
    path: Path  # absolute, with no symlinks
    name: str  # as shown to the model and the user
    is_stage_path: bool  # in the hero's inputs or attempt directories, not in the workspace

    @property
    def approval_mode(self) -> ToolApprovalMode:
        return "never" if self.is_stage_path else "by-policy"

    def read_text(self) -> str:
        """Return the exact content, with any BOM and CRLF."""
        if not self.path.is_file():  # opening a FIFO would block
            raise QuestError(f"There is no file {self.name}.")
        if self.path.stat().st_size > MAX_DEFINITION_BYTES:
            raise QuestError(f"{self.name} is over the limit of {MAX_DEFINITION_BYTES // MB} MB.")
        try:
            return self.path.read_bytes().decode()
        except UnicodeError:
            raise QuestError(f"{self.name} is not UTF-8 text.") from None


@dataclass(frozen=True)
class Bench:
    """The hero's directories, environment and limits."""

    driver_config: DriverConfig
    confinement: Confinement | None = None
    hidden_directories: tuple[Path, ...] = ()  # inaccessible even inside the workspace

    @property
    def workspace(self) -> Path:
        return self.driver_config.workspace.resolve()

    @property
    def env(self) -> Mapping[str, str]:
        return self.driver_config.env

    @property
    def tool_config(self) -> ToolConfig:
        return self.driver_config.agent.tool_config

    def expand_path_variables(self, path: str) -> str:
        """Expand a leading $CRYSTL_STAGE_DIR or $QUEST_INPUTS, which is how prompts name those directories."""
        prefix = path.partition("/")[0]
        for name in DIRECTORY_VARIABLES:
            if prefix in (f"${name}", f"${{{name}}}"):
                return self.env[name] + path.removeprefix(prefix)
        return path

    def locate(self, path: str, *, for_writing: bool = False) -> ResolvedToolPath:
        """Raises QuestError unless the hero may access `path`. The innermost root that contains it decides."""
        expanded_path = self.expand_path_variables(path)
        if "\0" in path or expanded_path.startswith(("~/", "$")):
            raise QuestError(f"{path!r} is not a valid path. Write it relative to the workspace.")
        literal_path = self.workspace / expanded_path
        try:  # `Path.resolve` would leave a symlink unresolved after a loop, EACCES or ENAMETOOLONG
            real_path = Path(os.path.realpath(literal_path, strict=os.path.ALLOW_MISSING))
        except OSError as error:
            raise QuestError(f"Cannot resolve {path}: {error.strerror}.") from None
        attempt, inputs = (Path(self.env[name]).resolve() for name in DIRECTORY_VARIABLES)
        shared_roots = () if self.confinement else self.driver_config.writable_directories
        stage_roots = [attempt] if for_writing else [attempt, inputs, *map(Path.resolve, shared_roots)]
        roots = (*stage_roots, self.workspace, *map(Path.resolve, self.hidden_directories))
        root = max(filter(real_path.is_relative_to, roots), key=lambda root: len(root.parts), default=None)
        if root in stage_roots:
            return ResolvedToolPath(real_path, str(real_path), is_stage_path=True)
        if root != self.workspace:
            raise QuestError(f"{path} is outside the workspace and $CRYSTL_STAGE_DIR.")
        if self.confinement and real_path in self.confinement.hidden_env_files:
            raise QuestError(f"{path} is hidden from this stage.")
        # A protected name may itself be a symlink to an ordinary one, so both forms are checked.
        relative_paths = [form.relative_to(root) for form in (real_path, literal_path) if form.is_relative_to(root)]
        names = {part.casefold() for relative_path in relative_paths for part in relative_path.parts}
        if protected_names := names.intersection(PROTECTED_CONFIG_NAMES if for_writing else PROTECTED_NAMES):
            raise QuestError(f"No tool may {'write' if for_writing else 'read'} {min(protected_names)}.")
        return ResolvedToolPath(real_path, str(relative_paths[0]), is_stage_path=False)
