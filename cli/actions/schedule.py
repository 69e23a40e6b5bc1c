"""Listing, arming and removing scheduled jobs, and reading their history."""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct, field
from msgspec.structs import replace

from bus.admin_messages import AddJob, CronJob, JobAction, RevokeConsent
from bus.errors import QuestError, UsageError, format_suggestion
from bus.system.environment import get_base_environment, get_search_path
from cli.actions.triggers import TriggerSummary, get_local_timezone, summarize_trigger, update_consent
from cli.project_client import ProjectClient, require_user
from coordinator.launching.cron_jobs import SCHEDULER_DISABLED, build_job_spec
from coordinator.launching.run_specs import WarningHandler, ignore_warning
from coordinator.triggers.state import load_consents, load_publications, load_trigger_state
from questlines.documents.problems import Problem
from questlines.sequences.catalog import load_sequence
from questlines.sequences.cron_jobs import read_configured_jobs
from questlines.settings.config import read_settings


class JobListing(Struct, frozen=True):
    name: str
    cron: str
    timezone: str | None
    action: JobAction
    target: str
    requires_approval: bool
    armed: bool  # this field and the next two are those of a TriggerSummary
    next_due_at: float | None = field(name="next")
    trigger_description: str = field(name="outlook")


class JobFiring(Struct, frozen=True):
    job: str
    time: float
    run: str | None  # None if no run could start
    state: str  # the run's, or "missed"
    reason: str | None
    updated: float


def get_armed_jobs(client: ProjectClient) -> dict[str, CronJob]:
    return {job.name: job for job in load_consents(client.reader).values() if isinstance(job, CronJob)}


def list_jobs(client: ProjectClient, on_warning: WarningHandler = ignore_warning) -> list[JobListing]:
    """List the armed jobs, and those that are only in config.json. `on_warning` receives that file's problems."""
    problems: list[Problem] = []
    settings = read_settings(client.project, problems)
    armed_jobs, configured_jobs, listings = get_armed_jobs(client), read_configured_jobs(settings, problems), []
    for problem in problems:
        on_warning(str(problem))
    for name, job in sorted((configured_jobs | armed_jobs).items()):
        summary = TriggerSummary(description=f"not armed: run `quest schedule add {name}`")
        if name in armed_jobs:
            summary = summarize_trigger(client, job, None if settings.scheduler.enabled else SCHEDULER_DISABLED)
            configured = configured_jobs.get(name, job)
            if replace(configured, timezone=configured.timezone or job.timezone, sequence_id=job.sequence_id) != job:
                summary.description += f"; config.json differs: `quest schedule add {name}` takes it"
        fields = (job.cron, job.timezone, job.action, job.target, job.requires_approval)
        listings.append(JobListing(name, *fields, summary.armed, summary.next_due_at, summary.description))
    return listings


def list_job_firings(client: ProjectClient, name: str | None = None, limit: int | None = 50) -> list[JobFiring]:
    """Return the newest first, including the runs of jobs that have been removed."""
    list_runs = partial(client.reader.list_runs, kind="job", limit=limit)
    runs = list_runs() if name is None else list_runs(source=name)
    if name is not None and not runs and name not in (names := [job.name for job in list_jobs(client)]):
        raise UsageError(f"There is no job named '{name}'.{format_suggestion(name, names)} See `quest schedule list`.")
    firings = [JobFiring(run.source, run.created, run.run, run.state, run.reason, run.updated) for run in runs]
    for job in get_armed_jobs(client).values():
        if name in (None, job.name):
            missed = load_trigger_state(client.reader, job).missed_firings
            firings += (JobFiring(job.name, time, None, "missed", reason, time) for time, reason in missed)
    return sorted(firings, key=lambda firing: -firing.time)[: limit or None]


def arm_jobs(client: ProjectClient, jobs: Sequence[CronJob]) -> None:
    """Arm all `jobs`, or none if one could not run now. Each replaces any armed job of the same name."""
    require_user("schedule a job")
    for job in jobs:
        try:
            build_job_spec(client.project, job, load_publications(client.reader), get_search_path())
        except QuestError as error:
            raise UsageError(f"The job {job.name} could not run. {error}") from None
    for job in jobs:
        sequence_id = load_sequence(client.project, job.target).id if job.action == "sequence" else ""
        timezone = job.timezone or get_local_timezone()
        client.send_request(AddJob(replace(job, timezone=timezone, sequence_id=sequence_id), get_base_environment()))


def remove_job(client: ProjectClient, name: str) -> None:
    require_user("remove a job")
    if name not in (jobs := get_armed_jobs(client)):
        raise UsageError(f"No job named '{name}' is armed.{format_suggestion(name, jobs)} See `quest schedule list`.")
    update_consent(client, RevokeConsent("job", name))
