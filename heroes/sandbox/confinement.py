"""The capabilities, paths and environment of a confined process."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bus.specs import Capability
from heroes.sandbox.env_files import find_env_files
from heroes.sandbox.secrets import strip_secret_variables

PROTECTED_NAMES = (".git", ".crystl")  # in the workspace; read-only with every capability

# These exist only inside the sandbox.
TEMPORARY_DIRECTORY = Path("/run/scratch")
AGENT_PRIVATE_DIRECTORY = Path("/run/agent")  # the agent's login and settings, which its tools must not reach


@dataclass(frozen=True)
class Confinement:
    """Where paths are nested, the innermost applies."""

    capabilities: Collection[Capability]
    workspace: Path
    writable_paths: tuple[Path, ...]
    readable_paths: tuple[Path, ...]
    hidden_paths: tuple[Path, ...]
    scratch_directory: Path  # empty and private; the caller deletes it afterwards

    def has_capability(self, capability: Capability) -> bool:
        return capability in self.capabilities

    @cached_property
    def hidden_env_files(self) -> frozenset[Path]:
        """The real paths of the project's `.env` files, unless the stage builds or tests, which may load them."""
        if self.has_capability("run-tests") or self.has_capability("write-workspace"):
            return frozenset()
        # A readable path inside a hidden one is the stage's own, such as its inputs.
        checkouts = [path for path in self.readable_paths if not any(map(path.is_relative_to, self.hidden_paths))]
        return find_env_files((self.workspace, *checkouts), (*self.hidden_paths, *self.writable_paths))

    def build_environment(self, user_env: Mapping[str, str]) -> dict[str, str]:
        env = strip_secret_variables(user_env) | dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(TEMPORARY_DIRECTORY))
        if not self.has_capability("run-tests"):  # the home directory is read-only
            env["XDG_CACHE_HOME"] = str(TEMPORARY_DIRECTORY / "cache")
        return env
