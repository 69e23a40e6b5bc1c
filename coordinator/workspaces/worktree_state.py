"""The stored state of a worktree. It uses the `json` module, which can encode file names that are not UTF-8."""

import json
from functools import cached_property
from pathlib import Path
from typing import Self

from msgspec import Struct, convert, field, to_builtins

from bus.errors import QuestError
from bus.system.files import write_atomically
from coordinator.environments.variables import EnvironmentLayout
from coordinator.workspaces.conflicts import ConflictState


def get_state_path(worktree: Path) -> Path:
    return worktree.parent / ".records" / worktree.name


class PendingCheckout(Struct, frozen=True):
    files_tree: str = field(name="files")  # the worktree's files before the checkout
    commit: str


class WorktreeState(Struct, frozen=True, dict=True):
    base_commit: str = field(name="base", default="")  # the last commit checked out
    is_set_up: bool = field(name="ready", default=False)
    generated_entries: dict[str, str] = field(name="generated", default_factory=dict)  # setup's output, by path
    pending_checkout: PendingCheckout | None = field(name="move", default=None)
    conflict: ConflictState | None = field(name="dispute", default=None)
    has_rejected_markers: bool = field(name="refused", default=False)  # a merge found conflict markers in the files
    unreported_backups: tuple[str, ...] = field(name="unreported", default=())  # branches not yet returned to a caller
    saved_digest: str | None = field(name="shelved", default=None)  # of the contents saved when the run ended
    saved_commits: tuple[str, ...] = ()  # stash entries and branch tips that have been backed up
    environment: EnvironmentLayout | None = None
    environment_root: str | None = None  # the worktree's path when that was copied; None while it is being copied
    installed_tree: str | None = None  # the files for which the dependencies were last updated, if not the run's base
    generated_ignored_paths: tuple[str, ...] = ()  # the ignored source files that setup wrote

    @cached_property
    def local_paths(self) -> set[str]:
        return {*self.environment.directories, *self.environment.files} if self.environment else set()

    @classmethod
    def from_file(cls, path: Path) -> Self:
        try:
            return convert(json.loads(path.read_bytes()), cls)
        except FileNotFoundError:
            return cls()
        except ValueError as error:
            raise QuestError(f"{path} is damaged: {error}") from error

    def write_file(self, path: Path) -> None:
        write_atomically(path, json.dumps(to_builtins(self)).encode())
