"""Expands a list of heroes, such as `a, c:3`, into uniquely named seats."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from bus import limits
from bus.specs import EVERYONE, USER, Hero, Seat
from questlines.documents.names import allocate_unique_name, to_safe_name
from questlines.documents.nodes import DocumentNode, quote_text

_NAME_AND_COUNT = re.compile(r"(.*):\s*([0-9]{1,99})", re.DOTALL)


class SeatRequest(NamedTuple):
    hero_name: str
    seat_count: int
    node: DocumentNode


def parse_seat_requests(entries: Sequence[str], node: DocumentNode) -> list[SeatRequest]:
    requests = []
    for index, entry in enumerate(entries):
        match = _NAME_AND_COUNT.fullmatch(entry.strip())
        name, seat_count = (match[1], int(match[2])) if match else (entry, 1)
        if seat_count == 0 or ":" in name:
            (node / index).report_problem(f"{quote_text(entry)} is not a hero and a count. Write it like tester:3.")
        else:
            requests.append(SeatRequest(name.strip(), seat_count, node / index))
    if (total := sum(request.seat_count for request in requests)) > limits.MAX_SEATS:
        node.report_problem(f"This makes {total:,} seats, over the limit of {limits.MAX_SEATS}. Use fewer heroes.")
        return []
    return requests


def assign_seats(heroes: Sequence[Hero]) -> tuple[Seat, ...]:
    """Return one seat per item of `heroes`, in order.

    Every hero's first seat is named before any second one, so a repeated `c` never displaces a hero named `c-2`.
    A hero whose name is not a safe directory name, or is a chat address, is named after the others.
    """
    used_names = {USER, EVERYONE}
    stems = {hero.name: to_safe_name(hero.name, "hero") for hero in heroes}
    naming_order = sorted(stems, key=lambda name: stems[name] != name or name.lower() in used_names)
    first_seats = {name: allocate_unique_name(stems[name], used_names) for name in naming_order}
    names = (first_seats.pop(hero.name, "") or allocate_unique_name(stems[hero.name], used_names) for hero in heroes)
    return tuple(map(Seat, names, heroes))
