"""Tasks from the chat are stored on receipt, then routed and started one at a time."""

import threading

from msgspec.structs import replace

from bus.errors import QuestError, UnreachableError
from bus.telegram_messages import INBOX_DOCUMENT, InboxState, QueuedTask, SaveInboxState
from cli.actions.tasks import build_task_request, format_workflow_candidates, route_task
from cli.project_client import ProjectClient
from cli.telegram.chat import TelegramChat


class TelegramTaskQueue:
    """The stored `InboxState`. Two threads change it, and each passes its own `client`."""

    def __init__(self, client: ProjectClient) -> None:
        self._state = client.reader.read_document(INBOX_DOCUMENT, InboxState) or InboxState()
        self._condition = threading.Condition()

    def is_last_processed_update(self, update_id: int) -> bool:
        return update_id == self._state.last_update_id

    def record_update(self, client: ProjectClient, update_id: int, tasks: list[QueuedTask]) -> None:
        with self._condition:
            self._save_state(client, InboxState(update_id, (*self._state.tasks, *tasks)))

    def wait_for_task(self) -> QueuedTask:
        with self._condition:
            return self._condition.wait_for(lambda: self._state.tasks)[0]

    def dequeue_task(self, client: ProjectClient) -> None:
        with self._condition:
            self._save_state(client, replace(self._state, tasks=self._state.tasks[1:]))

    def _save_state(self, client: ProjectClient, state: InboxState) -> None:
        client.send_request(SaveInboxState(state))
        self._state = state
        self._condition.notify_all()


def process_task_queue(client: ProjectClient, chat: TelegramChat, task_queue: TelegramTaskQueue) -> None:
    while True:
        task = task_queue.wait_for_task()
        try:
            if not client.reader.list_runs(run_ids=[task.run]):
                chat.send_text(_start_task(client, task))
        except UnreachableError:
            raise
        except QuestError as error:
            chat.send_text(f"The task did not start. {error}")
        task_queue.dequeue_task(client)


def _start_task(client: ProjectClient, task: QueuedTask) -> str:
    """Return the reply for the chat."""
    workflow, lines = task.workflow, []
    if workflow is None:
        decision = route_task(client, task.prompt)
        if decision.workflow is None:
            candidates = format_workflow_candidates(client, decision)
            return f"{decision.why}\nChoose with /run WORKFLOW and your request. {candidates}"
        workflow = decision.workflow
        lines.append(f"The CEO picks {workflow}: {decision.why}")
    request = build_task_request(
        client, task.prompt, workflow, approvals="ask", origin="telegram", on_warning=lines.append
    )
    client.send_request(replace(request, run=task.run))
    return "\n".join([*lines, f"Started {request.spec.source} as run {task.run}."])
