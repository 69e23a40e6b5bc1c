"""Access to a repository in which git writes nothing and fetches nothing."""

import math
import os
from pathlib import Path

from bus.system.git import GitError, GitRunner

_NO_FETCH_VARIABLES = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}  # a partial clone fetches missing objects
# The user's values for these would change the output that the survey parses.
_CONFIG = ("i18n.logOutputEncoding=UTF-8", "log.follow=false", "log.showSignature=false")


class ReadOnlyRepository:
    """The part of a work tree under `root`. All paths are relative to `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        git = GitRunner(root, os.environ, _CONFIG, timeout_seconds=math.inf)  # the coordinator times the turn
        self.git = git.extend_environment(GIT_LITERAL_PATHSPECS="1", GIT_OPTIONAL_LOCKS="0", **_NO_FETCH_VARIABLES)
        output = self.git("rev-parse", "--is-inside-work-tree", "--is-shallow-repository", "--show-prefix")
        is_work_tree, is_shallow, prefix = output.split("\n", 2)
        if is_work_tree != "true":
            raise GitError("This git repository has no work tree here. Start the survey in a checkout.")
        self.is_shallow, self.is_subdirectory = is_shallow == "true", bool(prefix.strip())

    def get_head_commit(self) -> str | None:
        """Return the abbreviated id of HEAD, or None before the first commit."""
        return self.git("rev-parse", "--quiet", "--verify", "--short", "HEAD", allowed_exit_codes=(0, 1)) or None

    def is_partial_clone(self) -> bool:
        key_pattern = r"^(remote\..*\.promisor|extensions\.partialclone)$"
        return bool(self.git("config", "--get-regexp", key_pattern, allowed_exit_codes=(0, 1)))
