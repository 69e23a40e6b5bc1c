"""The user's requests about the project as a whole: consent for triggers, and deletion of finished runs."""

from typing import Any, Literal

from msgspec import field

from bus.messages import ConsentChange, DeletionResult, Environment, Request
from bus.specs import Capability, Spec

JobAction = Literal["script", "task", "sequence", "template"]


class CronJob(Spec, frozen=True, tag="job"):
    """What `quest schedule add` arms. This is a storage format: add fields only with defaults."""

    name: str
    cron: str
    action: JobAction
    target: str  # a script's path, a task's prompt, a sequence's name or a template's slug
    args: tuple[str, ...] = ()  # for a script
    workflow: str | None = None  # for a task
    goal: str = ""  # for a template
    timeout: int = 3600  # for a script
    timezone: str | None = None
    requires_approval: bool = False
    sequence_id: str = field(default="", name="plays")  # what `target` resolved to when the job was armed


class PublishSequence(Request[ConsentChange]):
    sequence: str
    granted: tuple[Capability, ...]
    trigger: dict[str, Any]  # fields of a Trigger
    timezone: str | None = None  # the user's, for a schedule that names none
    setup: str | None = None
    unsandboxed: bool = False
    env: Environment = field(default_factory=dict)  # for the runs that its trigger starts


class AddJob(Request[ConsentChange]):
    job: CronJob
    env: Environment = field(default_factory=dict)  # for its runs


class RevokeConsent(Request[ConsentChange]):
    """Make a sequence a draft, or remove a job. Its queued runs are aborted."""

    kind: Literal["sequence", "job"]
    name: str


class DeleteRuns(Request[DeletionResult]):
    """Delete the records and files of those `runs` that have finished."""

    is_long_poll = True
    runs: list[str]
