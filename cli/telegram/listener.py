"""Handles messages and button presses from the configured chat. Other chats get no reply."""

import logging

from telegram import Message, Update, User

from bus.errors import QuestError, UnreachableError, UsageError
from bus.telegram_messages import QueuedTask
from bus.text import to_single_line
from cli.actions.run_control import decide_approval, list_pending_approvals
from cli.progress.summary import format_run_summary
from cli.progress.watcher import RunWatcher
from cli.project_client import ProjectClient
from cli.telegram.chat import TelegramChat
from cli.telegram.notifier import APPROVE, DENY, build_approval_notification
from cli.telegram.task_queue import TelegramTaskQueue
from coordinator.launching.run_specs import generate_run_id
from heroes.toolkit.status_formatting import format_status_window
from questlines.sequences.workflows import list_workflows

_RECENT_RUN_COUNT = 5
_HELP_TEXT = """\
Send a request as plain text, and the CEO picks a workflow for it.
/task TEXT does the same
/run WORKFLOW TEXT uses the workflow that you name
/workflows lists them
/status shows the latest runs, and /status RUN one of them
/approvals shows the pending approval requests
/approve ID and /deny ID REASON decide one without the buttons"""


class TelegramListener:
    def __init__(self, client: ProjectClient, chat: TelegramChat, task_queue: TelegramTaskQueue) -> None:
        self._client, self._chat, self._task_queue = client, chat, task_queue

    def serve_forever(self) -> None:
        for update in self._chat.iter_updates():
            chat_id = update.effective_chat and update.effective_chat.id
            if chat_id != self._chat.id:
                logging.warning("Ignored chat %s, which is not the configured one.", chat_id)
            elif not self._task_queue.is_last_processed_update(update.update_id):
                self._task_queue.record_update(self._client, update.update_id, self._handle_update(update))

    def _handle_update(self, update: Update) -> list[QueuedTask]:
        """Return the tasks to enqueue."""
        query = update.callback_query
        try:
            if query:
                verb, approval_id = _split_first_word(query.data or "")
                self._chat.answer_callback_query(query, self._decide_approval(verb, approval_id, query.from_user))
            elif update.message:
                return self._handle_message(update.message)
        except UnreachableError:
            raise
        except QuestError as error:
            if query:
                self._chat.answer_callback_query(query, str(error))
            self._chat.send_text(str(error))
        return []

    def _handle_message(self, message: Message) -> list[QueuedTask]:
        text = (message.text or "").strip()
        if not text.startswith("/"):
            if message.chat.type != message.chat.PRIVATE:
                return []  # in a group, plain text may be meant for other members
            text = f"/task {text}"
        command, arguments = _split_first_word(text[1:])
        match command.partition("@")[0].lower():
            case "task" if arguments:
                return [QueuedTask(generate_run_id(), arguments)]
            case "run" if arguments:
                workflow, prompt = _split_first_word(arguments)
                return [QueuedTask(generate_run_id(), prompt, workflow)]
            case "workflows":
                workflows = list_workflows(self._client.project)
                self._chat.send_text("\n".join(f"{workflow.name}: {workflow.description}" for workflow in workflows))
            case "status":
                self._chat.send_text(self._format_run_status(arguments) if arguments else self._format_run_list())
            case "approvals":
                self._send_pending_approvals()
            case "approve" | "deny" as verb:
                self._chat.send_text(self._decide_approval(verb, arguments, message.from_user))
            case _:
                self._chat.send_text(_HELP_TEXT)
        return []

    def _send_pending_approvals(self) -> None:
        if not (approvals := list_pending_approvals(self._client)):
            self._chat.send_text("Nothing is waiting for approval.")
        for approval in approvals:
            run_name = self._client.reader.find_run(approval.run).name
            self._chat.send_notification(build_approval_notification(run_name, approval))

    def _decide_approval(self, verb: str, arguments: str, user: User | None) -> str:
        approval_id, reason = _split_first_word(arguments.strip())
        if not approval_id or verb not in (APPROVE, DENY):
            raise UsageError("Give a request's id. /approvals shows them.")
        decided_by = f"{to_single_line(user.name, 80)} (Telegram user {user.id})" if user else "the Telegram chat"
        return decide_approval(self._client, approval_id, verb == APPROVE, decided_by, reason)

    def _format_run_list(self) -> str:
        reader = self._client.reader
        runs = reader.list_unfinished_runs() + reader.list_runs(exclude_kind="routing", limit=_RECENT_RUN_COUNT)
        lines = (f"{run.run} {to_single_line(run.name)}: {run.label}" for run in runs if run.kind != "routing")
        return "\n".join(dict.fromkeys(lines)) or "Nothing has run in this project yet."

    def _format_run_status(self, id_prefix: str) -> str:
        watcher = RunWatcher(self._client, self._client.reader.find_run(id_prefix).run)
        if watcher.is_running:
            return format_status_window(watcher.get_status_window())
        return format_run_summary(watcher.run)


def _split_first_word(text: str) -> tuple[str, str]:
    first_word, remainder, *_ = *text.split(maxsplit=1), "", ""
    return first_word, remainder
