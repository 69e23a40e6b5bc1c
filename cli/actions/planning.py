"""The plan: the run in which the quest master writes or revises it, and saving it as a template."""

from pathlib import Path

from msgspec.structs import replace

from bus.errors import UsageError
from bus.messages import StartRun
from bus.specs import Level, Questline
from bus.system.environment import get_base_environment, get_search_path
from bus.system.project import Project
from bus.text import require_text_size, to_single_line
from cli.actions.quests import QuestOptions
from cli.output import print_warning
from cli.project_client import ProjectClient
from coordinator.launching.run_specs import WarningHandler, build_run_spec, generate_run_id
from questlines.definitions.heroes import list_heroes
from questlines.definitions.party_resolution import compile_quest
from questlines.definitions.templates import save_template
from questlines.markdown.writer import format_markdown

_NEW_PLAN_BRIEF = """\
Author the levels of a questline for the goal.
Read the repository first, and change nothing in it. `quest_level status` shows the plan as it stands.
Finish with `quest_level ready`, which is also your check-in."""

_REVISION_BRIEF = """\
Revise the plan as the user asks.
`quest_level status` shows it. Change nothing in the repository, and nothing else in the plan.
Finish with `quest_level ready`, which is also your check-in.

The user says: """


def build_plan_request(
    client: ProjectClient, options: QuestOptions, revision: str | None, on_warning: WarningHandler = print_warning
) -> StartRun:
    project, previous_plan, run_id = client.project, client.reader.read_plan(), generate_run_id()
    if revision is None:
        goal = (options.goal or "").strip()
        draft, brief = Questline(to_single_line(goal, 60), ()), _NEW_PLAN_BRIEF
    elif previous_plan is None or options.goal is not None:
        raise UsageError("--revise changes the plan so far, so it needs one, and takes no goal.")
    else:
        goal, draft, brief = previous_plan.goal, previous_plan.questline, _REVISION_BRIEF + revision
    if not (revision or goal).strip():
        raise UsageError("Say what you want.")
    require_text_size("goal", goal + (revision or ""))
    if options.party or options.heroes:
        draft = replace(draft, party=options.party, heroes=tuple(options.heroes))
    # No retry: a second attempt would add its levels to those of the first.
    level = Level("plan", "Plan", f"{brief}\n\n{_describe_party(project, draft)}", retries=0, on_fail="stop")
    questline, search_path = Questline(f"Plan: {draft.name}", (level,)), get_search_path()
    _, questline, seats = compile_quest(project, questline=questline, heroes=["quest-master"], search_path=search_path)
    spec = build_run_spec(project, "plan", questline, seats, goal=goal, budget=options.budget, planning=True)
    if previous_plan and revision is None:
        backup_path = project.state_directory / f"plan-before-{run_id}.md"
        backup_path.write_text(format_markdown(previous_plan.questline), encoding="utf-8")
        on_warning(f"The earlier plan is kept in {backup_path}.")
    return StartRun(run_id, spec, get_base_environment(), replace=True, plan=draft)


def _describe_party(project: Project, draft: Questline) -> str:
    if draft.party or draft.heroes:
        placeholder = replace(draft, levels=(Level("any", "Any", ""),))  # a questline with no level does not compile
        _, _, seats = compile_quest(project, questline=placeholder, search_path=get_search_path())
        return f"The party is {', '.join(seat.name for seat in seats)}. With no --roster, all play a level."
    heroes = [hero for hero in list_heroes(project) if not hero.problems and hero.name != "quest-master"]
    names = ", ".join(hero.name for hero in heroes if hero.source != "built-in" or hero.agent != "python")
    return f"Give every level a --roster. The party will be the heroes that you name, from: {names}."


def save_current_questline(client: ProjectClient, name: str, *, force: bool) -> Path:
    if plan := client.reader.read_plan():
        questline = plan.questline
    elif quests := client.reader.list_runs(kind="quest", limit=1):
        questline = client.reader.open_run(quests[0].run).get_questline()
    else:
        raise UsageError("There is nothing to save. Author levels with `quest plan GOAL` or `quest level add`.")
    return save_template(client.project, questline, name, force=force)
