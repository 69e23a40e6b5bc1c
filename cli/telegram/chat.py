"""A blocking client for the configured chat, which retries through outages. All text is sent without markup."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from telegram import Bot, CallbackQuery, InlineKeyboardButton, InlineKeyboardMarkup, LinkPreviewOptions, Update
from telegram.constants import CallbackQueryLimit, MessageLimit
from telegram.error import BadRequest, InvalidToken, RetryAfter, TelegramError
from tenacity import RetryCallState, Retrying, retry, retry_if_exception, retry_if_exception_type, wait_exponential

from bus.errors import UsageError
from bus.text import strip_controls, to_single_line
from questlines.settings.telegram import TelegramAccount

_MAX_MESSAGE_PARTS = 3  # a longer text is sent as a file
_LONG_POLL_TIMEOUT = timedelta(seconds=25)
_UPDATE_TYPES = (Update.MESSAGE, Update.CALLBACK_QUERY)
_BACKOFF = wait_exponential(multiplier=0.5, max=30)
_NO_PREVIEW = LinkPreviewOptions(is_disabled=True)  # otherwise Telegram fetches any URL that an agent wrote


class ChatNotification(NamedTuple):
    text: str
    fallback_text: str = ""  # sent if Telegram rejects `text` or `buttons`
    buttons: tuple[tuple[str, str], ...] = ()  # pairs of label and callback data


class TelegramChat:
    """For one thread."""

    def __init__(self, account: TelegramAccount) -> None:
        self.id = account.chat_id
        self._bot = Bot(account.token, base_url=f"{account.base_url}/bot")
        self._loop = asyncio.new_event_loop()

    def send_text(self, text: str) -> None:
        self.send_notification(ChatNotification(text))

    @retry(retry=retry_if_exception_type(BadRequest), wait=_BACKOFF)
    def send_notification(self, notification: ChatNotification) -> None:
        """If Telegram rejects the fallback too, the chat is unavailable, so the original is retried."""
        try:
            self._send_parts(notification)
        except BadRequest as error:
            logging.warning("Telegram refused a message: %s", error)
            self._send_parts(ChatNotification(notification.fallback_text or to_single_line(notification.text)))

    def iter_updates(self) -> Iterator[Update]:
        """Fetch one update at a time, because each fetch acknowledges the previous update."""
        offset = None
        while True:
            updates = self._call_api(partial(self._bot.get_updates, offset, 1, _LONG_POLL_TIMEOUT, _UPDATE_TYPES))
            yield from updates
            offset = updates[0].update_id + 1 if updates else None  # Telegram resets its ids after an idle week

    def answer_callback_query(self, query: CallbackQuery, text: str) -> None:
        """Show `text` as the button's result and remove the buttons. Both steps are best-effort."""
        with suppress(TelegramError):
            width = CallbackQueryLimit.ANSWER_CALLBACK_QUERY_TEXT_LENGTH // 2
            self._loop.run_until_complete(query.answer(to_single_line(text, width)))
        with suppress(TelegramError, TypeError):  # the message may be too old to edit
            self._loop.run_until_complete(query.edit_message_reply_markup(None))

    def _send_parts(self, notification: ChatNotification) -> None:
        text = strip_controls(notification.text).strip()
        parts = list(split_message(text))
        if len(parts) > _MAX_MESSAGE_PARTS:
            self._send_message(parts[0])
            self._call_api(lambda: self._bot.send_document(self.id, text.encode(), filename="message.txt"))
            parts = [f"The whole text is in the file above. {notification.fallback_text}"]
        buttons = [InlineKeyboardButton(label, callback_data=data) for label, data in notification.buttons]
        for number, part in enumerate(parts, 1):
            self._send_message(part, InlineKeyboardMarkup([buttons]) if buttons and number == len(parts) else None)

    def _send_message(self, text: str, markup: InlineKeyboardMarkup | None = None) -> None:
        send = partial(self._bot.send_message, self.id, text, reply_markup=markup, link_preview_options=_NO_PREVIEW)
        self._call_api(send)

    def _call_api[T](self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Retry `call` until it succeeds. An invalid request raises `BadRequest`."""
        logged_errors = set()

        def log_new_error(state: RetryCallState) -> None:
            if state.outcome and (message := str(state.outcome.exception())) not in logged_errors:
                logged_errors.add(message)
                logging.warning("Telegram: %s. Retrying.", message)

        retrying = Retrying(retry=retry_if_exception(_is_transient), wait=_get_retry_delay, before_sleep=log_new_error)
        try:
            return retrying(lambda: self._loop.run_until_complete(call()))
        except InvalidToken:
            raise UsageError("Telegram does not accept the bot's token. Check it with @BotFather.") from None


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, TelegramError) and not isinstance(error, BadRequest | InvalidToken)


def _get_retry_delay(state: RetryCallState) -> float:
    if state.outcome and isinstance(error := state.outcome.exception(), RetryAfter):
        return delay.total_seconds() if isinstance(delay := error.retry_after, timedelta) else delay
    return _BACKOFF(state)


def split_message(text: str) -> Iterator[str]:
    """Yield parts that each fit in a message. A part ends at a newline if its second half has one."""
    start = 0
    while start < len(text):
        # Telegram counts UTF-16 code units, and an emoji has two.
        encoded = text[start : start + MessageLimit.MAX_TEXT_LENGTH].encode("utf-16-le")
        part = encoded[: 2 * MessageLimit.MAX_TEXT_LENGTH].decode("utf-16-le", errors="ignore")
        if start + len(part) < len(text) and (newline_index := part.rfind("\n", len(part) // 2)) > 0:
            part = part[: newline_index + 1]
        start += len(part)
        if part.strip():
            yield part
