"""Adding, editing and removing levels: any level of the plan, and the unfinished levels of a run."""

from collections.abc import Collection, Sequence
from itertools import count

import msgspec

from bus import limits
from bus.errors import QuestError, UsageError, format_suggestion
from bus.events import LevelsRevised, QuestlineAdopted
from bus.messages import Acknowledgement, AdoptQuestline, CheckIn, EditLevels
from bus.specs import USER, Level, Plan, Questline
from bus.text import require_text_size
from coordinator.core import attempts
from coordinator.core.transaction import Transaction

_EDITABLE_FIELDS = {"title", "brief", "roster", "timeout", "retries", "verify", "tests", "read_only", "on_blocked"}
_PAST_TENSES = {"add": "Added", "edit": "Edited", "remove": "Removed"}
_MAX_PLAN_KEYS = 64


def revise_plan(plan: Plan, request: EditLevels) -> tuple[Plan, str]:
    """Return the new plan, and the text of the reply."""
    if request.key in plan.request_keys:
        return plan, "Done."
    levels = list(plan.questline.levels)
    if request.action == "ready":
        if not levels:
            raise QuestError("The plan has no levels yet. Add one with `quest_level add`.")
        reply = "The plan is ready."
    else:
        revision = _build_revision(levels, request, USER)
        levels[revision.level - 1 : revision.level] = [revision.definition] if revision.definition else []
        reply = _describe_revision(revision)
    questline = msgspec.structs.replace(plan.questline, levels=tuple(levels))
    request_keys = (*plan.request_keys, request.key)[-_MAX_PLAN_KEYS:]
    return Plan(questline, plan.goal, request.action == "ready", request_keys), reply


def check_in_planner(tx: Transaction, request: EditLevels) -> int:
    """In a planning run, `ready` is also the check-in. Returns the turn that has checked in, or 0."""
    turns = tx.run.seats[_require_author(tx, request)].turns
    if request.action == "ready" and request.host and turns and turns[0].awaits_check_in:
        attempts.check_in(tx, CheckIn(request.host, turns[0].number, "complete"))
    return turns[0].number if turns and turns[0].outcome else 0


def revise_run(tx: Transaction, request: EditLevels) -> str:
    run = tx.run
    if request.key in run.request_keys:
        return "Done."
    author = _require_author(tx, request)
    tx.require_unfinished()
    if request.action == "ready":
        return "This questline is already running."
    if request.action == "remove" and run.fixed:
        raise QuestError(f"'{run.name}' is a fixed questline: its levels cannot be removed.")
    revision = _build_revision([progress.level for progress in run.levels], request, author)
    if request.action == "remove" and revision.level <= run.level_number:
        raise QuestError(f"The party is at level {run.level_number}. Only the levels after it can be removed.")
    if revision.level <= run.finished_count:
        raise QuestError(f"Level {revision.level} has finished, and can no longer be edited.")
    has_started = request.action == "edit" and run.levels[revision.level - 1].state == "current"
    is_running = has_started and run.state != "parked"
    if has_started and "roster" in request.changes:
        raise QuestError(f"Level {revision.level} has started, so its roster can no longer change.")
    if is_running and not request.changes.keys() <= {"title", "brief"}:
        raise QuestError(f"Level {revision.level} is running. Pause the run to change more than its title and brief.")
    if request.host and "verify" in request.changes and run.spec.approvals != "auto":
        _require_known_command(request.changes["verify"], [progress.level.verify for progress in run.levels])
    if (
        request.host
        and request.action != "add"
        and run.levels[revision.level - 1].level.tests not in (None, _get_tests(revision))
    ):
        raise QuestError(f"Only the user may take the tests off level {revision.level}. Ask with `quest_msg you`.")
    if revision.definition:
        _require_valid_roster(revision.definition, {name for s in run.spec.seats for name in (s.name, s.hero.name)})
    tx.emit(revision)
    return _describe_revision(revision) + (" Heroes already at work on it have the old brief." if is_running else "")


def adopt_questline(tx: Transaction, request: AdoptQuestline, questline: Questline) -> Acknowledgement:
    """Append `questline` to a run that started without one. The request is also the caller's check-in."""
    run = tx.run
    if request.key not in run.request_keys:
        turn = attempts.require_current_turn(tx, tx.require_seat(request.host), request.turn)
        if not run.open_room:
            raise QuestError(f"'{run.name}' is already running. See `quest_level status`.")
        _require_level_count(len(run.levels) + len(questline.levels))
        existing_ids = {progress.level.id for progress in run.levels}
        if duplicate_id := next((level.id for level in questline.levels if level.id in existing_ids), None):
            raise QuestError(f"This quest already has a level with the id '{duplicate_id}'.")
        tx.emit(QuestlineAdopted(questline, request.key))
        if turn.awaits_check_in:
            attempts.check_in(tx, CheckIn(request.host, request.turn, "complete", f"began {run.name}"))
    reply = f"'{run.name}' begins once the party has checked in. You have: end your turn now."
    return Acknowledgement(reply, request.turn)


def _get_tests(revision: LevelsRevised) -> str | None:
    return revision.definition.tests if revision.definition else None


def _require_author(tx: Transaction, request: EditLevels) -> str:
    if request.host is None:
        return USER
    if not tx.require_seat(request.host).seat.hero.is_quest_master:
        raise QuestError("Only the quest master and the user may change the levels.")
    return request.host.seat


def _build_revision(levels: Sequence[Level], request: EditLevels, author: str) -> LevelsRevised:
    if request.action == "add":
        _require_level_count(len(levels) + 1)
        existing_ids = {level.id.casefold() for level in levels}
        level_id = next(name for number in count(len(levels) + 1) if (name := f"level-{number}") not in existing_ids)
        level = _apply_changes(Level(level_id, "", ""), request)
        return LevelsRevised("add", len(levels) + 1, level, author, request.key)
    if not 1 <= request.level <= len(levels):
        raise UsageError(f"There is no level {request.level}: they count from 1, and there are {len(levels)}.")
    level = levels[request.level - 1]
    if request.action == "edit":
        return LevelsRevised("edit", request.level, _apply_changes(level, request), author, request.key)
    for other in levels:
        if any(read.stage == level.id for read in (*other.reads, *([other.when.artifact] if other.when else []))):
            raise QuestError(f"'{other.title}' reads what level {request.level} writes. Remove that one first.")
    return LevelsRevised("remove", request.level, None, author, request.key)


def _apply_changes(level: Level, request: EditLevels) -> Level:
    if not request.changes or not request.changes.keys() <= _EDITABLE_FIELDS:
        raise UsageError(f"Give at least one field to change: {', '.join(sorted(_EDITABLE_FIELDS))}.")
    try:
        level = msgspec.convert(msgspec.to_builtins(level) | request.changes, Level)
    except msgspec.ValidationError as error:
        raise UsageError(f"Invalid level: {error}") from None
    title, brief = level.title.strip(), level.brief.replace("\r\n", "\n").strip()
    if len(title.splitlines()) != 1 or len(title) > 200:
        raise UsageError("A title is one line, of 1 to 200 characters.")
    if level.timeout <= 0 or level.retries < 0:
        raise UsageError(
            f"`timeout` must be above 0 and `retries` at least 0; got {level.timeout} and {level.retries}."
        )
    require_text_size("brief", brief)
    return msgspec.structs.replace(level, title=title, brief=brief, verify=level.verify or None)


def _require_level_count(level_count: int) -> None:
    if level_count > limits.MAX_LEVELS:
        raise UsageError(f"A questline may have at most {limits.MAX_LEVELS:,} levels.")


def _require_valid_roster(level: Level, party_names: Collection[str]) -> None:
    for name in level.roster:
        if name not in party_names:
            raise UsageError(f"There is no '{name}' in this party.{format_suggestion(name, party_names)}")


def _require_known_command(command: object, known_commands: Sequence[str | None]) -> None:
    """A verb needs no approval, and `verify` runs outside every sandbox."""
    if command not in known_commands:
        raise QuestError(
            "Only the user may add a new verify command to a running quest. "
            "Leave it out or reuse another level's, and ask with `quest_msg you`."
        )


def _describe_revision(revision: LevelsRevised) -> str:
    return f"{_PAST_TENSES[revision.action]} level {revision.level}."
