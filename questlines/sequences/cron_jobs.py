"""Validates scheduled jobs, from `scheduler.jobs` or from the options of `quest schedule add`."""

from datetime import UTC, datetime
from typing import Annotated, get_args

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field

from bus.admin_messages import CronJob, JobAction
from questlines.documents import field_types as fields
from questlines.documents.nodes import DocumentNode, quote_text
from questlines.documents.problems import Problem
from questlines.documents.validation import DocumentModel
from questlines.sequences.recurrences import TimezoneName
from questlines.settings.config import Settings

_ACTIONS_BY_KEY = {"args": "script", "timeout": "script", "workflow": "task", "goal": "template"}


def _validate_cron(text: str) -> str:
    remedy = "Write five fields: minute, hour, day, month and weekday, like '0 9 * * 1-5'."
    if len(text.split()) != 5:  # cronsim reads a sixth field as seconds, and other programs as a year
        raise ValueError(f"{quote_text(text)} is not a cron expression. {remedy}")
    try:
        next(CronSim(text, datetime.now(UTC)))
    except CronSimError as error:
        raise ValueError(f"{error} in {quote_text(text)}. {remedy}") from None
    except StopIteration:
        raise ValueError(f"{quote_text(text)} never matches a date. Check its day and month.") from None
    return " ".join(text.split())


class CronJobDefinition(DocumentModel):
    required_keys = ("name", "cron")

    name: fields.Identifier = ""
    cron: Annotated[fields.SingleLineText, AfterValidator(_validate_cron)] = ""
    timezone: TimezoneName | None = None
    script: fields.SingleLineText | None = None
    args: fields.Argv = Field(default_factory=list)
    timeout: fields.DurationSeconds = fields.make_duration_field("1h")
    task: fields.NonEmptyText | None = None
    workflow: fields.SingleLineText | None = None
    sequence: fields.SingleLineText | None = None
    template: fields.SingleLineText | None = None
    goal: fields.StrippedText = ""
    requires_approval: bool = False


def read_cron_job(node: DocumentNode) -> CronJob:
    """Problems are added to `node.problems`."""
    definition = CronJobDefinition.from_node(node)
    actions = [action for action in get_args(JobAction) if (node / action).value is not None]
    if len(actions) != 1:
        node.report_problem("A job starts exactly one script, task, sequence or template. Name one.")
    action: JobAction = actions[0] if actions else "script"
    for key in definition.model_fields_set & _ACTIONS_BY_KEY.keys():
        if _ACTIONS_BY_KEY[key] != action:
            (node / key).report_problem(f"This is only for a {_ACTIONS_BY_KEY[key]}. Remove it.")
    if action == "task" and (node / "workflow").value is None:
        (node / "workflow").report_problem("A scheduled task runs unattended, so name one. See `quest workflows`.")
    options = definition.model_dump(exclude={"args", *get_args(JobAction)})
    return CronJob(action=action, target=getattr(definition, action) or "", args=tuple(definition.args), **options)


def read_configured_jobs(settings: Settings, problems: list[Problem]) -> dict[str, CronJob]:
    """Return the valid jobs by name, and add the others to `problems`."""
    jobs: dict[str, CronJob] = {}
    for number, data in enumerate(settings.scheduler.jobs, 1):
        node = DocumentNode(f"config.json, job {number}", [], data)
        job = read_cron_job(node)
        if job.name in jobs:
            (node / "name").report_problem(f"An earlier job is named '{job.name}'. Use a unique name.")
        if not node.problems:
            jobs[job.name] = job
        problems += node.problems
    return jobs
