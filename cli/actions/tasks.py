"""Routing a task to a workflow, and building its run.

The CEO picks the workflow in a short run of its own, so any agent can route, and its tokens are counted as usual.
"""

from collections import defaultdict

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from bus.messages import AbortRun, StartRun
from bus.specs import ApprovalMode, ArtifactSchema, GateSpec, Level, Questline, RunSpec
from bus.system.environment import get_base_environment, get_search_path
from bus.system.project import Project
from bus.text import TEXT_ENCODING, to_single_line
from cli.output import print_warning
from cli.progress.follow import wait_for_run_end
from cli.progress.watcher import RunWatcher
from cli.project_client import ProjectClient
from coordinator.launching.run_specs import RunOptions, WarningHandler, build_run_spec, generate_run_id
from coordinator.launching.tasks import build_task_spec, validate_prompt
from questlines.definitions.party_resolution import compile_quest
from questlines.documents.names import normalize_name
from questlines.documents.problems import DefinitionError
from questlines.sequences.workflows import WorkflowEntry, list_workflows

_DECISION_FILE = "route.json"
_ROUTING_TIMEOUT_SECONDS = 300
_MAX_CANDIDATES = 3
_STEM_LENGTH = 5  # two words match if they share this many leading letters
_STOP_WORDS = {"and", "the", "for", "from", "new", "what", "after", "make", "write"}
_ROUTING_BRIEF = """\
Pick the workflow for the goal, which is a user's request.
Do not carry it out, and read nothing: judge by its text. The workflows:
{workflows}

Write {file} as {{"workflow": "its name", "why": "one sentence"}}.
If the request is unclear, or fits none or several, do not guess. Write \
{{"workflow": null, "why": "what is unclear", "likely": ["up to three names"]}}."""


class RoutingDecision(Struct, frozen=True):
    """The content of route.json. With no `workflow`, the user must choose, and `likely` lists candidates."""

    workflow: str | None
    why: str
    likely: list[str] = []


def route_task(client: ProjectClient, prompt: str) -> RoutingDecision:
    """Have the CEO pick a workflow. This blocks until the model answers."""
    goal, workflows = validate_prompt(prompt), list_workflows(client.project)
    try:
        decision = _run_routing(client, _build_routing_spec(client.project, goal, workflows))
    except DefinitionError as error:
        problems = " ".join(problem.message for problem in error.problems)
        decision = RoutingDecision(None, f"The CEO cannot be asked. {problems}")
    reason = to_single_line(decision.why, 1000)
    if decision.workflow:
        return RoutingDecision(decision.workflow, reason)
    return RoutingDecision(None, reason, list(dict.fromkeys(decision.likely)) or _rank_by_keywords(goal, workflows))


def format_workflow_candidates(client: ProjectClient, decision: RoutingDecision) -> str:
    descriptions = {workflow.name: workflow.description for workflow in list_workflows(client.project)}
    return "The likely ones:" + "".join(f"\n  {name}: {descriptions.get(name, '')}" for name in decision.likely)


def build_task_request(
    client: ProjectClient,
    prompt: str,
    workflow: str,
    *,
    approvals: ApprovalMode,
    origin: str = "terminal",
    on_warning: WarningHandler = print_warning,
) -> StartRun:
    spec = build_task_spec(
        client.project, workflow, prompt, approvals=approvals, search_path=get_search_path(), on_warning=on_warning
    )
    return StartRun(generate_run_id(), replace(spec, origin=origin), get_base_environment())


def _build_routing_spec(project: Project, goal: str, workflows: list[WorkflowEntry]) -> RunSpec:
    names = [workflow.name for workflow in workflows]
    properties = {
        "workflow": {"enum": [*names, None]},
        "why": {"type": "string"},
        "likely": {"type": "array", "items": {"enum": names}},
    }
    schema = {"type": "object", "required": ["workflow", "why"], "properties": properties}
    listing = "\n".join(f"- {workflow.name}: {to_single_line(workflow.description, 300)}" for workflow in workflows)
    level = Level(
        "route",
        "Route",
        _ROUTING_BRIEF.format(workflows=listing, file=_DECISION_FILE),
        timeout=_ROUTING_TIMEOUT_SECONDS,
        accept=GateSpec(schemas=(ArtifactSchema(_DECISION_FILE, "the form in the brief", schema),)),
        writes=(_DECISION_FILE,),
        effects="pure",
        on_fail="stop",
        is_stage=True,
    )
    questline = Questline(f"Route: {to_single_line(goal, 60)}", (level,), fixed=True)
    _, questline, seats = compile_quest(project, questline=questline, heroes=["ceo"], search_path=get_search_path())
    options = RunOptions(goal=goal, approvals="deny", deliverable=_DECISION_FILE, shares_checkout=True, push_verb=False)
    return build_run_spec(project, "routing", questline, seats, **(options | {"on_limit": "fail"}))


def _run_routing(client: ProjectClient, spec: RunSpec) -> RoutingDecision:
    run_id = generate_run_id()
    client.send_request(StartRun(run_id, spec, get_base_environment()))
    watcher = RunWatcher(client, run_id, env=get_base_environment())
    try:
        wait_for_run_end(watcher)
    finally:
        if not watcher.run.is_finished:  # the run or this process was interrupted, and nothing else needs the decision
            client.send_request(AbortRun(run_id))
    if path := watcher.run.find_deliverable():
        return msgspec.json.decode(path.read_text(TEXT_ENCODING), type=RoutingDecision)
    reasons = (member.reason for member in watcher.run.get_level(1).list_members() if member.reason)
    return RoutingDecision(None, f"The CEO did not choose: {next(reasons, watcher.run.reason)}")


def _rank_by_keywords(goal: str, workflows: list[WorkflowEntry]) -> list[str]:
    """Return those that share words with `goal`, or all if none does. A word that several share weighs less."""
    stems_by_name = {entry.name: _extract_stems(f"{entry.name} {entry.description}") for entry in workflows}
    scores: dict[str, float] = defaultdict(float)
    for stem in _extract_stems(goal):
        matches = [name for name, stems in stems_by_name.items() if stem in stems]
        for name in matches:
            scores[name] += 1 / len(matches)
    return sorted(scores, key=lambda name: (-round(scores[name], 6), name))[:_MAX_CANDIDATES] or list(stems_by_name)


def _extract_stems(text: str) -> set[str]:
    tokens = normalize_name(text[:10_000]).split("-")
    return {token.removesuffix("s")[:_STEM_LENGTH] for token in tokens if len(token) > 2} - _STOP_WORDS
