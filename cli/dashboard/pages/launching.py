"""The pages that start a quest, and that have the quest master plan one."""

from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace
from starlette.responses import Response

from bus.errors import UsageError
from bus.messages import StartRun
from bus.option_parsing import parse_name_list
from bus.system.project import Project
from cli.actions.planning import build_plan_request, save_current_questline
from cli.actions.quests import QuestOptions, build_quest_request
from cli.dashboard.pages.run_control import parse_budget_fields
from cli.dashboard.request_context import FRONT_END_NAME, RequestContext, RouteRegistry
from questlines.definitions.parties import list_parties
from questlines.definitions.templates import TemplateEntry, list_templates

routes = RouteRegistry()

# The two values of the `questline` field that are not templates. No file can have these names.
_PLANNED_OPTION, _PLAIN_OPTION = "/planned", "/plain"


def submit_start_request(context: RequestContext, request: StartRun) -> str:
    """Start a run, and return its page's URL."""
    request.spec = replace(request.spec, origin=FRONT_END_NAME)
    context.add_flash_message(context.client.send_request(request).text)
    return f"/runs/{request.run}"


@routes.register_page("/begin")
def render_start_quest_page(context: RequestContext) -> Response:
    reader, project = context.client.reader, context.state.project  # one object for all requests: it is a cache key
    return context.render_page(
        "start_quest",
        PLANNED_OPTION=_PLANNED_OPTION,
        PLAIN_OPTION=_PLAIN_OPTION,
        selected_option=context.query_params.get("questline"),
        templates=_list_cached_templates(project, _compute_questlines_fingerprint(project)),
        parties=list_parties(project),
        plan=reader.read_plan(),
        unfinished_quest=next((summary for summary in reader.list_unfinished_runs() if summary.kind == "quest"), None),
    )


@lru_cache(1)
def _list_cached_templates(project: Project, fingerprint: object) -> list[TemplateEntry]:
    """Validating a long questline is slow, so this repeats only when `fingerprint` changes."""
    return list_templates(project)


def _compute_questlines_fingerprint(project: Project) -> object:
    """Subdirectories count too, because they may contain schemas."""
    paths = filter(Path.exists, (project.definitions_directory / "questlines").rglob("*"))
    return tuple((path, (stat := path.stat()).st_ctime_ns, stat.st_size) for path in paths)


@routes.register_form("/begin")
def handle_start_quest(context: RequestContext) -> str:
    questline, goal = context.get_field("questline"), context.get_field("goal")
    if questline == _PLAIN_OPTION and not goal:
        raise UsageError("A plain quest needs a goal.")
    heroes = parse_name_list(context.get_field("heroes") or None, "heroes")
    options = QuestOptions(
        template=None if questline in (_PLANNED_OPTION, _PLAIN_OPTION) else questline,
        goal=None if questline == _PLANNED_OPTION else goal,
        party=None if heroes else context.get_field("party") or None,
        heroes=heroes,
        sealed=bool(context.get_field("sealed")),
        fresh=bool(context.get_field("replace_unfinished")),
        budget=parse_budget_fields(context),
        approvals="auto" if context.get_field("auto_approve") else "ask",
    )
    submit_start_request(context, build_quest_request(context.client, options, context.add_flash_message))
    return "/"


@routes.register_page("/master")
def render_quest_master_page(context: RequestContext) -> Response:
    reader, parties, activity = context.client.reader, list_parties(context.project), None
    planning_run = next(iter(reader.list_runs(kind="plan", limit=1)), None)
    if planning_run and planning_run.state == "running":
        with context.lock_run_history(planning_run.run) as history:
            hero = history.run.list_heroes(context.state.activity.get(planning_run.run, {}))[0]
        activity = hero.error_message or hero.activity
    variables = {"plan": reader.read_plan(), "planning_run": planning_run, "activity": activity, "parties": parties}
    return context.render_page("quest_master", PLANNED_OPTION=_PLANNED_OPTION, **variables)


@routes.register_form("/master/plan")
def handle_create_plan(context: RequestContext) -> None:
    options = QuestOptions(goal=context.get_field("goal"), party=context.get_field("party") or None)
    submit_start_request(context, build_plan_request(context.client, options, None, context.add_flash_message))


@routes.register_form("/master/revise")
def handle_revise_plan(context: RequestContext) -> None:
    if not (revision := context.get_field("revision")):
        raise UsageError("The revision is empty. Describe what to change.")
    request = build_plan_request(context.client, QuestOptions(), revision, context.add_flash_message)
    submit_start_request(context, request)


@routes.register_form("/master/save")
def handle_save_template(context: RequestContext) -> None:
    path = save_current_questline(context.client, context.get_field("name"), force=bool(context.get_field("force")))
    context.add_flash_message(f"Saved {path.relative_to(context.project.root)}.")
