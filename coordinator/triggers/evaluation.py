"""Evaluating a trigger that is due. This is slow, so it runs on a worker thread, and it writes nothing to the store."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256

from msgspec.structs import replace

from bus.admin_messages import CronJob
from bus.errors import QuestError, UsageError
from bus.messages import Environment, StartRun
from bus.specs import ArtifactRef, RunSpec
from bus.system.environment import environment_override, get_search_path
from bus.system.project import Project
from coordinator.launching import sequences
from coordinator.launching.cron_jobs import build_job_request
from coordinator.triggers import file_snapshots, scheduling
from coordinator.triggers.state import Consent, Publication, TriggerState, get_effective_trigger
from questlines.sequences.compiled_triggers import FileTrigger, PollTrigger, ScheduleTrigger, Trigger
from questlines.sequences.compiler import CompiledSequence
lazy from coordinator.triggers.http_poll import fetch_url

_MAX_CHANGES_IN_BRIEF = 200
_CHANGES_INPUT_NAME = "changes.txt"


@dataclass(frozen=True)
class TriggerEvaluation:
    next_state: TriggerState
    start_request: StartRun | None = None
    baseline: bytes | None = None  # a file trigger's new snapshot, if it has changed


def initialize_trigger(project: Project, trigger: Trigger, now: float) -> TriggerEvaluation:
    """Return the state of a new trigger, which fires only for what happens after `now`."""
    if isinstance(trigger, FileTrigger):
        baseline = file_snapshots.encode_snapshot(file_snapshots.take_snapshot(project, trigger))
        return TriggerEvaluation(TriggerState(baseline_taken_at=now), baseline=baseline)
    due_at = scheduling.compute_next_due_time(trigger, now) if isinstance(trigger, ScheduleTrigger) else now
    return TriggerEvaluation(TriggerState(due_at))


@dataclass(frozen=True)
class TriggerEvaluator:
    project: Project
    consent: Consent
    publications: Mapping[str, Publication]
    trigger_state: TriggerState
    baseline: bytes
    now: float
    env: Environment  # for the run, and for finding its agents and their keys

    def evaluate_trigger(self) -> TriggerEvaluation:
        with environment_override.set(self.env):
            return self._check_trigger()

    def _check_trigger(self) -> TriggerEvaluation:
        project, consent, trigger = self.project, self.consent, get_effective_trigger(self.consent)
        state = scheduling.record_evaluation(trigger, self.trigger_state, self.now)
        if isinstance(consent, CronJob):
            return TriggerEvaluation(state, build_job_request(project, consent, self.publications, get_search_path()))
        if isinstance(trigger, FileTrigger):
            return self._scan_files(consent, trigger, state)
        if isinstance(trigger, PollTrigger):
            return self._poll_url(consent, trigger, state)
        spec = self._build_spec(consent, self._compile_sequence(consent))
        return TriggerEvaluation(state, sequences.prepare_start_request(project, spec, None, {}))

    def _scan_files(self, publication: Publication, trigger: FileTrigger, state: TriggerState) -> TriggerEvaluation:
        snapshot = file_snapshots.take_snapshot(self.project, trigger)
        changes = file_snapshots.diff_snapshots(self.project, file_snapshots.decode_snapshot(self.baseline), snapshot)
        if not changes:
            return TriggerEvaluation(state)
        last_changed_at = max(change.changed_at for change in changes)
        if last_changed_at <= time.time() < last_changed_at + trigger.debounce:
            return TriggerEvaluation(replace(state, due_at=last_changed_at + trigger.debounce))
        intervals = list(file_snapshots.iter_write_intervals(self.project, publication.name, state.baseline_taken_at))
        lines, deferred, request = [], dict(state.deferred_changes), None
        for change in (change for change in changes if change.event in trigger.events):
            if writer := next((run_id for run_id, start, end in intervals if start <= change.changed_at <= end), None):
                deferred[str(change)] = writer
            else:
                lines.append(str(change))
        if lines:
            lines += (f"{line} (during run {run_id}, which may have done it)" for line, run_id in deferred.items())
            spec, inputs = _append_changes(self._build_spec(publication, self._compile_sequence(publication)), lines)
            request, deferred = sequences.prepare_start_request(self.project, spec, None, inputs), {}
        state = replace(state, baseline_taken_at=self.now, deferred_changes=deferred)
        return TriggerEvaluation(state, request, file_snapshots.encode_snapshot(snapshot))

    def _poll_url(self, publication: Publication, trigger: PollTrigger, state: TriggerState) -> TriggerEvaluation:
        compiled = self._compile_sequence(publication)
        assert isinstance(compiled.sequence.trigger, PollTrigger)
        if (response := fetch_url(compiled.sequence.trigger.url, state.conditional_headers)) is None:
            return TriggerEvaluation(state)
        digest = sha256(response.body).hexdigest()
        state = replace(state, digest=digest, conditional_headers=response.conditional_headers)
        if self.trigger_state.digest in (None, digest):
            return TriggerEvaluation(state)
        spec, inputs = self._build_spec(publication, compiled), {trigger.input: response.body}
        return TriggerEvaluation(state, sequences.prepare_start_request(self.project, spec, compiled.sequence, inputs))

    def _compile_sequence(self, publication: Publication) -> CompiledSequence:
        compiled = sequences.compile_published(self.project, publication.name, self.publications, get_search_path())
        if not publication.has_trigger(compiled.sequence.trigger):
            raise UsageError(sequences.TRIGGER_CHANGED)
        return compiled

    def _build_spec(self, publication: Publication, compiled: CompiledSequence) -> RunSpec:
        try:
            spec = sequences.build_sequence_spec(self.project, compiled, publication, on_warning=lambda _: None)
        except QuestError as error:  # as a UsageError, it does not count as a failure of a polled source
            raise UsageError(str(error)) from None
        return replace(spec, trigger=publication.trigger.type, approvals="deny")


def _append_changes(spec: RunSpec, changes: list[str]) -> tuple[RunSpec, dict[str, bytes]]:
    """List `changes` in the first stage's brief. If there are too many, also return them all as an input."""
    first, *rest = spec.questline.levels
    lines, inputs = [first.brief, "", "These changes to files started this run:", *changes[:_MAX_CHANGES_IN_BRIEF]], {}
    if len(changes) > _MAX_CHANGES_IN_BRIEF:
        lines.append(f"All {len(changes):,} are listed in the input {_CHANGES_INPUT_NAME}.")
        inputs[_CHANGES_INPUT_NAME] = "".join(f"{change}\n" for change in changes).encode()
    first = replace(first, brief="\n".join(lines), reads=(*first.reads, *map(ArtifactRef, inputs)))
    return replace(spec, questline=replace(spec.questline, levels=(first, *rest))), inputs
