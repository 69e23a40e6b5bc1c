"""The Telegram account. A project may enable the bot, but only the user selects the bot and the chat."""

import os
import re
from dataclasses import dataclass, field

from bus.errors import UsageError
from bus.system.environment import TELEGRAM_TOKEN_VARIABLE
from bus.system.project import get_config_home
from questlines.documents.json_reader import read_json
from questlines.documents.problems import Problem, raise_if_problems
from questlines.settings.config import Settings, TelegramSettings


@dataclass(frozen=True)
class TelegramAccount:
    token: str = field(repr=False)
    chat_id: int
    base_url: str

    @property
    def bot_id(self) -> str:
        """The part of `token` that is not secret."""
        return self.token.partition(":")[0]


def load_telegram_account() -> TelegramAccount:
    """Environment variables take precedence over the user's `config.json`."""
    path, problems, settings = get_config_home() / "config.json", list[Problem](), TelegramSettings()
    if os.path.lexists(path) and (root := read_json(path, str(path), problems)):
        settings = Settings.from_node(root).telegram
    raise_if_problems(problems)

    def read_setting(key: str, variable: str, pattern: str, expected: str) -> str:
        value: str = os.environ.get(variable, "").strip() or getattr(settings, key).strip()
        if not re.fullmatch(pattern, value):
            remedy = f"Set {variable}, or `telegram.{key}` in {path}. A project's config cannot set it."
            raise UsageError(f"Telegram needs {expected}. {remedy}")
        return value

    token_description = "the token from @BotFather, like 123456:ABC-def"
    token = read_setting("bot_token", TELEGRAM_TOKEN_VARIABLE, r"[0-9]+:[A-Za-z0-9_-]+", token_description)
    chat_id = read_setting("chat_id", "QUEST_TELEGRAM_CHAT_ID", r"-?[0-9]{1,20}", "the chat's number, like 123456789")
    base_url = read_setting("base_url", "QUEST_TELEGRAM_BASE_URL", r"https?://[^\s/]+\S*", "an http or https URL")
    return TelegramAccount(token, int(chat_id), base_url.rstrip("/"))
