"""A fake of Telegram's Bot API on loopback, which rejects the requests that the real one rejects.

    with FakeBotApi() as api:
        ...  # point the bot at api.env
        api.send_user_message("/status")
        api.wait_for_message("Nothing has run")

`api.fault_injector` maps a method and its parameters to a `FakeBotApiError`, or to None for a normal response.
"""

import json
import threading
import time
from dataclasses import dataclass, field
from email import message_from_bytes, policy
from itertools import count
from urllib.parse import parse_qsl

from tests.support.harness import wait_until
from tests.support.loopback_server import LoopbackServer, QuietRequestHandler

BOT_SECRET = "stand-in_SECRET"
BOT_TOKEN = f"4242:{BOT_SECRET}"
CHAT_ID = 1001


@dataclass
class FakeBotApiError(Exception):
    status: int
    description: str = ""
    parameters: dict = field(default_factory=dict)


@dataclass
class SentBotMessage:
    id: int
    chat_id: int
    text: str
    buttons: dict[str, str]  # callback data by label
    is_file: bool = False


def _count_utf16_units(text):
    return len(text.encode("utf-16-le")) // 2


def _build_chat(chat_id):
    return {"id": chat_id, "type": "private" if chat_id > 0 else "group"}


class FakeBotApi(LoopbackServer):
    def __init__(self):
        super().__init__(_BotApiHandler)
        self.env = {
            "QUEST_TELEGRAM_BOT_TOKEN": BOT_TOKEN,
            "QUEST_TELEGRAM_CHAT_ID": str(CHAT_ID),
            "QUEST_TELEGRAM_BASE_URL": self.url,
        }
        self.fault_injector = lambda method, parameters: None
        self.calls = []  # tuples of time, method and response status
        self.sent_messages, self.callback_answers, self.updates = [], [], []
        self._ids, self._poll_count = count(500), 0
        self._condition = threading.Condition()

    # The user's side.

    def send_user_message(self, text, chat_id=CHAT_ID):
        self._enqueue_update(chat_id, "message", self._build_message(chat_id, text=text))

    def press_button(self, message, label, chat_id=CHAT_ID):
        query = {"id": str(next(self._ids)), "chat_instance": "1", "data": message.buttons[label]}
        self._enqueue_update(chat_id, "callback_query", query | {"message": self._build_message(chat_id, message.id)})

    def find_messages(self, substring):
        return [message for message in self.sent_messages if substring in message.text]

    def wait_for_message(self, substring):
        return wait_until(lambda: self.find_messages(substring))[0]

    def wait_until_updates_consumed(self):
        wait_until(lambda: not self.updates)

    def _build_message(self, chat_id, message_id=None, **fields):
        return {
            "message_id": message_id or next(self._ids),
            "date": int(time.time()),
            "chat": _build_chat(chat_id),
            **fields,
        }

    def _enqueue_update(self, chat_id, update_type, body):
        sender = {"id": abs(chat_id), "is_bot": False, "first_name": "Tester"}
        with self._condition:
            self.updates.append({"update_id": next(self._ids), update_type: body | {"from": sender}})
            self._condition.notify_all()

    # The bot's side.

    def call_method(self, token, method, parameters):
        if token != BOT_TOKEN:
            raise FakeBotApiError(401, "Unauthorized")
        if error := self.fault_injector(method, parameters):
            raise error
        return {
            "getUpdates": self._get_updates,
            "sendMessage": self._send_message,
            "sendDocument": self._send_document,
            "answerCallbackQuery": self._answer_callback_query,
            "editMessageReplyMarkup": self._edit_markup,
        }[method](**parameters)

    def _get_updates(self, offset=0, limit=100, timeout=0, **_):
        with self._condition:
            self._poll_count = poll_number = self._poll_count + 1
            self.updates = [update for update in self.updates if update["update_id"] >= int(offset)]
            self._condition.notify_all()
            self._condition.wait_for(lambda: self.updates or self._poll_count != poll_number, float(timeout))
            if self._poll_count != poll_number:
                raise FakeBotApiError(409, "Conflict: terminated by other getUpdates request")
            return self.updates[: int(limit)]

    def _send_message(self, chat_id, text="", reply_markup="{}", parse_mode=None, **_):
        rows = json.loads(reply_markup).get("inline_keyboard", [])
        buttons = {button["text"]: button["callback_data"] for row in rows for button in row}
        if not text.strip():
            raise FakeBotApiError(400, "Bad Request: message text is empty")
        if _count_utf16_units(text) > 4096:
            raise FakeBotApiError(400, "Bad Request: message is too long")
        if parse_mode:  # stricter than Telegram, which refuses only markup that is broken
            raise FakeBotApiError(400, "Bad Request: can't parse entities")
        if not all(1 <= len(data.encode()) <= 64 for data in buttons.values()):
            raise FakeBotApiError(400, "Bad Request: BUTTON_DATA_INVALID")
        return self._record_message(SentBotMessage(next(self._ids), int(chat_id), text, buttons))

    def _send_document(self, chat_id, document):
        return self._record_message(SentBotMessage(next(self._ids), int(chat_id), document, {}, is_file=True))

    def _record_message(self, message):
        self.sent_messages.append(message)
        return self._build_message(message.chat_id, message.id)

    def _answer_callback_query(self, callback_query_id, text=""):
        if _count_utf16_units(text) > 200:
            raise FakeBotApiError(400, "Bad Request: MESSAGE_TOO_LONG")
        self.callback_answers.append(text)
        return True

    def _edit_markup(self, chat_id, message_id):
        next(message for message in self.sent_messages if message.id == int(message_id)).buttons = {}
        return self._build_message(int(chat_id), int(message_id))

    def handle_error(self, *_):
        pass  # a killed bot disconnects during its long poll


class _BotApiHandler(QuietRequestHandler):
    def do_POST(self):  # noqa: N802
        token, method = self.path.removeprefix("/bot").split("/")
        try:
            status, body = 200, {"ok": True, "result": self.server.call_method(token, method, self.parse_parameters())}
        except FakeBotApiError as error:
            status = error.status
            body = {"ok": False, "description": error.description, "parameters": error.parameters}
        self.server.calls.append((time.monotonic(), method, status))
        # A gateway's error page is not JSON, and quotes the URL, which includes the token.
        text = f"<html>Cannot reach {self.path}</html>" if status == 502 else json.dumps(body)
        self.send_text(status, text)

    def parse_parameters(self):
        content_type, body = self.headers["Content-Type"], self.read_body()
        if not content_type.startswith("multipart/"):
            return dict(parse_qsl(body.decode()))
        form = message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode() + body, policy=policy.HTTP)
        return {
            part.get_param("name", header="content-disposition"): part.get_payload(decode=True).decode()
            for part in form.iter_parts()
        }
