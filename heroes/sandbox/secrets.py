"""Recognising secrets in the home directory, in environment variables and the files that they name, and in URLs."""

import re
from collections.abc import Mapping
from pathlib import Path

from bus.credentials import CREDENTIAL_NAME

# These would be visible although dotfiles are hidden, for example if a Python were installed in ~/.local.
HOME_SECRET_PATHS = ("snap", ".local/share/keyrings", ".local/share/opencode", ".local/share/uv/credentials")
# Nothing in these is exposed, not even a script that a command names.
HOME_CREDENTIAL_DIRECTORIES = (".aws", ".azure", ".config/gcloud", ".config/gh", ".docker", ".gnupg", ".kube", ".ssh")

_SECRET_PATH_VARIABLES = (  # these move credentials or sockets out of the directories that are always hidden
    *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AZURE_CONFIG_DIR"),
    *("CLAUDE_CONFIG_DIR", "CLAUDE_SECURESTORAGE_CONFIG_DIR", "CLOUDSDK_CONFIG", "CODEX_HOME"),
    *("DOCKER_CONFIG", "GH_CONFIG_DIR", "GIT_CONFIG_GLOBAL", "GNUPGHOME", "GOOGLE_APPLICATION_CREDENTIALS"),
    *("KUBECONFIG", "NETRC", "SSH_AUTH_SOCK", "XAUTHORITY", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR"),
)
_SECRET_NAME = re.compile(rf"{CREDENTIAL_NAME.pattern}|^(GIT|SSH|DBUS)_|(^|_)SESSION(_|$)")
_SECRET_VALUE = re.compile(
    r"://[^/@\s]+@|PRIVATE KEY-----|\b(sk-|gh[opsu]_|github_pat_|glpat-|xox[abp]-|AIza|AKIA)[\w-]{16}"
)


def strip_secret_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return `env` without the variables whose name or value looks like a secret."""
    return {
        name: value
        for name, value in env.items()
        if name not in _SECRET_PATH_VARIABLES and not _SECRET_NAME.search(name)
        if name.startswith(("QUEST_", "CRYSTL_")) or name == "PATH" or not _SECRET_VALUE.search(value)
    }


def strip_url_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", text)


def list_secret_paths(env: Mapping[str, str]) -> list[Path]:
    paths = (path for name in _SECRET_PATH_VARIABLES for path in env.get(name, "").split(":"))
    return [Path(path) for path in paths if path.startswith("/")]
