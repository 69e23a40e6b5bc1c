"""Checking a push's destination against `git.allowed_repos`."""

import os
import re

from bus.errors import QuestError
from bus.system.git import GitRunner
from heroes.builtin.bench import Bench
from heroes.sandbox.secrets import strip_url_credentials

_REMOTE_URL = re.compile(r"(?:\w[\w+.-]*://(?:[^/]*@)?([^/@]+?)(?::\d+)?/|(?:[^/:]*@)?([^/:@]+):(?!//))(.+)")


def resolve_allowed_remote(bench: Bench, git: GitRunner, remote: str) -> tuple[str, str | None]:
    """Return the push URL without credentials, and its HOST/OWNER/NAME, or None for a local directory."""
    if remote not in (remotes := git("remote").splitlines()):
        raise QuestError(f"There is no remote '{remote}'. There are: {', '.join(remotes) or 'none'}.")
    url, *other_urls = git("remote", "get-url", "--push", "--all", "--", remote).splitlines()
    if other_urls:
        raise QuestError(f"The remote '{remote}' has several push URLs, and an approval covers only one.")
    # With `insteadOf`, the user may have listed either the configured URL or the rewritten one.
    configured_url = git.get_config(f"remote.{remote}.pushurl") or git.get_config(f"remote.{remote}.url") or url
    allowlist = {_normalize_entry(bench, entry) for entry in bench.tool_config.allowed_repos}
    display_url = strip_url_credentials(url)
    for repository in map(_parse_repository, (url, configured_url)):
        if repository in allowlist:
            return display_url, repository
    if _parse_repository(url) is None and (not allowlist or _resolve_directory(bench, url) in allowlist):
        return display_url, None
    raise QuestError(f"{display_url} is not among `git.allowed_repos` in config.json, so nothing may be sent to it.")


def _parse_repository(url: str) -> str | None:
    match = _REMOTE_URL.fullmatch(url)
    return match and _normalize_name(f"{match[1] or match[2]}/{match[3].lstrip('/')}")


def _normalize_entry(bench: Bench, entry: str) -> str:
    if entry.startswith(("/", ".", "~", "file://")):
        return _resolve_directory(bench, entry)
    has_host = entry.rstrip("/").count("/") > 1
    return _parse_repository(entry) or _normalize_name(entry if has_host else f"github.com/{entry}")


def _resolve_directory(bench: Bench, path: str) -> str:
    return os.path.realpath(bench.workspace / os.path.expanduser(path.removeprefix("file://")))


def _normalize_name(repository: str) -> str:
    return repository.lower().rstrip("/").removesuffix(".git")
