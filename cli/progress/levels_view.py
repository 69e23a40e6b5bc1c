"""The Levels view. Untrusted text is always passed to rich as `Text`, never as markup."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from bus.durations import format_duration
from bus.status import HeroStatus, MemberStatus, Status, StatusWindow, get_run_label
from bus.text import to_single_line
from cli.progress.summary import format_token_usage
from heroes.toolkit.status_formatting import format_level_lines, format_member_status

_STATE_STYLES = {
    "cleared": "green", "complete": "green", "current": "bold cyan", "running": "cyan", "working": "cyan",
    "blocked": "yellow", "parked": "yellow", "incomplete": "yellow", "limited": "yellow", "asking": "bold magenta",
    "failed": "red", "aborted": "red", "dead": "red",
}  # fmt: skip
_STATE_SYMBOLS = {"complete": "✓", "blocked": "!", "nothing": "·", "working": "…", "asking": "?", "dead": "✗"}
# If not all heroes fit, those that need the user come first, then those that the level is waiting for.
_STATE_PRIORITY = ("asking", "dead", "limited", "working", "blocked")
_FIXED_LINE_COUNT = 8  # everything but the party and the list of levels
_MAX_NAME_WIDTH = 24


def render_levels_view(window: StatusWindow, height: int) -> RenderableType:
    """The view fits in `height` lines, if that is at least 10."""
    return Group(*_render_sections(window, max(2, height - _FIXED_LINE_COUNT)))


def _render_sections(window: StatusWindow, max_lines: int) -> Iterator[RenderableType]:
    status, level = window.status, window.current_level
    members = {member.hero: member for member in level.members}
    level_lines = _render_level_list(window, max(max_lines - len(status.heroes), min(5, max_lines // 2)))
    yield from (_render_heading(status), _render_progress_bar(window), Text())
    yield _render_line(to_single_line(level.title), "bold")
    yield from (_render_line(to_single_line(level.brief.partition("\n")[0])), Text())
    yield from _render_party(status.heroes, members, max_lines - len(level_lines))
    awaited = [_shorten_name(member.hero) for member in level.members if member.state != "in"]
    if status.state == "running" and awaited:
        yield _render_line(f"Waiting for {len(awaited)} of {len(members)}: {', '.join(awaited)}", "dim")
    if level_lines:
        yield from (Text(), *level_lines)


def _render_line(text: str, style: str = "") -> Text:
    return Text(text, style, no_wrap=True, overflow="ellipsis")


def _render_heading(status: Status) -> Table:
    """Only the name is truncated, so that the state and the token usage always show."""
    details = (format_duration(status.seconds), format_token_usage(status.tokens, status.cost, status.token_budget))
    label = get_run_label(status.state, status.result)
    state = Text.assemble(
        (status.phase or label, _STATE_STYLES.get(label, "")),
        (f" · {status.blocked_count:,} blocked" if status.blocked_count else "", "yellow"),
        ("".join(f" · {detail}" for detail in details if detail), "dim"),
    )
    return _render_row(_render_line(to_single_line(status.name), "bold"), state)


def _render_progress_bar(window: StatusWindow) -> Table:
    status = window.status
    finished_count = window.levels_before + sum(level.state not in ("ahead", "current") for level in status.levels)
    bar = ProgressBar(window.level_count, finished_count, complete_style="cyan", finished_style="green")
    return _render_row(Text(f"Level {status.level} of {window.level_count}"), bar, Text(f"run {status.run}", "dim"))


def _render_row(*cells: RenderableType) -> Table:
    """The second-to-last of the `cells` takes the spare width."""
    columns = (Column(no_wrap=True, ratio=1 if index == -2 else None) for index in range(-len(cells), 0))
    table = Table.grid(*columns, padding=(0, 2), expand=True)
    table.add_row(*cells)
    return table


def _render_level_list(window: StatusWindow, max_lines: int) -> list[Text]:
    """Render as many levels around the current one as fit in `max_lines`, which may be none."""
    for radius in range(max_lines // 2, -1, -1):
        if len(lines := list(format_level_lines(window, radius))) <= max_lines:
            return [_render_line(line, _STATE_STYLES.get(state, "dim")) for state, line in lines]
    return []


def _render_party(heroes: list[HeroStatus], members: dict[str, MemberStatus], max_lines: int) -> Iterator[Table | Text]:
    rows, hidden_rows = [(hero, *_describe_hero(hero, members.get(hero.name))) for hero in heroes], []
    if len(rows) > max_lines:
        rows.sort(key=lambda row: (not row[0].error_message, (*_STATE_PRIORITY, row[1]).index(row[1])))
        rows, hidden_rows = rows[: max_lines - 1], rows[max_lines - 1 :]
    columns = (Column(width=1), Column(no_wrap=True), Column(width=9), Column(ratio=1))
    table = Table.grid(*columns, Column(no_wrap=True, justify="right"), padding=(0, 1), expand=True)
    for hero, state, detail in rows:
        style = _STATE_STYLES.get(state, "dim")
        table.add_row(
            Text(_STATE_SYMBOLS.get(state, " "), style),
            _render_line(_shorten_name(hero.name)),
            Text(state, style),
            _render_line(detail, "red" if hero.error_message else "dim"),
            Text(format_token_usage(hero.tokens, 0), "dim"),
        )
    yield table
    if hidden_rows:
        counts = ", ".join(f"{count} {state}" for state, count in Counter(row[1] for row in hidden_rows).items())
        yield _render_line(f"  … {len(hidden_rows)} more: {counts}", "dim")


def _shorten_name(name: str) -> str:
    """Keep the suffix, which distinguishes the seats of one hero."""
    return name if len(name) <= _MAX_NAME_WIDTH else f"{name[: _MAX_NAME_WIDTH - 7]}…{name[-6:]}"


def _describe_hero(hero: HeroStatus, member: MemberStatus | None) -> tuple[str, str]:
    """Return the state and the detail for the hero's row."""
    mail = f"{hero.queued_mail} queued mail · " if hero.queued_mail else ""
    if member and member.outcome and hero.state != "asking":
        return member.outcome, mail + format_member_status(member).removeprefix(member.outcome).lstrip(":, ")
    if member is None and hero.state == "stopped":  # it is not on this level's roster, so nothing was stopped
        return "idle", mail.removesuffix(" · ")
    retry = f"attempt {member.attempts} · " if member and member.attempts > 1 else ""
    return hero.state, (mail + retry + to_single_line(hero.error_message or hero.activity or "")).removesuffix(" · ")
