"""Masking secrets in text that is about to be stored or sent: credential variables' values, and logins in URLs.

A process masks the secrets of every environment that has been passed to `register_secrets`.
"""

import os
import re
import threading
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal
lazy import hmac

from msgspec import Struct
from msgspec.structs import replace

from bus.credentials import find_credential_values
from bus.specs import Spec

# "command" hides nothing that a shell would execute, and keeps different commands different, for an approval.
# "definition" keeps logins, since a hero has no other source for one that its brief gives it.
type MaskingMode = Literal["output", "command", "definition"]

# The fields that hold free text, or structs with such fields. Identifiers, paths and commands to run are not masked.
_TEXT_FIELDS = frozenset(
    {"answer", "detail", "message", "output", "reason", "result", "text", "activity", "failure", "verification"}
    | {"scope", "words", "prefix"}
    | {"brief", "description", "goal", "name", "title", "changes", "definition", "levels", "plan", "questline", "spec"}
)
_MODES_BY_FIELD: dict[str, MaskingMode] = {
    "detail": "command",
    "scope": "command",
    "words": "command",
    "prefix": "command",
    "changes": "definition",
}
_MIN_FRAGMENT_LENGTH = 10
_MIN_WRAPPED_PREFIX_LENGTH = 4
_ELLIPSIS = r"(?:…|\.\.\.)"
_LOGIN = re.compile(
    r'(?<=://)(?:[^\s/?#"<>:]{,256}:[^\s/?#"<>]{1,2048}(?=@)|[\w.~%+=-]{20,2048}(?=@)'
    r"|[\w.~%+-]{1,256}:(?!\d*…)[^\s/?#@…]{1,2048}(?=\n?…))"  # truncated before its `@`
)
_SHELL_INERT_LOGIN = re.compile(r"(?<=://)(?:[\w.~%+=-]{,256}:[\w.~%+=:,!*^@-]{1,2048}|[\w.~%+=-]{20,2048})(?=@)")
_UNFINISHED_LOGIN = re.compile(r":(?:/(?:/[^\s/]{,2304})?)?\Z")
_FINGERPRINT_KEY = os.urandom(32)


class _Secret:
    def __init__(self, value: str, variable: str) -> None:
        self.value, self.placeholder = value, f"[masked ${variable}]"
        self.characters = "".join(value.split())  # wrapping and indentation change only whitespace
        self.prefix, self.suffix = self.characters[:_MIN_FRAGMENT_LENGTH], self.characters[-_MIN_FRAGMENT_LENGTH:]

    def mask_fragments(self, text: str) -> str:
        """Mask the value where it is wrapped, and its start or end where an ellipsis replaces the rest."""
        text = re.sub(r"\s*".join(map(re.escape, self.characters)), lambda _: self.placeholder, text)
        parts = re.split(rf"(\n?{_ELLIPSIS})", text)
        for index in range(1, len(parts), 2):
            before, after = parts[index - 1], parts[index + 1]
            if (start := self.find_trailing_prefix(before, _MIN_FRAGMENT_LENGTH)) < len(before):
                parts[index - 1] = before[:start] + self.placeholder
            end = after.find(self.suffix, 0, len(self.value)) + len(self.suffix)
            if end >= len(self.suffix) and self.characters.endswith("".join(after[:end].split())):
                parts[index + 1] = self.placeholder + after[end:]
        return "".join(parts)

    def find_trailing_prefix(self, text: str, min_length: int) -> int:
        """Return the index from which the rest of `text` is a prefix of the value, or else the length of `text`."""
        index = max(0, len(text) - 2 * len(self.value)) - 1
        while (index := text.find(self.characters[0], index + 1)) >= 0:
            rest = "".join(text[index:].split())
            if len(rest) >= min_length and self.characters.startswith(rest):
                return index
        return len(text)


_secrets: list[_Secret] = []  # longest first, since one value may contain another
_registration_lock = threading.Lock()


def register_secrets(variables: Mapping[str, str] | Mapping[bytes, bytes]) -> None:
    global _secrets
    decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
    found = {value: _Secret(value, name) for value, name in find_credential_values(decoded).items()}
    with _registration_lock:  # the list is replaced, so that other threads read it without the lock
        secrets = found | {secret.value: secret for secret in _secrets}
        _secrets = sorted(secrets.values(), key=lambda secret: -len(secret.value))


def mask_text(text: str, mode: MaskingMode = "output") -> str:
    secrets = _secrets
    for secret in secrets:
        text = text.replace(secret.value, secret.placeholder)
    if mode == "command":
        return _SHELL_INERT_LOGIN.sub(_format_fingerprint, text)
    characters = "".join(text.split()) if secrets else ""
    for secret in secrets:
        if secret.prefix in characters or secret.suffix in characters:
            text = secret.mask_fragments(text)
    return mask_logins(text) if mode == "output" else text


def mask_logins(text: str) -> str:
    """The part of `mask_text` whose result is the same in every process."""
    return _LOGIN.sub(_format_login, text) if "://" in text else text


def _format_login(match: re.Match[str]) -> str:
    return match[0] if re.fullmatch(r"\[masked:[0-9a-f]{16}\]", match[0]) else "[masked]"


def _format_fingerprint(match: re.Match[str]) -> str:
    return f"[masked:{hmac.digest(_FINGERPRINT_KEY, match[0].encode(), 'sha256').hex()[:16]}]"


def mask_struct[S: Struct](struct: S) -> S:
    """Mask the text fields of an event, a request or a spec. Returns `struct` itself if none has a secret."""
    for name, mode in _list_text_fields(type(struct)):
        if (value := getattr(struct, name)) and (masked := _mask_value(value, mode)) != value:
            struct = replace(struct, **{name: masked})
    return struct


@cache
def _list_text_fields(struct_type: type[Struct]) -> list[tuple[str, MaskingMode]]:
    mode: MaskingMode = "definition" if issubclass(struct_type, Spec) else "output"
    return [(name, _MODES_BY_FIELD.get(name, mode)) for name in struct_type.__struct_fields__ if name in _TEXT_FIELDS]


def _mask_value(value: Any, mode: MaskingMode) -> Any:
    match value:
        case str():
            return mask_text(value, mode)
        case Struct():
            return mask_struct(value)
        case tuple():
            return tuple(_mask_value(item, mode) for item in value)
        case dict():
            return {key: _mask_value(item, mode) if key in _TEXT_FIELDS else item for key, item in value.items()}
    return value


class StreamMasker:
    """Masks output that arrives in chunks, by buffering an ending that may be the start of a secret."""

    def __init__(self) -> None:
        self.buffered_text = ""

    def mask_chunk(self, chunk: str) -> str:
        text = mask_text(self.buffered_text + chunk)
        # A complete line is not delayed because of its last few characters.
        min_length = _MIN_WRAPPED_PREFIX_LENGTH if text[-1:].isspace() else 1
        end = min((secret.find_trailing_prefix(text, min_length) for secret in _secrets), default=len(text))
        if login := _UNFINISHED_LOGIN.search(text, max(0, len(text) - 2400)):
            end = min(end, login.start())
        self.buffered_text = text[end:]
        return text[:end]

    def flush_buffer(self) -> str:
        text, self.buffered_text = self.buffered_text, ""
        return text
