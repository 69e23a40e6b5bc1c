"""Running git unattended: with a timeout, and with no prompt, editor, hook or signature."""

import os
import sys
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from bus.errors import QuestError
from bus.system.processes import CommandResult, describe_exit, run_command
from bus.text import decode_text

GIT_TIMEOUT_SECONDS = 600

# Any other GIT_ variable could point git at another repository, or change its output.
_INHERITED_PREFIXES = (
    *("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_EXEC_PATH", "GIT_HTTP_", "GIT_LFS_", "GIT_PROXY_", "GIT_SSH", "GIT_SSL_"),
    *("GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_"),
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM", "GIT_CONFIG_SYSTEM"),
)
_UNATTENDED_VARIABLES = {
    "GCM_INTERACTIVE": "never",
    "GIT_ASKPASS": "",
    "GIT_EDITOR": "true",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "SSH_ASKPASS_REQUIRE": "never",
}
_BASE_CONFIG = (f"core.hooksPath={os.devnull}", "core.fsmonitor=false")
_UNATTENDED_CONFIG = (
    "core.filesRefLockTimeout=10000",  # the user's `git gc` locks each ref briefly
    "core.packedRefsTimeout=10000",
    "core.fsync=committed",
    "core.safecrlf=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
)
_DEFAULT_IDENTITY = {"user.name": "quest", "user.email": "quest@localhost"}


class GitError(QuestError):
    """git could not start, timed out, or exited with an unexpected code."""


@dataclass(frozen=True)
class GitRunner:
    cwd: Path
    env: Mapping[str, str]
    config_overrides: tuple[str, ...] = ()  # each as `key=value`
    lock_descriptors: tuple[int, ...] = ()  # inherited, so that a git which outlives this process keeps the locks
    timeout_seconds: float = GIT_TIMEOUT_SECONDS
    max_output_bytes: int = sys.maxsize  # only the end of longer output is kept

    @classmethod
    def from_directory(cls, cwd: Path, env: Mapping[str, str], *config_overrides: str) -> Self:
        inherited = {
            name: value
            for name, value in env.items()
            if not name.startswith("GIT_") or name.startswith(_INHERITED_PREFIXES)
        }
        return cls(cwd, inherited | _UNATTENDED_VARIABLES, (*_UNATTENDED_CONFIG, *config_overrides))

    def extend_environment(self, **variables: str | Path) -> Self:
        return replace(self, env={**self.env, **{name: str(value) for name, value in variables.items()}})

    def run(
        self,
        *args: str,
        stdin: bytes = b"",
        allowed_exit_codes: Container[int] = (0,),
        config_overrides: Iterable[str] = (),
    ) -> CommandResult:
        config = (*_BASE_CONFIG, *self.config_overrides, *config_overrides)
        try:
            result = run_command(
                ["git", *(argument for setting in config for argument in ("-c", setting)), *args],
                cwd=self.cwd,
                env=self.env,
                stdin=stdin,
                timeout_seconds=self.timeout_seconds,
                max_output_bytes=self.max_output_bytes,
                pass_fds=self.lock_descriptors,
            )
        except OSError as error:
            raise GitError(f"Could not run git in {self.cwd}: {error}. Git 2.39 or later must be on PATH.") from error
        if result.exit_code is None:
            raise GitError(f"`git {args[0]}` timed out after {self.timeout_seconds:g} s in {self.cwd}.")
        if result.exit_code not in allowed_exit_codes:
            cause = decode_text(result.stderr or result.stdout[-2000:]).strip() or describe_exit(result.exit_code)
            raise GitError(f"`git {args[0]}` failed in {self.cwd}: {cause}")
        return result

    def __call__(self, *args: str, stdin: bytes = b"", allowed_exit_codes: Container[int] = (0,)) -> str:
        """Run git, and return its stdout without the final newline."""
        result = self.run(*args, stdin=stdin, allowed_exit_codes=allowed_exit_codes)
        return os.fsdecode(result.stdout).removesuffix("\n")

    def read_fields(self, *args: str, stdin: bytes = b"") -> list[str]:
        """Return the NUL-terminated fields that a command prints with `-z`."""
        return self(*args, stdin=stdin).split("\0")[:-1]

    def write_fields(self, *args: str, fields: Iterable[str]) -> None:
        """Run a command that reads NUL-terminated fields with `-z`, unless `fields` is empty."""
        if stdin := b"".join(os.fsencode(field) + b"\0" for field in fields):
            self.run(*args, stdin=stdin)

    def resolve_revision(self, revision: str) -> str | None:
        return self("rev-parse", "--quiet", "--verify", revision, allowed_exit_codes=(0, 1)) or None

    def get_branch_tip(self, branch: str) -> str | None:
        return self.resolve_revision(f"refs/heads/{branch}")

    def get_tree_id(self, commit: str) -> str:
        return self("rev-parse", f"{commit}^{{tree}}")

    def resolve_path(self, option: str, *args: str) -> Path:
        return Path(self("rev-parse", "--path-format=absolute", option, *args))

    def get_config(self, key: str) -> str:
        return self("config", "--get", key, allowed_exit_codes=(0, 1))

    def list_refs(self, *prefixes: str) -> list[str]:
        return self("for-each-ref", "--format=%(refname)", *prefixes).splitlines()

    def has_ancestor(self, commit: str, ancestor: str) -> bool:
        return not self.run("merge-base", "--is-ancestor", ancestor, commit, allowed_exit_codes=(0, 1)).exit_code

    def update_refs(self, objects_by_ref: Mapping[str, str | None]) -> None:
        """Set all the refs or none. None deletes a ref."""
        lines = (f"update {ref} {value}\n" if value else f"delete {ref}\n" for ref, value in objects_by_ref.items())
        if stdin := os.fsencode("".join(lines)):
            self.run("update-ref", "--stdin", stdin=stdin)

    def filter_ignored_paths(self, paths: Iterable[str]) -> list[str]:
        git, stdin = self.extend_environment(GIT_LITERAL_PATHSPECS="0"), os.fsencode("".join(f"{p}\0" for p in paths))
        return (
            git("check-ignore", "-z", "--stdin", stdin=stdin, allowed_exit_codes=(0, 1)).split("\0")[:-1]
            if stdin
            else []
        )

    def list_identity_settings(self) -> list[str]:
        """Return the user's name and email, or else ours, each as `key=value`."""
        output = self("config", "-z", "--get-regexp", r"^user\.(name|email)$", allowed_exit_codes=(0, 1))
        configured = {key: value for entry in output.split("\0") for key, _, value in [entry.partition("\n")] if value}
        return [f"{key}={value}" for key, value in (_DEFAULT_IDENTITY | configured).items()]

    def commit_tree(self, tree: str, parents: Iterable[str | None], message: str, *, sign: bool = False) -> str:
        """Return a commit of `tree` that descends from `parents`. This is a parent itself, if one qualifies."""
        heads = list(dict.fromkeys(filter(None, parents)))
        if len(heads) > 1:
            independent = self("merge-base", "--independent", *heads).split()
            heads = [head for head in heads if head in independent]
        if len(heads) == 1 and self.get_tree_id(heads[0]) == tree:
            return heads[0]
        result = self.run(
            *(
                "commit-tree",
                "--gpg-sign" if sign else "--no-gpg-sign",
                tree,
                *(argument for head in heads for argument in ("-p", head)),
            ),
            stdin=f"{message}\n".replace("\0", "").encode(errors="replace"),
            config_overrides=self.list_identity_settings(),
        )
        return result.stdout.decode().strip()


def quote_config_value(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
