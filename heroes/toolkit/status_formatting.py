"""A run's status as plain text, as `quest_level status` prints it."""

from collections.abc import Iterator

from bus.output_excerpts import to_failure_line
from bus.status import MemberStatus, Status, StatusWindow, get_run_label
from bus.text import escape_controls, strip_controls, to_single_line

LEVEL_STATE_SYMBOLS = {"cleared": "✓", "current": "▸", "ahead": "○", "skipped": "–", "failed": "✗"}
STATUS_LEVEL_RADIUS = 20  # levels listed on each side of the current one


def format_status_window(window: StatusWindow) -> str:
    status, level = window.status, window.current_level
    member_lines = [f"  {member.hero}: {format_member_status(member)}" for member in level.members]
    label = status.phase or get_run_label(status.state, status.result)
    lines = (
        f"{status.name}: {label}{f'. {status.reason}' if status.reason else ''}",
        f"Level {status.level} of {window.level_count}: {level.title}\n{level.brief}\n",
        *(["  Skipped: its `when` does not hold."] if level.state == "skipped" else member_lines),
        "",
        *(line for _, line in format_level_lines(window, STATUS_LEVEL_RADIUS)),
    )
    return strip_controls("\n".join(lines))


def format_plan_status(plan: Status) -> str:
    lines = [f"{plan.name}: {plan.state}{'' if plan.levels else ', with no levels yet'}"]
    for number, level in enumerate(plan.levels, 1):
        roster = ", ".join(member.hero for member in level.members) or "everyone"
        body = level.brief + (f"\nVerify: {escape_controls(level.verify)}" if level.verify else "")
        body += (f"\nTests: must {level.tests}" if level.tests else "") + ("\nRead-only" if level.read_only else "")
        lines += ["", f"{LEVEL_STATE_SYMBOLS['ahead']} {number}. {level.title} ({roster})"]
        lines += (f"  {line}" for line in body.split("\n"))
    return strip_controls("\n".join(lines))


def format_member_status(member: MemberStatus) -> str:
    if member.outcome is None:
        return "awaited"
    note = f": {to_failure_line(member.reason, 2000)}" if member.reason else ""
    if member.by == "coordinator":
        return f"blocked by the coordinator{note}"
    return f"{member.outcome}{', at the gate' if member.state == 'judging' else ''}{note}"


def format_level_lines(window: StatusWindow, radius: int) -> Iterator[tuple[str, str]]:
    """Yield (state, line) for each level within `radius` of the current one, and counts of the omitted levels."""
    levels, max_count = window.status.levels, 2 * radius + 1
    start_index = max(0, min(window.status.level - 1 - window.levels_before - radius, len(levels) - max_count))
    visible_levels, earlier_count = levels[start_index : start_index + max_count], window.levels_before + start_index
    if earlier_count:
        yield "ahead", f"  … {earlier_count:,} earlier"
    for number, level in enumerate(visible_levels, earlier_count + 1):
        yield level.state, f"{LEVEL_STATE_SYMBOLS[level.state]} {number}. {to_single_line(level.title)}"
    if later_count := window.level_count - earlier_count - len(visible_levels):
        yield "ahead", f"  … {later_count:,} more"
