"""`quest schedule`."""

from pathlib import PurePath
from typing import Annotated, Any

from typer import Argument, Context, Option

from bus.admin_messages import CronJob
from bus.errors import UsageError, format_suggestion
from bus.text import to_single_line
from cli.actions import schedule
from cli.actions.triggers import ensure_coordinator_for_triggers
from cli.commands.parameters import JsonOption, LimitOption, add_group, create_app
from cli.output import TableRow, format_local_time, print_line, print_listing, print_warning
from cli.project_client import ProjectClient, get_client
from questlines.documents.names import allocate_unique_name, to_slug
from questlines.documents.nodes import DocumentNode
from questlines.documents.problems import Problem, raise_if_problems
from questlines.sequences.cron_jobs import read_configured_jobs, read_cron_job
from questlines.settings.config import load_settings

app = create_app()
group = add_group(app, "schedule", help="Start scripts, tasks, sequences and templates on a schedule.")

_NO_JOBS = "No jobs. `quest schedule add` arms one."


@group.callback()
def ensure_coordinator(ctx: Context) -> None:
    ensure_coordinator_for_triggers(get_client(ctx))


@group.command("add")
def add_job(
    ctx: Context,
    name: Annotated[str | None, Argument(help="The job's name. By default, derived from what it starts.")] = None,
    cron: Annotated[str | None, Option(metavar="'0 9 * * 1-5'", help="When it starts.")] = None,
    timezone: Annotated[str | None, Option(help="An IANA name. This machine's by default.")] = None,
    script: Annotated[str | None, Option(metavar="PATH", help="A script, relative to the project root.")] = None,
    args: Annotated[list[str] | None, Option("--arg", help="For the script. Repeat it for each.")] = None,
    timeout: Annotated[str | None, Option(metavar="1h", help="For the script.")] = None,
    task: Annotated[str | None, Option(metavar="PROMPT", help="A task, with --workflow.")] = None,
    workflow: Annotated[str | None, Option(help="For the task.")] = None,
    sequence: Annotated[str | None, Option(metavar="NAME", help="A published sequence.")] = None,
    template: Annotated[str | None, Option(metavar="SLUG", help="A questline.")] = None,
    goal: Annotated[str | None, Option(help="For the template.")] = None,
    requires_approval: Annotated[bool, Option("--requires-approval", help="Wait for approval each time.")] = False,
    from_config: Annotated[bool, Option("--from-config", help="Arm every job in config.json.")] = False,
    json: JsonOption = False,
) -> None:
    """Arm a job. With only a name, arm that one of `scheduler.jobs` in config.json."""
    client = get_client(ctx)
    # The other parameters have the names of a job's keys in config.json.
    options = {key: value for key, value in ctx.params.items() if key not in ("name", "from_config", "json")}
    fields = {key: value for key, value in options.items() if value not in (None, False, (), [])}
    if fields and from_config:
        raise UsageError("--from-config takes its jobs as they are written. Leave out the other options.")
    if fields or not (name or from_config):
        jobs = [_build_job(client, name, fields | {"args": args or None})]
    else:
        jobs = _select_configured_jobs(client, name)
    schedule.arm_jobs(client, jobs)
    names = {job.name for job in jobs}
    print_listing([job for job in schedule.list_jobs(client) if job.name in names], _build_job_row, _NO_JOBS, json=json)


@group.command("list")
def print_jobs(ctx: Context, json: JsonOption = False) -> None:
    """List the jobs, and when each next starts."""
    print_listing(schedule.list_jobs(get_client(ctx), print_warning), _build_job_row, _NO_JOBS, json=json)


@group.command("remove")
def remove_job(ctx: Context, name: Annotated[str, Argument(help="The job's name.")]) -> None:
    """Disarm a job. A run that has started continues, and the job's history remains."""
    schedule.remove_job(get_client(ctx), name)
    print_line(f"Removed {name}.")


@group.command("history")
def print_history(
    ctx: Context,
    name: Annotated[str | None, Argument(help="Only this job's.")] = None,
    limit: LimitOption = 50,
    json: JsonOption = False,
) -> None:
    """List what the jobs have started, newest first."""
    firings = schedule.list_job_firings(get_client(ctx), name, limit)
    print_listing(firings, _build_firing_row, "No job has a run on record.", json=json)


def _build_job(client: ProjectClient, name: str | None, fields: dict[str, Any]) -> CronJob:
    armed_jobs = schedule.get_armed_jobs(client)
    if name in armed_jobs:
        raise UsageError(f"There is a job named '{name}' already. Remove it first, or choose another name.")
    target = fields.get("sequence") or fields.get("template") or fields.get("workflow") or fields.get("script") or ""
    name = name or allocate_unique_name(to_slug(PurePath(target).stem) or "job", set(map(str.lower, armed_jobs)))
    node = DocumentNode("quest schedule add", [], fields | {"name": name})
    job = read_cron_job(node)
    raise_if_problems(node.problems)
    return job


def _select_configured_jobs(client: ProjectClient, name: str | None) -> list[CronJob]:
    problems: list[Problem] = []
    jobs = read_configured_jobs(load_settings(client.project), problems)
    if name in jobs:
        return [jobs[name]]
    raise_if_problems(problems)
    if name or not jobs:
        suffix = f" named '{name}'.{format_suggestion(name, jobs)}" if name else "."
        raise UsageError(f"config.json has no job{suffix} To make one, give --cron and what it starts.")
    return list(jobs.values())


def _build_job_row(job: schedule.JobListing) -> TableRow:
    action, approval = f"{job.action} {to_single_line(job.target, 40)}", "yes" if job.requires_approval else "no"
    return {"NAME": job.name, "CRON": job.cron, "STARTS": action, "ASKS": approval, "NEXT": job.trigger_description}


def _build_firing_row(firing: schedule.JobFiring) -> TableRow:
    time, reason = format_local_time(firing.time), firing.reason or ""
    return {"TIME": time, "JOB": firing.job, "RUN": firing.run or "-", "STATE": firing.state, "REASON": reason}
