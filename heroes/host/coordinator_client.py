"""A host's requests to the coordinator, and its seat's transcript. Any thread may use them."""

import os
import threading
import time
from contextlib import suppress

from bus import messages
from bus.errors import QuestError
from bus.failures import Failure
from bus.masking import StreamMasker, mask_struct, mask_text, register_secrets
from bus.messages import Acknowledgement, HostId, Reply, Request, TurnRequest
from bus.status import Activity
from bus.system.environment import get_base_environment
from bus.system.project import Project
from bus.text import to_single_line
from bus.transport.client import BusClient, Connection
from bus.wire import generate_idempotency_key
from heroes.drivers.base import PermissionDecision
from heroes.transcript import RotatingTranscript

_RESTART_DELAY_SECONDS = 2.0  # a command that follows the run gets the first chance to restart the coordinator
_REPORT_INTERVAL_SECONDS = 0.25
_PREFETCH_TTL_SECONDS = 0.02  # an older prefetched turn may lack mail that has arrived since
_NO_ACTIVITY = Activity("")


class HostCoordinatorClient:
    def __init__(self, project: Project, host_id: HostId, connection: Connection | None = None) -> None:
        self.host_id, self._project = host_id, project
        self.registration_request = messages.RegisterHost(host_id, get_base_environment())
        register_secrets(os.environ)
        self._output_masker, self._output_lock = StreamMasker(), threading.Lock()
        self._last_checked_in_turn = 0
        # Pools of idle clients. The one with the direct `connection` is reserved for the thread that runs turns.
        self._turn_thread_id, self._turn_thread_pool = threading.get_ident(), [self.create_client(connection)]
        self._shared_pool: list[BusClient] = []
        os.register_at_fork(after_in_child=self._discard_clients)
        self._transcript = RotatingTranscript(project.get_run_paths(host_id.run).get_transcript_path(host_id.seat))
        self._usage_lock, self._total_tokens, self._total_cost = threading.Lock(), 0, 0.0
        self._prefetched: tuple[TurnRequest, float] | None = None  # the next turn, and when it expires
        self._pending_heading: TurnRequest | None = None  # written only if the turn has output
        self._activity, self._report_due = _NO_ACTIVITY, threading.Event()
        threading.Thread(target=self._send_activity_reports, daemon=True).start()

    def create_client(self, connection: Connection | None = None) -> BusClient:
        return BusClient(self._project, connection=connection, start_delay_seconds=_RESTART_DELAY_SECONDS)

    def write_transcript(self, text: str) -> None:
        self._transcript.write(text)

    def read_transcript_tail(self, max_bytes: int) -> str:
        return self._transcript.read_tail(max_bytes)

    def send_request[R: Reply](self, request: Request[R]) -> R:
        pool = self._turn_thread_pool if threading.get_ident() == self._turn_thread_id else self._shared_pool
        try:
            client = pool.pop()
        except IndexError:
            client = self.create_client()
        try:
            # Masked here too, since a coordinator lacks a worker's environment, and after a crash the run's.
            reply = client.send_request(mask_struct(request))
        finally:
            pool.append(client)
        if isinstance(reply, Acknowledgement) and reply.checked_in_turn:
            self._last_checked_in_turn = reply.checked_in_turn
            self._prefetched = (reply.next_turn, time.monotonic() + _PREFETCH_TTL_SECONDS) if reply.next_turn else None
        return reply

    def wait_for_next_turn(self, ended_turn_id: int, failure: Failure | None) -> TurnRequest:
        self._flush_output()
        prefetched, self._prefetched = self._prefetched, None
        if prefetched and prefetched[0].turn > ended_turn_id and time.monotonic() < prefetched[1]:
            request = prefetched[0]
            if not self._report_due.is_set():  # a check-in or a report tells the coordinator that this turn began
                self._report_due.set()
        else:
            request = self.send_request(messages.GetNextTurn(self.host_id, ended_turn_id, failure))
        self.registration_request.turn, self._activity, self._pending_heading = request.turn, _NO_ACTIVITY, request
        return request

    def is_check_in_missing(self, request: TurnRequest) -> bool:
        return request.assignment is not None and self._last_checked_in_turn != request.turn

    def log_message(self, text: str) -> None:
        self._flush_output()
        self._write_with_heading(mask_text(text if text.endswith("\n") else text + "\n"))

    def log_output(self, text: str) -> None:
        """Log a chunk of a script's output, and report its last line as the activity."""
        with self._output_lock:
            if text := self._output_masker.mask_chunk(text):
                self._write_with_heading(text)
        if last_line := text.rstrip().rpartition("\n")[2]:
            self.report_activity(last_line)

    def report_activity(self, text: str) -> None:
        self._activity = Activity(to_single_line(text))
        self._report_due.set()

    def report_error(self, text: str) -> None:
        self._activity = Activity(to_single_line(text, 400), is_error=True)
        self._report_due.set()

    def record_usage(self, tokens: int, cost: float | None = 0.0) -> None:
        """Totals are sent, so the next report covers one that fails."""
        with self._usage_lock, suppress(QuestError):
            self._total_tokens += tokens
            self._total_cost += cost or 0.0
            totals = (self._total_tokens, self._total_cost)
            self.send_request(messages.ReportUsage(self.host_id, *totals, is_price_known=cost is not None))

    def save_session(self, session_id: str) -> None:
        with suppress(QuestError):  # at worst, the next host starts a new conversation
            self.send_request(messages.SaveSession(self.host_id, session_id))

    def request_approval(
        self, tool: str, detail: str, scope: str = "", reason: str = "", words: tuple[str, ...] = ()
    ) -> PermissionDecision:
        request = messages.RequestApproval(self.host_id, generate_idempotency_key(), tool, detail, scope, reason, words)
        try:
            reply = self.send_request(request)
        except QuestError as error:
            return PermissionDecision(False, str(error))
        return PermissionDecision(reply.allowed, reply.reason)

    def _discard_clients(self) -> None:
        """A Python hero's forked child must open its own connection, or it would consume its parent's replies."""
        self._turn_thread_pool, self._shared_pool = [], []

    def _flush_output(self) -> None:
        if self._output_masker.buffered_text:
            with self._output_lock:
                self._write_with_heading(self._output_masker.flush_buffer())

    def _write_with_heading(self, text: str) -> None:
        request, self._pending_heading = self._pending_heading, None
        if request:
            label = f"attempt {request.assignment.attempt}" if request.assignment else "mail"
            text = f"\n── level {request.level}, {label} ──\n{text}"
        self.write_transcript(text)

    def _send_activity_reports(self) -> None:
        while self._report_due.wait():
            self._report_due.clear()
            turn_id = self.registration_request.turn
            if self._activity is _NO_ACTIVITY:
                time.sleep(_REPORT_INTERVAL_SECONDS)
                if self._last_checked_in_turn >= turn_id:
                    continue
            with suppress(QuestError):
                self.send_request(messages.ReportActivity(self.host_id, self.registration_request.turn, self._activity))
            time.sleep(_REPORT_INTERVAL_SECONDS)
