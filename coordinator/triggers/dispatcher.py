"""The service that stores consents and starts the runs of armed triggers.

Every coordinator imports this module, so whatever only an armed trigger needs is a lazy import.
"""

import math
from functools import partial

import msgspec

from bus.admin_messages import AddJob, PublishSequence, RevokeConsent
from bus.errors import QuestError
from bus.events import NoticeAdded
from bus.masking import mask_text, register_secrets
from bus.messages import AffectedRun, ConsentChange, ReplySender
from coordinator.core.transaction import Transaction
from coordinator.runtime import admission
from coordinator.runtime.run_repository import LoadedRun
from coordinator.services.base import BackgroundService
from coordinator.triggers import state
from coordinator.triggers.environments import TriggerEnvironments
from coordinator.triggers.state import Consent, Publication, TriggerState
from questlines.sequences.compiled_triggers import FileTrigger, ManualTrigger, Trigger
lazy from coordinator.launching.sequences import discard_inputs
lazy from coordinator.triggers import scheduling
lazy from coordinator.triggers.evaluation import TriggerEvaluation, TriggerEvaluator, initialize_trigger
lazy from coordinator.triggers.file_watcher import FileWatcher

_STARTUP_DELAY_SECONDS = 2  # the command that started this coordinator may be about to disarm an overdue trigger
_BUSY_RETRY_SECONDS = 1
_PROJECT_CHECK_INTERVAL_SECONDS = 10


class _ArmedTrigger:  # not a dataclass, which would evaluate the annotations and so resolve the lazy imports
    def __init__(self, consent: Consent, due_at: float, not_before: float) -> None:
        self.consent, self.trigger = consent, state.get_effective_trigger(consent)
        self.due_at, self.not_before = due_at, not_before  # `not_before` ends the startup delay or the debounce
        self.key, self.is_evaluating = state.get_consent_key(consent), False
        self.result: TriggerEvaluation | QuestError | None = None
        self.watcher: FileWatcher | None = None

    @property
    def wake_at(self) -> float:
        return 0.0 if self.result else math.inf if self.is_evaluating else max(self.due_at, self.not_before)


class TriggerDispatcher(BackgroundService):
    def start(self) -> None:
        self._armed: dict[str, _ArmedTrigger] = {}  # by consent key
        self.environments = TriggerEnvironments(self.repository)
        self.router.register_handler(PublishSequence, self._publish_sequence)
        self.router.register_handler(
            AddJob, lambda sender, request: self._grant_consent(sender, request, request.job, [])
        )
        self.router.register_handler(RevokeConsent, self._revoke_consent)
        self.reload_state()

    def reload_state(self) -> None:
        for key in list(self._armed):
            self._disarm_trigger(key)
        for consent in state.load_consents(self.repository).values():
            self._arm_trigger(consent, not_before=self.repository.now + _STARTUP_DELAY_SECONDS)

    def close(self) -> None:
        watchers = [armed.watcher for armed in self._armed.values() if armed.watcher]
        for key in list(self._armed):
            self._disarm_trigger(key)
        for watcher in watchers:
            watcher.join()

    def on_tick(self) -> None:
        now = self.repository.now
        if not self.project.root.is_dir():  # moved or deleted, so no command could stop this coordinator
            self.keeps_coordinator_alive, self.next_tick_at = False, now + _PROJECT_CHECK_INTERVAL_SECONDS
            return
        due_triggers = [armed for armed in self._armed.values() if armed.wake_at <= now]
        unfinished_runs = self.repository.list_unfinished() if due_triggers else []
        busy_keys = {state.format_consent_key(run.kind, run.source) for run in unfinished_runs}
        for armed in due_triggers:
            if result := armed.result:
                armed.result = None
                self._apply_result(armed, result)
            elif armed.key in busy_keys:
                armed.due_at = now + _BUSY_RETRY_SECONDS
            else:
                self._start_evaluation(armed)
        self._schedule_tick()

    def _schedule_tick(self) -> None:
        self.keeps_coordinator_alive = bool(self._armed)
        times = [armed.wake_at for armed in self._armed.values()]
        self.next_tick_at = min(self.repository.now + _PROJECT_CHECK_INTERVAL_SECONDS, *times) if times else math.inf

    def _publish_sequence(self, send_reply: ReplySender, request: PublishSequence) -> ConsentChange | None:
        name, trigger = request.sequence, msgspec.convert(request.trigger, Trigger)
        publication = Publication(name, request.granted, trigger, request.timezone, request.setup, request.unsandboxed)
        previous = state.load_publications(self.repository).get(name)
        runs = self._find_runs("sequence", name) if previous and previous.has_permissions_beyond(publication) else []
        return self._grant_consent(send_reply, request, publication, runs)

    def _grant_consent(
        self, send_reply: ReplySender, request: PublishSequence | AddJob, consent: Consent, affected: list[LoadedRun]
    ) -> ConsentChange | None:
        key, trigger, now = state.get_consent_key(consent), state.get_effective_trigger(consent), self.repository.now
        reply = ConsentChange([AffectedRun(loaded.run.id, loaded.run.state) for loaded in affected])
        if trigger == ManualTrigger():
            self._save_consent(key, consent)
            return reply

        def arm_trigger(initial: TriggerEvaluation) -> ConsentChange:
            previous = state.load_consents(self.repository).get(key)
            is_same_trigger = previous is not None and state.get_effective_trigger(previous) == trigger
            self._save_consent(key, consent, reset_state=not is_same_trigger)
            register_secrets(request.env)
            self.environments.record_environment(key, request.env)
            if is_same_trigger:
                trigger_state = state.load_trigger_state(self.repository, consent)
                self._save_state(consent, scheduling.rearm_trigger(trigger, trigger_state, now))
            else:
                self._save_state(consent, initial.next_state, initial.baseline)
            self._arm_trigger(consent)
            return reply

        self.router.reply_after_work(  # the lambda defers the slow import to the worker thread
            send_reply, request, lambda: initialize_trigger(self.project, trigger, now), arm_trigger
        )
        return None

    def _revoke_consent(self, _: ReplySender, request: RevokeConsent) -> ConsentChange:
        self._save_consent(state.format_consent_key(request.kind, request.name), None)
        affected, reason = [], f"The {request.kind} '{request.name}' was withdrawn before this run began."
        for loaded in self._find_runs(request.kind, request.name):
            if is_queued := loaded.run.phase == "queued":
                self.repository.execute_command(loaded, Transaction.stop_run, "aborted", "consent_revoked", reason)
            affected.append(AffectedRun(loaded.run.id, "aborted" if is_queued else loaded.run.state))
        return ConsentChange(affected)

    def _find_runs(self, kind: str, name: str) -> list[LoadedRun]:
        """Return the running and parked runs that depend on a consent."""
        repository, keys = self.repository, state.find_dependent_keys(self.repository, kind, name)
        runs = (run for run in repository.list_unfinished() if state.format_consent_key(run.kind, run.source) in keys)
        return [repository.get_run(run.run) for run in runs]

    def _save_consent(self, key: str, consent: Consent | None, *, reset_state: bool = True) -> None:
        self._disarm_trigger(key)
        consents = state.load_consents(self.repository)
        if (previous := consents.pop(key, None)) and reset_state:
            self.environments.delete_environment(key)
            self.repository.write_document(state.get_state_document_name(previous), None)
            self.repository.write_document(state.get_baseline_document_name(previous), None)
        self.repository.write_document(state.CONSENTS_DOCUMENT_NAME, consents | {key: consent} if consent else consents)

    def _save_state(self, consent: Consent, trigger_state: TriggerState, baseline: bytes | None = None) -> None:
        if trigger_state != state.load_trigger_state(self.repository, consent):
            self.repository.write_document(state.get_state_document_name(consent), trigger_state)
        if baseline is not None:
            self.repository.write_document(state.get_baseline_document_name(consent), baseline)

    def _arm_trigger(self, consent: Consent, not_before: float = 0.0) -> None:
        if not state.is_armed(self.repository, consent):
            return
        due_at = state.load_trigger_state(self.repository, consent).due_at or math.inf
        armed = self._armed[state.get_consent_key(consent)] = _ArmedTrigger(consent, due_at, not_before)

        def request_scan(delay_seconds: float) -> None:
            now = self.repository.now
            armed.due_at, armed.not_before = now, max(armed.not_before, now + delay_seconds)
            self._schedule_tick()

        if isinstance(armed.trigger, FileTrigger):
            armed.watcher = FileWatcher(
                self.project, armed.trigger, lambda delay: self.reactor.call_soon(partial(request_scan, delay))
            )
        self._schedule_tick()

    def _disarm_trigger(self, key: str) -> None:
        if armed := self._armed.pop(key, None):
            if armed.watcher:
                armed.watcher.close()
            self._discard_result(armed.result)
        self._schedule_tick()

    def _start_evaluation(self, armed: _ArmedTrigger) -> None:
        repository, consent, now = self.repository, armed.consent, self.repository.now
        baseline = repository.read_document(state.get_baseline_document_name(consent), bytes) or b""
        stored = state.load_publications(repository), state.load_trigger_state(repository, consent), baseline
        env = self.environments.get_environment(armed.key)
        armed.is_evaluating, armed.due_at = True, math.inf
        self.reactor.run_in_thread(
            lambda: TriggerEvaluator(self.project, consent, *stored, now, env).evaluate_trigger(),
            partial(self._on_evaluated, armed),
        )

    def _on_evaluated(self, armed: _ArmedTrigger, result: TriggerEvaluation | QuestError) -> None:
        """Leave `result` for `on_tick`, which is not called during shutdown or while the store refuses writes."""
        if self._armed.get(armed.key) is armed:
            armed.is_evaluating, armed.result = False, result
            self._schedule_tick()
        else:
            self._discard_result(result)

    def _apply_result(self, armed: _ArmedTrigger, result: TriggerEvaluation | QuestError) -> None:
        trigger, now = armed.trigger, self.repository.now
        previous, baseline = state.load_trigger_state(self.repository, armed.consent), None
        try:
            if isinstance(result, QuestError):
                raise result
            if result.start_request is None:
                next_state, baseline = result.next_state, result.baseline
            elif reason := scheduling.check_rate_limit(trigger, previous, now):
                next_state = msgspec.structs.replace(previous, disarm_reason=reason)
                self._discard_result(result)
            else:
                admission.start_run(self.repository, result.start_request)
                self._report_missing_credentials(armed.key, result.start_request.run)
                next_state, baseline = scheduling.record_firing(result.next_state, now), result.baseline
        except QuestError as error:
            next_state = scheduling.record_failure(trigger, previous, now, type(error)(mask_text(str(error))))
            self._discard_result(result)
        self._save_state(armed.consent, next_state, baseline)
        armed.due_at = min(armed.due_at, next_state.due_at or math.inf)  # files may have changed during the evaluation
        if next_state.disarm_reason:
            self._disarm_trigger(armed.key)

    def _report_missing_credentials(self, key: str, run_id: str) -> None:
        if names := self.environments.list_missing_credentials(key):
            text = (
                f"This run does not have {', '.join(names)}, since the coordinator has restarted. "
                "Add the job or publish the sequence again, from a shell with the variables that it needs."
            )
            self.repository.emit_event(self.repository.get_run(run_id), NoticeAdded(text))

    def _discard_result(self, result: TriggerEvaluation | QuestError | None) -> None:
        if result and not isinstance(result, QuestError) and result.start_request:
            discard_inputs(self.project, result.start_request)
