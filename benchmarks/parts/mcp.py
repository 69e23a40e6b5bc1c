"""The MCP tools, timed from a client on the official SDK."""

from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path

from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, StdioServerParameters

from benchmarks.context import BenchmarkContext
from benchmarks.history_setup import PARTY_SIZE
from benchmarks.measurement import ResultTable, Trial, build_scaling_table, make_timed_trial, time_call
from benchmarks.project import SCRIPTS_DIRECTORY, BenchmarkProject


def _open_client(portal: BlockingPortal, project: BenchmarkProject, directory: Path) -> AbstractContextManager[Client]:
    """Connect to the `quest` in `directory`: the user's scripts directory, or a hero's toolkit."""
    server = StdioServerParameters(command=f"{directory}/quest", args=["mcp"], env=project.env, cwd=project.root)
    return portal.wrap_async_context_manager(Client(server))


def _build_tool_trials(portal: BlockingPortal, resources: ExitStack, project: BenchmarkProject) -> dict[str, Trial]:
    controller = project.hero_controller
    user = resources.enter_context(_open_client(portal, project, SCRIPTS_DIRECTORY))
    hero = resources.enter_context(_open_client(portal, project, controller.waiting_heroes[0].toolkit_directory))

    def call_tool(client: Client, tool: str, **arguments: object) -> None:
        result = portal.call(client.call_tool, tool, arguments)
        assert not result.is_error, result.content

    def time_check_in(tool: str) -> float:
        seconds = time_call(call_tool, hero, tool)
        controller.release_all()
        controller.wait_for_heroes(PARTY_SIZE)
        return seconds

    make_trial = partial(make_timed_trial, call_tool)
    added_level = len(project.run_json("status")["levels"]) + 1
    return {
        "`quest_level_status`": make_trial(user, "quest_level_status"),
        "`quest_level_status`, as JSON": make_trial(user, "quest_level_status", json=True),
        "`quest_level_add`": make_trial(user, "quest_level_add", title="More", brief="Check in."),
        "`quest_level_edit`": make_trial(user, "quest_level_edit", index=added_level, title="Yet more"),
        "`quest_level_remove`": make_trial(user, "quest_level_remove", index=added_level),
        "`quest_level_ready`": make_trial(user, "quest_level_ready"),
        "`quest_msg`": make_trial(user, "quest_msg", to="all", text="Hello."),
        "A hero's `quest_level_status`": make_trial(hero, "quest_level_status"),
        "A hero's `quest_msg`": make_trial(hero, "quest_msg", to="you", text="Hello."),
        "A hero's `quest_inbox`": make_trial(hero, "quest_inbox"),
        "A hero's `quest_claim`": make_trial(hero, "quest_claim", paths=["README.md"]),
        "A hero's `quest_level_complete`": partial(time_check_in, "quest_level_complete"),
        "A hero's `stage_complete`": partial(time_check_in, "stage_complete"),
    }


def _build_startup_trials(portal: BlockingPortal, project: BenchmarkProject) -> dict[str, Trial]:
    def list_tools(resources: ExitStack) -> None:
        client = resources.enter_context(_open_client(portal, project, SCRIPTS_DIRECTORY))
        portal.call(client.list_tools)

    def time_startup() -> float:
        with ExitStack() as resources:  # keeps the server's shutdown out of the sample
            return time_call(list_tools, resources)

    return {"Starting, and listing the tools": time_startup}


def run_benchmark(context: BenchmarkContext) -> ResultTable:
    with start_blocking_portal() as portal, ExitStack() as resources:
        times = context.measure_both_projects(partial(_build_startup_trials, portal), round_count=3)
        build_trials = partial(_build_tool_trials, portal, resources)
        times |= context.measure_both_projects(build_trials, round_count=5, warmup_rounds=1)
    return build_scaling_table("Tool", times, context.size_description)
