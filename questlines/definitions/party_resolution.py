"""Selects a questline's party and resolves its rosters, reporting every problem before a run starts."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from bus import limits
from bus.specs import Hero, Questline, Seat
from bus.system.project import Project
from questlines.definitions.heroes import HeroResolver
from questlines.definitions.parties import read_party
from questlines.definitions.seats import SeatRequest, assign_seats, parse_seat_requests
from questlines.definitions.templates import QuestlineTemplate, read_template
from questlines.documents.names import normalize_name, report_unknown_name, to_slug
from questlines.documents.nodes import DocumentNode, quote_text, sanitize_for_message
from questlines.documents.problems import Problem, raise_if_problems, sort_problems

DEFAULT_PARTY = "default"


def compile_quest(
    project: Project,
    *,
    template: str | None = None,
    questline: Questline | None = None,
    party: str | None = None,
    heroes: Sequence[str] = (),
    search_path: str,
    check_programs: bool = True,
) -> tuple[str, Questline, tuple[Seat, ...]]:
    """Return the slug, questline and seats for a `template` name or a `questline`. `search_path` is a PATH."""
    problems: list[Problem] = []
    if template is not None and questline is None:
        source = read_template(project, template, problems)
    elif questline is not None and template is None:
        source = QuestlineTemplate(to_slug(questline.name) or "quest", questline, DocumentNode("questline", problems))
    else:
        raise TypeError("Pass exactly one of `template` and `questline`.")
    heroes_node, party_node = DocumentNode("--heroes", problems), DocumentNode("--party", problems)
    override = _read_seat_requests(project, heroes, heroes_node, party, party_node)
    requests = _read_declared_party(project, source) if override is None else override
    if requests is None:
        # An invalid template may have been meant to name a party, so errors about another party would mislead.
        requests = [] if problems else _infer_party(project, source)
    seats = _resolve_seats(requests, HeroResolver(project, problems, search_path, check_programs))
    resolved = _match_rosters(source, seats, problems, drop_unknown=source.is_builtin and override is not None)
    raise_if_problems(problems)
    return source.slug, resolved, seats


def validate_template(project: Project, name: str) -> list[Problem]:
    """Validate a template and the party that it declares, without checking that programs are installed."""
    problems: list[Problem] = []
    template = read_template(project, name, problems)
    if requests := _read_declared_party(project, template):
        seats = _resolve_seats(requests, HeroResolver(project, problems))
        _match_rosters(template, seats, problems, drop_unknown=False)
    return sort_problems(problems)


def resolve_rosters(template: QuestlineTemplate, seats: Sequence[Seat]) -> Questline:
    """Return the template's questline with its rosters resolved against existing `seats`."""
    problems: list[Problem] = []
    questline = _match_rosters(template, seats, problems, drop_unknown=template.is_builtin)
    raise_if_problems(problems)
    return questline


def _read_seat_requests(
    project: Project, heroes: Sequence[str], heroes_node: DocumentNode, party: str | None, party_node: DocumentNode
) -> list[SeatRequest] | None:
    """`heroes` takes precedence over `party`. Return None if both are unset."""
    if heroes:
        return parse_seat_requests(heroes, heroes_node)
    return None if party is None else parse_seat_requests(*read_party(project, party, party_node))


def _read_declared_party(project: Project, template: QuestlineTemplate) -> list[SeatRequest] | None:
    questline, root = template.questline, template.root_node
    return _read_seat_requests(project, questline.heroes, root / "heroes", questline.party, root / "party")


def _infer_party(project: Project, template: QuestlineTemplate) -> list[SeatRequest]:
    """Return the heroes in the rosters if every level has one, otherwise the default party."""
    levels, root = template.questline.levels, template.root_node
    if not levels or not all(level.roster for level in levels):
        return parse_seat_requests(*read_party(project, DEFAULT_PARTY, root))
    requests: dict[str, SeatRequest] = {}
    for level_index, level in enumerate(levels):
        for name, node in _iter_roster(level.roster, root, level_index):
            requests.setdefault(normalize_name(name), SeatRequest(name, 1, node))
    if len(requests) > limits.MAX_SEATS:
        root.report_problem(f"The rosters name more heroes than the limit of {limits.MAX_SEATS}. Name fewer.")
        return []
    return list(requests.values())


def _resolve_seats(requests: list[SeatRequest], resolver: HeroResolver) -> tuple[Seat, ...]:
    heroes: list[Hero] = []
    for name, seat_count, node in requests:
        heroes += [resolver.resolve_hero(name, node)] * seat_count
    return assign_seats(heroes)


def _match_rosters(
    template: QuestlineTemplate, seats: Sequence[Seat], problems: list[Problem], *, drop_unknown: bool
) -> Questline:
    """Respell each roster with the names in `seats`. An unknown name is a problem unless `drop_unknown`."""
    if not seats:
        return template.questline
    names = dict.fromkeys([*(seat.hero.name for seat in seats), *(seat.name for seat in seats)])
    by_normalized_name = {normalize_name(name): name for name in reversed(names)}
    party = sanitize_for_message(", ".join(seat.name for seat in seats))
    root, levels = replace(template.root_node, problems=problems), []
    for level_index, level in enumerate(template.questline.levels):
        roster = []
        for name, node in _iter_roster(level.roster, root, level_index):
            if canonical_name := (name if name in names else by_normalized_name.get(normalize_name(name))):
                roster.append(canonical_name)
            elif not drop_unknown:
                message = f"{quote_text(name)} is not in the party ({party})."
                report_unknown_name(node, message, name, names, "Add it to the party, or remove it from the roster.")
        levels.append(replace(level, roster=tuple(dict.fromkeys(roster))))
    return replace(template.questline, levels=tuple(levels))


def _iter_roster(roster: Sequence[str], root: DocumentNode, level_index: int) -> Iterator[tuple[str, DocumentNode]]:
    return ((name, root / "levels" / level_index / "roster" / index) for index, name in enumerate(roster))
