"""The dashboard's pages, in a small project and a large one."""

from contextlib import ExitStack
from functools import partial

import httpx2

from benchmarks.context import BenchmarkContext
from benchmarks.measurement import ResultTable, Trial, build_scaling_table, make_timed_trial
from benchmarks.project import BenchmarkProject

_PAGE_PATHS = {
    "Chamber: levels": "/",
    "Chamber: chat": "/?tab=chat",
    "Chamber: activity": "/?tab=activity",
    "Past runs": "/runs",
    "A sequence's run": "/runs/{sequence_run}",
    "Begin a quest": "/begin",
    "Quest master": "/master",
    "Sequences": "/sequences",
    "Team": "/team",
    "Approvals": "/approvals",
    "Schedule": "/schedule",
    "Reports": "/reports",
    "Storage": "/storage",
}


def _build_trials(resources: ExitStack, project: BenchmarkProject) -> dict[str, Trial]:
    server = project.spawn_cli("dashboard", "--no-open")
    resources.callback(server.terminate)
    assert server.stdout
    login_url = httpx2.URL(server.stdout.readline().decode().strip())
    client = resources.enter_context(httpx2.Client(timeout=120, trust_env=False))
    sequence_run = project.run_json("sequence", "runs")[0]["run"]

    def fetch_page(path: str) -> None:
        client.get(login_url.join(path.format(sequence_run=sequence_run))).raise_for_status()

    client.get(login_url).raise_for_status()  # exchanges the token for a cookie
    return {label: make_timed_trial(fetch_page, path) for label, path in _PAGE_PATHS.items()}


def run_benchmark(context: BenchmarkContext) -> ResultTable:
    with ExitStack() as resources:
        times = context.measure_both_projects(partial(_build_trials, resources), round_count=5, warmup_rounds=1)
    return build_scaling_table("Page", times, context.size_description, max_ratio=2)
