"""The bot's process. There is at most one for each project and for each token, and it exits with the coordinator."""

import logging
import math
import os
import queue
import select
import threading
import time
import warnings
from collections.abc import Callable

from telegram.warnings import PTBDeprecationWarning

from bus.errors import QuestError, UsageError
from bus.messages import WaitForChange
from bus.system import daemon, liveness
from bus.system.files import acquire_lock
from bus.system.project import Project
from bus.text import decode_text
from cli.output import print_line
from cli.project_client import ProjectClient
from cli.telegram.chat import TelegramChat
from cli.telegram.listener import TelegramListener
from cli.telegram.notifier import TelegramNotifier
from cli.telegram.task_queue import TelegramTaskQueue, process_task_queue
from questlines.settings.telegram import TelegramAccount

type _Worker = Callable[[ProjectClient, TelegramChat], None]

_RESTART_DELAY_SECONDS = 5.0
_KEEPALIVE_INTERVAL_SECONDS = 2.0
_LOCK_RETRY_SECONDS = 0.5


def run_bot(project: Project, account: TelegramAccount, *, started_by_coordinator: bool) -> None:
    """Return when the coordinator is stopped, or raise the first error that ends a thread."""
    started_at = time.time()
    _configure_logging(account.token)
    results: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def start_thread[*Args](target: Callable[[*Args], None], *args: *Args) -> None:
        def run_target() -> None:
            try:
                target(*args)
            except BaseException as error:
                results.put(error)

        threading.Thread(target=run_target, daemon=True).start()

    def watch_coordinator(liveness_fd: int | None) -> None:
        _supervise_coordinator(project, liveness_fd, started_by_coordinator)
        results.put(None)

    def start_workers() -> None:
        if started_by_coordinator:
            _acquire_bot_locks(project, account, wait=True)
        with ProjectClient(project.root) as client:
            task_queue = TelegramTaskQueue(client)
        workers: list[_Worker] = [
            lambda client, chat: TelegramNotifier(client, chat, started_at).serve_forever(),
            lambda client, chat: TelegramListener(client, chat, task_queue).serve_forever(),
            lambda client, chat: process_task_queue(client, chat, task_queue),
            lambda client, _: _send_keepalives(client),
        ]
        for worker in workers:
            start_thread(_run_worker, project, account, worker)
        print_line(f"Telegram bot {account.bot_id} serves chat {account.chat_id} for {project.root}.")

    if started_by_coordinator:
        start_thread(watch_coordinator, liveness.watch_fifo(project.liveness_path))
    else:
        _acquire_bot_locks(project, account, wait=False)  # first, or the new coordinator's own bot could take them
        start_thread(watch_coordinator, daemon.ensure_coordinator(project))
    start_thread(start_workers)
    if error := results.get():
        raise error


def _supervise_coordinator(project: Project, liveness_fd: int | None, started_by_coordinator: bool) -> None:
    """Restart a coordinator that crashed, which leaves its socket file. Return after a clean stop."""
    while liveness_fd is not None:
        select.select([liveness_fd], [], [])
        os.close(liveness_fd)
        if not project.get_socket_path().exists():
            return
        liveness_fd = daemon.ensure_coordinator(project)
        if started_by_coordinator:
            return  # the new coordinator starts its own bot


def _send_keepalives(client: ProjectClient) -> None:
    """An idle coordinator exits, and during a Telegram outage no other thread sends it requests."""
    while True:
        client.send_request(WaitForChange())
        time.sleep(_KEEPALIVE_INTERVAL_SECONDS)


def _acquire_bot_locks(project: Project, account: TelegramAccount, *, wait: bool) -> None:
    """Two bots would duplicate a project's notifications, or split a chat's messages between two projects."""
    project.create_state_directory()
    token_lock_path = project.state_directory.parent / f"telegram-{account.bot_id}.lock"
    for path in (project.state_directory / "telegram.lock", token_lock_path):
        if acquire_lock(path) is None:  # a lock's descriptor stays open until the process exits
            message = f"A Telegram bot is already running, for {decode_text(path.read_bytes())}."
            if not wait:
                raise QuestError(f"{message} Stop it, or run `quest daemon stop` there.")
            logging.warning("%s This one waits for it to stop.", message)
            while acquire_lock(path) is None:
                time.sleep(_LOCK_RETRY_SECONDS)
        path.write_bytes(os.fsencode(project.root))


def _run_worker(project: Project, account: TelegramAccount, worker: _Worker) -> None:
    """After any error but a `UsageError`, restart `worker` from its stored state."""
    chat = TelegramChat(account)
    while True:
        try:
            with ProjectClient(project.root, start_delay_seconds=math.inf) as client:
                worker(client, chat)
        except UsageError:
            raise
        except Exception as error:
            logging.error("%s", error, exc_info=not isinstance(error, QuestError))
            time.sleep(_RESTART_DELAY_SECONDS)


def _configure_logging(token: str) -> None:
    """Redact `token`: it is in every URL, so any library's error may quote it."""

    class RedactingFormatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return super().format(record).replace(token.partition(":")[2], "<token>")

    handler = logging.StreamHandler()
    handler.setFormatter(RedactingFormatter("%(asctime)s %(message)s"))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("telegram").setLevel(logging.CRITICAL)  # it also raises every error that it logs
    warnings.simplefilter("ignore", PTBDeprecationWarning)
