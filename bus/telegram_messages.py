"""The Telegram bot's stored state, by which a restart loses no message and repeats few."""

from msgspec import Struct, field

from bus.messages import Acknowledgement, Request

NOTIFIER_DOCUMENT, INBOX_DOCUMENT = "telegram-told", "telegram-heard"


class NotifierState(Struct, frozen=True):
    since: float  # earlier events are not reported
    newest_run_created: float = field(name="newest")
    runs: dict[str, int] = {}  # for each run that may have more events, the last one reported


class QueuedTask(Struct, frozen=True):
    """A task from the chat that has not started yet."""

    run: str  # chosen in advance, so that a repeat starts nothing
    prompt: str
    workflow: str | None = None


class InboxState(Struct, frozen=True):
    last_update_id: int | None = field(default=None, name="update")  # Telegram may deliver it again
    tasks: tuple[QueuedTask, ...] = field(default=(), name="errands")


class SaveNotifierState(Request[Acknowledgement]):
    state: NotifierState


class SaveInboxState(Request[Acknowledgement]):
    state: InboxState
