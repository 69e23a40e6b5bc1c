"""The remaining commands, each as a new process, in a small project and a large one."""

import os
import shlex
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.context import BenchmarkContext
from benchmarks.history_setup import PARTY_SIZE
from benchmarks.measurement import ResultTable, Trial, build_scaling_table, make_timed_trial, time_call, wait_until
from benchmarks.project import BenchmarkProject
from bus.messages import HostId, RequestApproval
from bus.transport.client import BusClient

_ACTIVE_QUEST_COMMANDS = (
    *("--help", "status", "status --json", "runs", "events", "logs", "chat", "msg all Hello", "approvals"),
    *("level status", "level add More Go", "level edit {n} --title Most", "level remove {n}"),
    *("templates list", "templates show bench", "templates validate bench", "templates save copy --force"),
    *("hero list", "hero show developer", "party list", "party create pair --heroes shell:2"),
    *("party delete pair", "sequence list", "sequence schema", "sequence validate sample", "sequence runs"),
    *("sequence status", "sequence draft sample", "sequence publish sample", "workflows", "report daily"),
    *("report weekly", "schedule add yearly --cron '0 0 1 1 *' --sequence sample --requires-approval"),
    *("schedule list", "schedule history", "schedule remove yearly", "storage", "doctor", "daemon status"),
)
_ABORTED_QUEST_COMMANDS = (
    *("wait {run}", "watch {run}", "start --template short --heroes noop", "sequence run sample"),
    *("plan Improve", "task Improve --workflow content_review"),
)
_CLEANUP_COMMANDS = ("merge", "sequence new empty", "storage clear", "daemon stop")
# Replaces the agent, both as the quest master and in a workflow.
_AGENT_SCRIPT = """
[ "$QUEST_HERO" = quest-master ] && quest_level add Only Go --roster noop && exec quest_level ready
cd "$CRYSTL_STAGE_DIR" && echo Done | tee claims.md edits.md review.md && quest stage complete
"""


def _build_command_trials(project: BenchmarkProject, *templates: str, **values: object) -> dict[str, Trial]:
    """Fill each command template with `values`. The trial's label shows the placeholders in upper case."""
    placeholders = {name: name.upper() for name in values}
    trials = {}
    for template in templates:
        arguments = shlex.split(template.format_map(values))
        exit_code = 1 if arguments[0] in ("wait", "watch") else 0  # these two report the aborted quest
        label = f"`{template.format_map(placeholders)}`"
        trials[label] = make_timed_trial(project.run_cli, *arguments, expected_exit_code=exit_code)
    return trials


def _time_resume(project: BenchmarkProject) -> float:
    seconds = time_call(project.run_cli, "resume", "--detach")
    project.hero_controller.wait_for_heroes(PARTY_SIZE)
    return seconds


def _time_decision(project: BenchmarkProject, command: str) -> float:
    """Request an approval as a waiting hero's agent would, and time the `command` that decides it."""
    run_id, _, seat, generation, _ = project.hero_controller.waiting_heroes[0].toolkit_directory.parts[-5:]
    request = RequestApproval(HostId(run_id, seat, int(generation)), os.urandom(8).hex(), "Bash", "make")
    with BusClient(project.get_paths()) as client, ThreadPoolExecutor() as executor:
        decision = executor.submit(client.send_request, request)
        (approval,) = wait_until(lambda: project.run_json("approvals"))
        seconds = time_call(project.run_cli, command, approval["id"])
        assert decision.result().allowed == (command == "approve")
    return seconds


def _build_active_quest_trials(project: BenchmarkProject) -> dict[str, Trial]:
    return {
        **_build_command_trials(project, *_ACTIVE_QUEST_COMMANDS, n=len(project.run_json("status")["levels"]) + 1),
        **{f"`{command} ID`": partial(_time_decision, project, command) for command in ("approve", "deny")},
        **_build_command_trials(project, "pause"),
        "`resume --detach`": partial(_time_resume, project),
        **_build_command_trials(project, "abort"),
    }


def _build_aborted_quest_trials(project: BenchmarkProject) -> dict[str, Trial]:
    project.write_json(".crystl/questlines/short.json", {"levels": [{"title": "Only", "brief": "Check in."}]})
    agents = {"fake": {"driver": "script", "command": _AGENT_SCRIPT}}
    project.write_json(".crystl/config.json", {"default_agent": "fake", "agents": agents})
    return _build_command_trials(project, *_ABORTED_QUEST_COMMANDS, run=project.run_json("status")["run"])


def _build_repository_trials(context: BenchmarkContext, project: BenchmarkProject) -> dict[str, Trial]:
    project.write_json(".crystl/heroes/writer.json", {"command": "echo Done > done.txt; quest_level complete"})
    project.create_file_tree(context.past_run_count if project is context.large_project else 10)
    project.create_repository()
    return _build_command_trials(project, "start --template short --heroes writer --sealed", *_CLEANUP_COMMANDS)


def run_benchmark(context: BenchmarkContext) -> ResultTable:
    phases = (_build_active_quest_trials, _build_aborted_quest_trials, partial(_build_repository_trials, context))
    times: dict[str, tuple[float, float]] = {}
    for build_trials in phases:
        times |= context.measure_both_projects(build_trials, round_count=1)
    repository_note = f"The sealed quest's repository has 10 files, or {context.past_run_count:,}."
    return build_scaling_table("`quest …`", times, f"{context.size_description} {repository_note}")
