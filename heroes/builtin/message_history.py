"""A conversation's messages, saved to a file if a later host may resume it."""

from contextlib import suppress
from pathlib import Path

from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelResponse, UserPromptPart, repair_messages

from bus.system.files import write_atomically


class MessageHistory:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.messages: list[ModelMessage] = []

    def load_messages(self) -> bool:
        """Return whether a saved conversation could be read."""
        if self._path:
            with suppress(OSError, ValueError):
                self.messages = ModelMessagesTypeAdapter.validate_json(self._path.read_bytes())
                return True
        return False

    def save_messages(self, messages: list[ModelMessage]) -> None:
        self.messages = list(messages)
        if self._path:
            write_atomically(self._path, ModelMessagesTypeAdapter.dump_json(messages))

    def drop_oldest_messages(self) -> bool:
        """Drop the older half, except the first and the latest prompt. Returns False if nothing can be dropped."""
        messages = dict(enumerate(self.messages))
        prompts = [i for i, message in messages.items() if any(isinstance(p, UserPromptPart) for p in message.parts)]
        responses = [i for i, message in messages.items() if isinstance(message, ModelResponse)]
        if not responses:
            return False
        start_index = responses[(len(responses) + 1) // 2] if len(responses) > 1 else len(messages)
        retained_indexes = {*prompts[:1], *prompts[-1:], *range(start_index, len(messages))}
        self.save_messages(repair_messages([messages[i] for i in sorted(retained_indexes)]))
        return True
