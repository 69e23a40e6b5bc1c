"""The environment of a trigger's runs, which is that of the command that armed it.

It is kept in memory. The store has only each variable's name and a checksum, with which the next coordinator selects
from its own environment the variables that are unchanged.
"""

import os
from hashlib import blake2b

from bus.credentials import CREDENTIAL_NAME
from bus.messages import Environment
from bus.system.environment import get_base_environment
from coordinator.runtime.run_repository import RunRepository

# These describe the user's login, so after a reboot only their new values work.
_LOGIN_VARIABLES = frozenset(
    {b"PATH", b"HOME", b"LANG", b"TMPDIR", b"DISPLAY", b"WAYLAND_DISPLAY", b"XAUTHORITY"}
    | {b"SSH_AUTH_SOCK", b"XDG_RUNTIME_DIR", b"DBUS_SESSION_BUS_ADDRESS"}
)
_CHECKSUM_BYTES = 2  # detects a changed value, and is too short to identify one


class TriggerEnvironments:
    """Every `key` is a consent key."""

    def __init__(self, repository: RunRepository) -> None:
        self._repository = repository
        self._environments: dict[str, Environment] = {}
        self.is_coordinator_resident = False  # `quest daemon run` has an environment that the user chose for triggers

    def record_environment(self, key: str, env: Environment) -> None:
        self._environments[key] = env
        checksums = {_encode_name(name): _compute_checksum(name, value) for name, value in env.items()}
        self._repository.write_document(_get_document_name(key), checksums)

    def delete_environment(self, key: str) -> None:
        self._environments.pop(key, None)
        self._repository.write_document(_get_document_name(key), None)

    def get_environment(self, key: str) -> Environment:
        own_env = get_base_environment()
        if self.is_coordinator_resident:
            return own_env
        if key in self._environments:
            return self._environments[key]
        checksums = self._read_checksums(key)

        def is_inherited(name: bytes, value: bytes) -> bool:
            if checksums is None:  # an earlier release armed the trigger
                return not _is_credential(_encode_name(name))
            return name in _LOGIN_VARIABLES or checksums.get(_encode_name(name)) == _compute_checksum(name, value)

        return {name: value for name, value in own_env.items() if is_inherited(name, value)}

    def list_missing_credentials(self, key: str) -> list[str]:
        """Return the names of the credential variables that a restart has removed from the trigger's environment."""
        if self.is_coordinator_resident:
            return []
        expected_names = self._read_checksums(key) or map(_encode_name, get_base_environment())
        missing_names = set(expected_names) - set(map(_encode_name, self.get_environment(key)))
        return sorted(filter(_is_credential, missing_names))

    def _read_checksums(self, key: str) -> dict[str, str] | None:
        return self._repository.read_document(_get_document_name(key), dict[str, str])


def _get_document_name(key: str) -> str:
    return f"variables/{key}"


def _encode_name(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def _is_credential(name: str) -> bool:
    return os.fsencode(name) not in _LOGIN_VARIABLES and CREDENTIAL_NAME.search(name) is not None


def _compute_checksum(name: bytes, value: bytes) -> str:
    return blake2b(name + b"=" + value, digest_size=_CHECKSUM_BYTES).hexdigest()
