"""Runs the user's `notify_command` when a run ends, parks or waits for an approval."""

import logging
from collections.abc import Mapping
from functools import partial

from bus.errors import QuestError
from bus.events import ApprovalRequested, RunStopped
from bus.output_excerpts import excerpt_failure
from bus.system.processes import describe_exit, run_command
from bus.system.project import get_config_home
from bus.text import decode_text
from bus.wire import encode_json
from coordinator.queries.status_projection import get_result
from coordinator.runtime.run_repository import LoadedRun
from coordinator.services.base import BackgroundService
lazy from questlines.settings.config import load_notify_command

_TIMEOUT_SECONDS = 10
_MAX_OUTPUT_BYTES = 65536
_MAX_EXCERPT_CHARACTERS = 500


class NotificationService(BackgroundService):
    def start(self) -> None:
        self.repository.on_notable_event = self._send_notification

    def _send_notification(self, loaded: LoadedRun, event: RunStopped | ApprovalRequested) -> None:
        run = loaded.run
        fields: dict[str, object]
        if isinstance(event, RunStopped):
            name, result = ("parked", None) if event.state == "parked" else ("ended", get_result(run))
            fields = {"state": event.state, "result": result, "reason": event.reason, "approval": None}
        elif event.id in run.pending_approvals:
            name, approval = "approval", {key: getattr(event, key) for key in ("id", "hero", "tool", "detail")}
            fields = {"state": run.state, "result": None, "reason": None, "approval": approval}
        else:
            return  # it was decided without the user
        header = {"event": name, "time": self.repository.now, "project": str(self.project.root)}
        payload = encode_json(header | {"run": run.id, "name": run.name, "kind": run.spec.kind} | fields) + b"\n"
        # The coordinator does not exit while a thread of the reactor is running.
        self.reactor.run_in_thread(
            partial(_run_notify_command, payload, loaded.get_environment()), partial(_log_failure, run.id)
        )


def _run_notify_command(payload: bytes, env: Mapping[str, str]) -> None:
    path = get_config_home() / "config.json"
    # The search avoids the slow import of the settings parser.
    if not (path.is_file() and b'"notify_command"' in path.read_bytes() and (command := load_notify_command())):
        return
    exit_code, output, _ = run_command(
        ["/bin/sh", "-c", command],
        cwd=path.parent,  # not the project, whose files a relative path in `command` must not run
        env=env,
        stdin=payload,
        timeout_seconds=_TIMEOUT_SECONDS,
        merge_stderr=True,
        max_output_bytes=_MAX_OUTPUT_BYTES,
    )
    if exit_code != 0:
        ending = f"timed out after {_TIMEOUT_SECONDS} s" if exit_code is None else describe_exit(exit_code)
        raise QuestError(f"It {ending}. {excerpt_failure(decode_text(output), _MAX_EXCERPT_CHARACTERS)}".strip())


def _log_failure(run_id: str, error: QuestError | None) -> None:
    if error:
        logging.warning("`notify_command` failed for run %s. %s", run_id, error)
