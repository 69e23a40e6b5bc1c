"""Keeps `quest telegram` running while the configuration enables it, and stores the bot's state.

The bot is a front end in its own process, so that no outage or bug of its can delay a run.
"""

import logging
import subprocess
from contextlib import suppress
from functools import partial

from bus.errors import QuestError, UsageError
from bus.system.environment import QUEST_COMMAND
from bus.system.project import get_config_home
from bus.telegram_messages import INBOX_DOCUMENT, NOTIFIER_DOCUMENT, NotifierState, SaveInboxState, SaveNotifierState
from coordinator.services.base import BackgroundService
lazy from questlines.settings.config import load_settings
lazy from questlines.settings.telegram import load_telegram_account

_POLL_INTERVAL_SECONDS = 3.0


class TelegramBotService(BackgroundService):
    next_tick_at = 0.0

    def start(self) -> None:
        self._config_contents: list[bytes] = []
        self._account: object = None
        self._process: subprocess.Popen[bytes] | None = None
        self._last_polled_at = self.repository.now
        self.router.register_handler(
            SaveNotifierState, lambda _, request: self._save_state(NOTIFIER_DOCUMENT, request.state)
        )
        self.router.register_handler(SaveInboxState, lambda _, request: self._save_state(INBOX_DOCUMENT, request.state))

    def on_tick(self) -> None:
        self.next_tick_at = self.repository.now + _POLL_INTERVAL_SECONDS
        if (contents := self._read_configs()) != self._config_contents:
            self._config_contents = contents
            self.reactor.run_in_thread(self._load_account, partial(self._apply_account, contents, self._last_polled_at))
        self._last_polled_at = self.repository.now
        self._ensure_process()

    def close(self) -> None:
        if self._process:
            self._process.kill()  # it has no unsaved state
            self._process.wait()
            self._process = None

    def _save_state(self, document_name: str, state: object) -> str:
        self.repository.write_document(document_name, state)
        return ""

    def _read_configs(self) -> list[bytes]:
        """Return the files that mention Telegram. No other is worth the slow import of the settings parser."""
        contents = []
        for path in (
            directory / "config.json" for directory in (get_config_home(), self.project.definitions_directory)
        ):
            with suppress(OSError):
                contents += [path.read_bytes()] if path.is_file() else []
        return [content for content in contents if b'"telegram"' in content]

    def _load_account(self) -> object:
        return load_telegram_account() if load_settings(self.project).telegram.enabled else None

    def _apply_account(self, config_contents: list[bytes], enabled_at: float, account: object) -> None:
        if config_contents is not self._config_contents:
            return  # the files changed again while they were parsed
        if isinstance(account, QuestError):
            logging.warning("Telegram is left as it was: %s", account)
        elif account != self._account or not self.keeps_coordinator_alive:
            self.close()
            self._account, self.keeps_coordinator_alive = account, account is not None
            if account is not None and self.repository.read_document(NOTIFIER_DOCUMENT, NotifierState) is None:
                # A short run may end before the bot is up.
                self.repository.write_document(NOTIFIER_DOCUMENT, NotifierState(enabled_at, enabled_at))
            self._ensure_process()

    def _ensure_process(self) -> None:
        if self._process and self._process.poll() is not None:
            # A restart does not fix a rejected token or a missing extra. The bot has logged the cause.
            self.keeps_coordinator_alive = self._process.returncode != UsageError.exit_code
            self._process = None
        if self.keeps_coordinator_alive and self._process is None:
            command = [*QUEST_COMMAND, "-C", str(self.project.root), "telegram", "--attend"]
            try:
                self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
            except OSError as error:
                logging.warning("The Telegram bot could not start: %s", error)
