"""Gemini CLI's recording of a conversation. Unlike ACP, it has the model and the token counts of each call."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from bus.prices import compute_cost


class _TokenCounts(msgspec.Struct):
    input: int  # includes `cached`
    output: int
    cached: int = 0
    thoughts: int = 0


class RecordedCall(msgspec.Struct):
    id: str
    model: str
    tokens: _TokenCounts

    def compute_cost(self) -> float | None:
        tokens = self.tokens
        return compute_cost(self.model, tokens.input, tokens.cached, tokens.output + tokens.thoughts)


class GeminiRecording:
    def __init__(self, gemini_directory: Path, session_id: str) -> None:
        self._directory, self._pattern = gemini_directory, f"tmp/*/chats/session-*-{session_id[:8]}.jsonl"
        self._offsets: dict[Path, int] = {}
        self._call_ids: set[str] = set()  # a message is appended again whenever it changes
        self.read_new_calls()  # those of a resumed conversation are already counted

    def read_new_calls(self) -> list[RecordedCall]:
        calls = []
        for line in self._iter_new_lines():
            with suppress(msgspec.DecodeError, UnicodeError):  # any other record
                if (call := msgspec.json.decode(line, type=RecordedCall)).id not in self._call_ids:
                    self._call_ids.add(call.id)
                    calls.append(call)
        return calls

    def _iter_new_lines(self) -> Iterator[bytes]:
        for path in self._directory.glob(self._pattern):
            with suppress(OSError), path.open("rb") as file:
                offset = self._offsets.get(path, 0)
                file.seek(offset if offset <= path.stat().st_size else 0)  # it may have been rewritten
                while (line := file.readline()).endswith(b"\n"):
                    self._offsets[path] = file.tell()
                    yield line
