"""`quest doctor`."""

import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

from msgspec import Struct
from typer import Argument, Context, Exit, Option

from bus.errors import QuestError, UsageError
from bus.limits import MB
from bus.specs import Agent
from bus.system import daemon
from bus.system.project import Project
from bus.text import format_count
from cli.commands.parameters import JsonOption, create_app
from cli.output import print_result
from cli.project_client import ProjectClient, get_client
from heroes.drivers.probe import probe_agent
from heroes.sandbox import require_sandbox
from heroes.sandbox.command_sandbox import find_command_sandbox_problem
from questlines.definitions.heroes import list_heroes
from questlines.definitions.parties import list_parties
from questlines.definitions.templates import list_templates
from questlines.settings.config import load_settings
lazy from coordinator.cluster.dask_client import DaskClusterClient

app = create_app()

_MIN_FREE_BYTES = 100 * MB


class DiagnosticResult(Struct):
    name: str
    ok: bool
    note: str
    required: bool = False  # a failure makes the exit code 1


@app.command("doctor")
def run_diagnostics(
    ctx: Context,
    address: Annotated[str | None, Argument(help="The cluster. By default, the one in config.json.")] = None,
    cluster: Annotated[bool, Option("--cluster", help="Check each worker of a cluster.")] = False,
    json: JsonOption = False,
) -> None:
    """Check this machine and project, and list the usable agents. It spends no tokens."""
    client = get_client(ctx)
    results = [
        _run_check("state", lambda: _check_state(client), required=True),
        _run_check("definitions", lambda: _check_definitions(client.project), required=True),
        _run_check("git", _check_git),
        _run_check("sandbox", _check_sandbox),
        *(_check_workers(client.project, address) if cluster or address else _check_agents(client)),
    ]
    width = max(len(result.name) for result in results)
    print_result(results, "\n".join(_format_result(result, width) for result in results), json=json)
    raise Exit(int(any(result.required and not result.ok for result in results)))


def _format_result(result: DiagnosticResult, name_width: int) -> str:
    symbol = "✓" if result.ok else "✗" if result.required else "–"
    return f"{symbol} {result.name:{name_width}}  {result.note}".replace("\n", "\n" + " " * (name_width + 4))


def _run_check(name: str, check: Callable[[], str], *, required: bool = False) -> DiagnosticResult:
    try:
        return DiagnosticResult(name, True, check(), required)
    except (QuestError, OSError) as error:
        return DiagnosticResult(name, False, str(error), required)


def _check_state(client: ProjectClient) -> str:
    directory = client.project.state_directory
    nearest = next(path for path in (directory, *directory.parents) if path.exists())
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise QuestError(f"{nearest} cannot be written. Set QUEST_HOME to a writable directory.")
    if (free_bytes := shutil.disk_usage(nearest).free) < _MIN_FREE_BYTES:
        raise QuestError(f"The disk of {directory} has only {free_bytes // MB} MB free.")
    client.reader.check_integrity()
    return f"{directory}; the coordinator is {'running' if daemon.get_coordinator_pid(client.project) else 'stopped'}"


def _check_definitions(project: Project) -> str:
    load_settings(project)
    catalogs = (list_templates(project), list_heroes(project), list_parties(project))
    if problems := [str(problem) for entries in catalogs for entry in entries for problem in entry.problems]:
        raise QuestError("\n".join(problems))
    return f"all valid, for {project.root}"


def _check_git() -> str:
    if path := shutil.which("git"):
        return path
    raise QuestError("not on PATH. Sealed parties and repo-survey need it.")


def _check_sandbox() -> str:
    require_sandbox(os.environ)
    return "bubblewrap works"


def _check_agents(client: ProjectClient) -> list[DiagnosticResult]:
    try:
        settings = load_settings(client.project)
    except QuestError:
        return []  # reported under "definitions"
    with ThreadPoolExecutor() as pool:
        return list(pool.map(_check_agent, map(settings.resolve_agent, settings.agents)))


def _check_agent(agent: Agent) -> DiagnosticResult:
    probe = probe_agent(agent, os.environ)
    problem = find_command_sandbox_problem(os.environ) if agent.driver == "claude" and probe.version else None
    note = "; ".join(filter(None, (probe.version, probe.message, problem)))
    return DiagnosticResult(agent.name, probe.is_usable, note)


def _check_workers(project: Project, address: str | None) -> Iterator[DiagnosticResult]:
    settings = load_settings(project)
    if not (address := address or settings.cluster):
        raise UsageError("Give the scheduler's address, or set `cluster` in .crystl/config.json.")
    with DaskClusterClient(address) as cluster:
        reports = cluster.inspect_workers(map(settings.resolve_agent, settings.agents))
    worker_count = format_count(len(reports), "worker")
    yield DiagnosticResult("cluster", bool(reports), f"{address}: {worker_count}", required=True)
    for worker, report in reports.items():
        if isinstance(report, str):
            yield DiagnosticResult(worker, False, report, required=True)
            continue
        slots = f"{report.free_slot_count} of {format_count(report.slot_count, 'slot')} free"
        yield DiagnosticResult(worker, report.slot_count > 0, f"{report.hostname}: quest {report.version}; {slots}")
        yield from (DiagnosticResult(f"{worker} {name}", *probe) for name, probe in report.agent_probes.items())
