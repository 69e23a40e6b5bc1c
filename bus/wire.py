"""The wire format: one frame per message, holding a protocol version and then JSON."""

import os
from collections.abc import Iterable
from typing import Any, Union

import msgspec

from bus.errors import QuestError, VersionError

# Change this with any change to the messages that an older process could misread.
_PROTOCOL_VERSION = b"q4"

encode_json = msgspec.json.Encoder().encode


def generate_idempotency_key() -> str:
    return os.urandom(8).hex()


def expand_structs(value: Any) -> Any:
    """Convert structs to dicts keyed by encoded name, with the defaults that encoding omits."""
    if isinstance(value, msgspec.Struct):
        fields = map(expand_structs, msgspec.structs.astuple(value))
        return dict(zip(value.__struct_encode_fields__, fields, strict=True))
    return list(map(expand_structs, value)) if type(value) is tuple else value


def encode_message(message: msgspec.Struct) -> bytes:
    return _PROTOCOL_VERSION + encode_json(message)


class MessageDecoder:
    def __init__(self, message_types: Iterable[type]) -> None:
        members: Any = tuple(message_types)
        self._decode = msgspec.json.Decoder(Union[members]).decode  # noqa: UP007 - built at run time

    def __call__(self, frame: bytes) -> Any:
        if not frame.startswith(_PROTOCOL_VERSION):
            raise VersionError(
                "This project's coordinator is another version of quest. Run `quest daemon stop`, then try again."
            )
        try:
            return self._decode(frame[len(_PROTOCOL_VERSION) :])
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise QuestError(f"Malformed message: {error}") from None
