"""A run's page with its three tabs, and its files and diffs.

Every list is limited to a window, so the cost of a page does not grow with the run.
"""

import time
from pathlib import Path
from typing import Any

from msgspec import Struct
from starlette.responses import FileResponse, Response

from bus.errors import UsageError
from cli.dashboard import files
from cli.dashboard.diffs import compute_diff
from cli.dashboard.request_context import RequestContext, RouteRegistry
from cli.dashboard.state import DashboardRunHistory
from cli.dashboard.timeline import MAX_DISPLAYED_ATTEMPTS, build_timeline
from coordinator.queries.run_history import AttemptRecord
from coordinator.queries.run_view import LevelView, RunView

routes = RouteRegistry()

_NAV_LEVEL_COUNT, _TIMELINE_LEVEL_COUNT = 9, 6
_CHAT_PAGE_SIZE = 30


class AttemptDetails(Struct):
    record: AttemptRecord
    subdirectory: str
    artifact_names: list[str]
    has_more_artifacts: bool
    gate_result: files.StoredGateResult | None
    evidence_names: list[str]


@routes.register_page("/")
def render_latest_quest_page(context: RequestContext) -> Response:
    for summary in context.client.reader.list_runs(kind="quest", limit=1):
        return _render_run_tab(context, summary.run, "/")
    return context.render_page("no_quest")


@routes.register_page("/runs/{run}")
def render_run_page(context: RequestContext) -> Response:
    run_id = context.run_id
    return _render_run_tab(context, run_id, f"/runs/{run_id}")


@routes.register_page("/runs/{run}/files/{name:path}")
def serve_artifact_file(context: RequestContext) -> Response:
    return _serve_file(context, context.project.get_run_paths(context.run_id).artifacts)


@routes.register_page("/runs/{run}/evidence/{name:path}")
def serve_evidence_file(context: RequestContext) -> Response:
    return _serve_file(context, context.project.get_run_paths(context.run_id).evidence)


@routes.register_page("/runs/{run}/diff")
def render_diff_page(context: RequestContext) -> Response:
    summary = context.find_run()
    with context.lock_run_history(summary.run) as history:
        level = _get_selected_level(context, history)
        commits = record.commits if (record := history.levels.get(level.number)) else None
    if commits is None:
        raise UsageError(f"No work has been merged on level {level.number}.")
    diff = compute_diff(context.project, *commits)
    return context.render_page("diff", summary=summary, level=level, commits=commits, diff=diff)


def _serve_file(context: RequestContext, root: Path) -> Response:
    path = files.resolve_contained_file(root, context.path_params["name"])
    if "download" in context.query_params:  # with its real media type, a hero's HTML would run in this origin
        return FileResponse(path, media_type="application/octet-stream", filename=path.name)
    summary, excerpt = context.find_run(), files.read_excerpt(path)
    return context.render_page("file", summary=summary, file_name=path.name, excerpt=excerpt)


def _render_run_tab(context: RequestContext, run_id: str, page_url: str) -> Response:
    if (tab := context.query_params.get("tab", "")) not in _TAB_LOADERS:
        tab = "levels"
    with context.lock_run_history(run_id) as history:
        return context.render_page(
            f"run/{tab}",
            page_url=page_url,
            active_tab=tab,
            run=history.run,
            elapsed_seconds=history.run.get_elapsed_seconds(time.time()),
            heroes=history.run.list_heroes(context.state.activity.get(run_id, {})),
            **_TAB_LOADERS[tab](context, history),
        )


def _get_selected_level(context: RequestContext, history: DashboardRunHistory) -> LevelView:
    return history.run.get_level(context.get_query_number("level", history.default_level, history.run.level_count))


def _load_levels_tab(context: RequestContext, history: DashboardRunHistory) -> dict[str, Any]:
    run, level = history.run, _get_selected_level(context, history)
    record = history.levels.get(level.number)
    timeline_window = _get_window(level.number, _TIMELINE_LEVEL_COUNT, history.last_opened_level)
    return {
        "level": level,
        "default_level": history.default_level,
        "has_diff": bool(record and record.commits),
        "members": {member.hero: member for member in level.list_members()},
        "attempts_by_seat": {
            name: [_load_attempt(run, level, name, attempt) for attempt in attempts[-MAX_DISPLAYED_ATTEMPTS:]]
            for name, attempts in (record.attempts if record else {}).items()
        },
        "nav_window": _get_window(level.number, _NAV_LEVEL_COUNT, run.level_count),
        "timeline": build_timeline(history, timeline_window, run.get_elapsed_seconds(time.time())),
        "deliverable": _read_deliverable(run),
    }


def _load_attempt(run: RunView, level: LevelView, seat_name: str, record: AttemptRecord) -> AttemptDetails:
    subdirectory = level.get_attempt_subdirectory(seat_name, record.number)
    artifact_names, has_more = files.list_files(run.paths.artifacts, subdirectory)
    gate_result = files.read_gate_result(run.paths.evidence / subdirectory) if level.has_gate else None
    evidence_names = files.list_files(run.paths.evidence, subdirectory)[0] if gate_result else []
    return AttemptDetails(record, subdirectory, artifact_names, has_more, gate_result, evidence_names)


def _read_deliverable(run: RunView) -> tuple[str, files.FileExcerpt] | None:
    if (path := run.find_deliverable()) is None:
        return None
    name = str(path.relative_to(run.paths.artifacts))
    try:
        return name, files.read_excerpt(files.resolve_contained_file(run.paths.artifacts, name))
    except UsageError:  # the file has been deleted
        return None


def _load_chat_tab(context: RequestContext, history: DashboardRunHistory) -> dict[str, Any]:
    total = history.run.message_count
    stop = context.get_query_number("until", total, total)
    start = max(0, stop - _CHAT_PAGE_SIZE)
    messages = history.run.list_messages(start, stop)
    return {"messages": messages, "earlier_count": start, "later_count": max(0, total - stop)}


def _load_activity_tab(context: RequestContext, history: DashboardRunHistory) -> dict[str, Any]:
    seat_names = [seat.name for seat in history.run.spec.seats]
    if (seat_name := context.query_params.get("hero", "")) not in seat_names:
        seat_name = seat_names[0]
    transcript = files.read_transcript_tail(history.run.paths.get_transcript_path(seat_name))
    return {"selected_seat": seat_name, "transcript": transcript, "event_lines": history.event_lines}


_TAB_LOADERS = {"levels": _load_levels_tab, "chat": _load_chat_tab, "activity": _load_activity_tab}


def _get_window(center: int, size: int, last: int) -> range:
    first = max(1, min(center - size // 2, last - size + 1))
    return range(first, min(first + size, last + 1))
