"""Building a quest's run from the user's options. Everything is validated before anything starts or is archived."""

import os
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from bus.errors import UsageError
from bus.messages import StartRun
from bus.specs import ApprovalMode, Budget, Level, Plan, Questline, RunSpec
from bus.system.environment import get_base_environment, get_search_path
from bus.system.project import Project
from bus.text import format_path_list, require_text_size, to_single_line
from cli.output import print_warning
from cli.project_client import ProjectClient
from coordinator.launching.run_specs import WarningHandler, build_run_spec, generate_run_id
from questlines.definitions.party_resolution import compile_quest
from questlines.settings.config import read_settings
lazy from coordinator.cluster.dask_client import DaskClusterClient
lazy from coordinator.workspaces.checkout import find_files_missing_from_head

_OPEN_ROOM_TIMEOUT_SECONDS = 4 * 3600


class QuestOptions(Struct, frozen=True):
    template: str | None = None
    goal: str | None = None
    party: str | None = None
    heroes: Sequence[str] = ()
    sealed: bool = False
    fresh: bool = False
    budget: Budget = Budget()
    approvals: ApprovalMode = "ask"
    cluster: str | None = None  # "local" overrides the address in config.json
    test_command: str | None = None
    no_tests: bool = False
    on_limit: Literal["wait", "park"] = "wait"


def build_quest_request(
    client: ProjectClient, options: QuestOptions, on_warning: WarningHandler = print_warning
) -> StartRun:
    """Run `options.template` if it is set, else a plain quest on `options.goal`, else the plan."""
    project, goal = client.project, (options.goal or "").strip()
    require_text_size("goal", goal)
    if options.party and options.heroes:
        raise UsageError("Choose one of --party and --heroes.")
    if options.test_command is not None and (options.no_tests or not options.test_command.strip()):
        raise UsageError("Give either --test-command with a command, or --no-tests.")
    is_plain, is_planned = options.template is None and bool(goal), options.template is None and not goal
    questline = None
    if is_plain:
        level = Level("open-room", "Open room", goal, timeout=_OPEN_ROOM_TIMEOUT_SECONDS)
        questline, goal = Questline(to_single_line(goal, 60), (level,)), ""  # the brief already holds the goal
    elif is_planned:
        plan = _read_ready_plan(client)
        questline, goal = plan.questline, plan.goal
    cluster = options.cluster or read_settings(project, []).cluster  # `compile_quest` reports the file's problems
    cluster = None if cluster == "local" else cluster
    slug, questline, seats = compile_quest(
        project,
        template=options.template,
        questline=questline,
        party=options.party,
        heroes=options.heroes,
        search_path=get_search_path(),
        check_programs=cluster is None,  # a cluster's workers have their own PATH
    )
    spec = build_run_spec(
        project,
        "quest",
        questline,
        seats,
        workspace="worktree_per_seat" if options.sealed or cluster else "checkout",
        on_warning=on_warning,
        test_command="" if options.no_tests else options.test_command,
        source=slug,
        goal=goal,
        open_room=is_plain,
        budget=options.budget,
        approvals=options.approvals,
        on_limit=options.on_limit,
        cluster=cluster,
    )
    replaces_quest = options.fresh or options.template is not None
    if cluster:
        _require_committed_scripts(project, spec)
        _require_capacity(client, cluster, spec, replaces_quest=replaces_quest)
    return StartRun(generate_run_id(), spec, get_base_environment(), replaces_quest, is_planned)


def _read_ready_plan(client: ProjectClient) -> Plan:
    if (plan := client.reader.read_plan()) is None:
        raise UsageError("Say what to start: --template SLUG, --goal TEXT, or first `quest plan GOAL`.")
    if not plan.ready:
        raise UsageError("The plan is not ready. Read it with `quest level status`, then `quest level ready`.")
    return plan


def _require_committed_scripts(project: Project, spec: RunSpec) -> None:
    """A remote hero's script reaches its machine only in a commit."""
    arguments = {argument for seat in spec.seats for argument in seat.hero.agent.command}
    paths = [path for path in arguments if path.startswith(f"{project.root}/") and os.path.isfile(path)]
    if paths and (missing := find_files_missing_from_head(project, paths)):
        raise UsageError(f"A cluster's heroes get only what is committed. Commit {format_path_list(missing)}.")


def _require_capacity(client: ProjectClient, address: str, spec: RunSpec, *, replaces_quest: bool) -> None:
    quests = [summary for summary in client.reader.list_unfinished_runs() if summary.kind == "quest"]
    replaced_runs = (client.reader.open_run(summary.run) for summary in quests if replaces_quest)
    freed_slot_count = sum(run.host_count for run in replaced_runs if run.spec.cluster == address)
    with DaskClusterClient(address) as cluster:
        cluster.require_capacity(spec.seats, freed_slot_count)
