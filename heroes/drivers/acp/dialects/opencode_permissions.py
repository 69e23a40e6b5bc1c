"""opencode's permission rules, with defaults that ask. The last rule that matches a tool call decides it."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypedDict

from heroes.drivers.acp.dialects.opencode_server import OpencodeServer


class PermissionRule(TypedDict):
    permission: str
    pattern: str
    action: str


_ALLOW_ALL_RULE = PermissionRule(permission="*", pattern="*", action="allow")
_DEFAULT_ACTIONS = {
    **dict.fromkeys(("bash", "edit", "webfetch", "websearch"), "ask"),
    "task": "deny",  # a subagent's approval requests are not forwarded over ACP, so it would block forever
}


class OpencodePermissions:
    """Sets the rules of one session.

    opencode's variables override the user's files, so they cannot hold a default. Its server lists the merged rules,
    of which the first is the built-in one that allows everything. The defaults are inserted after that rule.
    """

    def __init__(
        self, server: OpencodeServer, session_id: str, mode: str | None, writable_directories: Sequence[Path]
    ) -> None:
        agents = server.request_json("/agent")  # the default agent is first
        rules = next((agent for agent in agents if agent["name"] == mode), agents[0])["permission"]
        if rules[0] != _ALLOW_ALL_RULE:
            raise ValueError(f"its first permission rule is {rules[0]}, expected {_ALLOW_ALL_RULE}")
        defaults = [PermissionRule(permission=name, pattern="*", action=act) for name, act in _DEFAULT_ACTIONS.items()]
        directory_rules = [
            PermissionRule(permission="external_directory", pattern=f"{directory}/*", action="allow")
            for directory in writable_directories  # quest's own, which a hero needs in order to check in
        ]
        self._rules: list[PermissionRule] = [rules[0], *defaults, *rules[1:], *directory_rules]
        session = server.request_json(f"/session/{session_id}", "PATCH", {"permission": self._rules})
        if session["permission"][-len(self._rules) :] != self._rules:
            raise ValueError(f"session {session_id} did not store the permission rules")
        self._worktree = server.request_json("/path")["worktree"]

    def has_edit_rule(self, path: str) -> bool:
        """Whether a rule with a pattern other than `*` decides an edit of `path`. Only the user writes those."""
        relative_path = os.path.relpath(os.path.join(self._worktree, path), self._worktree)
        patterns = [rule["pattern"] for rule in self._rules if _match_wildcard("edit", rule["permission"])]
        return next(pattern for pattern in reversed(patterns) if _match_wildcard(relative_path, pattern)) != "*"


def _match_wildcard(text: str, pattern: str) -> bool:
    return fnmatchcase(text, pattern.replace("[", "[[]"))  # opencode has no character classes
