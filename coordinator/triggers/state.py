"""The stored consents and trigger states. Front ends read them; only the dispatcher writes them."""

from typing import Protocol

from msgspec import Struct, field
from msgspec.structs import force_setattr, replace

from bus.admin_messages import CronJob
from bus.masking import mask_logins
from bus.specs import Capability
from questlines.sequences.compiled_triggers import ManualTrigger, PollTrigger, ScheduleTrigger, Trigger

CONSENTS_DOCUMENT_NAME = "consents"


class Publication(Struct, frozen=True, tag="sequence"):
    """The user's consent to a sequence. Its stages may be edited, but these fields hold until the next publish."""

    name: str  # the sequence's id
    granted: tuple[Capability, ...]
    trigger: Trigger
    timezone: str | None = None  # for a schedule that has none
    setup: str | None = None  # the command that prepares a worktree, outside any sandbox
    unsandboxed: bool = False  # whether a stage that declares no permissions may run without a sandbox

    def __post_init__(self) -> None:
        force_setattr(self, "trigger", _mask_trigger(self.trigger))

    def has_trigger(self, trigger: Trigger) -> bool:
        return self.trigger == _mask_trigger(trigger)

    def has_permissions_beyond(self, other: Publication) -> bool:
        return self.unsandboxed > other.unsandboxed or not set(self.granted) <= set(other.granted)


def _mask_trigger(trigger: Trigger) -> Trigger:
    """A polled URL's login is not stored. Each poll reads it from the definition."""
    return replace(trigger, url=mask_logins(trigger.url)) if isinstance(trigger, PollTrigger) else trigger


Consent = Publication | CronJob


class TriggerState(Struct, frozen=True, omit_defaults=True):
    due_at: float | None = field(name="due", default=None)  # None: when its files change
    firing_times: tuple[float, ...] = field(name="fired", default=())  # the latest ones, for the rate limit
    missed_firings: tuple[tuple[float, str], ...] = field(name="missed", default=())  # each with its error message
    last_error: str | None = field(name="trouble", default=None)
    failure_count: int = field(name="failures", default=0)  # consecutive
    disarm_reason: str | None = field(name="disarmed", default=None)
    baseline_taken_at: float = field(name="seen", default=0.0)
    # File changes to report at the next firing, each with the id of the run that may have made it.
    deferred_changes: dict[str, str] = field(name="held", default_factory=dict)
    digest: str | None = None  # of the last polled response
    conditional_headers: dict[str, str] = field(name="conditions", default_factory=dict)  # for the next poll


class DocumentReader(Protocol):
    def read_document[T](self, name: str, document_type: type[T], /) -> T | None: ...


def format_consent_key(kind: str, name: str) -> str:
    """A consent's runs have this `kind`, and `name` as their source."""
    return f"{kind}/{name}"


def get_consent_key(consent: Consent) -> str:
    return format_consent_key("job" if isinstance(consent, CronJob) else "sequence", consent.name)


def load_consents(store: DocumentReader | None) -> dict[str, Consent]:
    return (store and store.read_document(CONSENTS_DOCUMENT_NAME, dict[str, Consent])) or {}


def load_publications(store: DocumentReader | None) -> dict[str, Publication]:
    return {consent.name: consent for consent in load_consents(store).values() if isinstance(consent, Publication)}


def find_dependent_keys(store: DocumentReader | None, kind: str, name: str) -> set[str]:
    """Return a consent's key and, for a sequence, the keys of the jobs that start it."""
    jobs = (consent for consent in load_consents(store).values() if isinstance(consent, CronJob))
    job_keys = {get_consent_key(job) for job in jobs if job.action == kind and name in (job.target, job.sequence_id)}
    return job_keys | {format_consent_key(kind, name)}


def get_state_document_name(consent: Consent) -> str:
    return f"standing/{get_consent_key(consent)}"


def get_baseline_document_name(consent: Consent) -> str:
    """A file trigger's snapshot is large, so it is stored separately from the `TriggerState`."""
    return f"baseline/{get_consent_key(consent)}"


def load_trigger_state(store: DocumentReader | None, consent: Consent) -> TriggerState:
    return (store and store.read_document(get_state_document_name(consent), TriggerState)) or TriggerState()


def get_effective_trigger(consent: Consent) -> Trigger:
    if isinstance(consent, CronJob):
        return ScheduleTrigger((consent.cron,), consent.timezone)
    if isinstance(trigger := consent.trigger, ScheduleTrigger):
        return ScheduleTrigger(trigger.cron, trigger.timezone or consent.timezone)
    return trigger


def is_armed(store: DocumentReader | None, consent: Consent) -> bool:
    return get_effective_trigger(consent) != ManualTrigger() and not load_trigger_state(store, consent).disarm_reason
