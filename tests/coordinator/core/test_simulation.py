import pytest

from bus import events as e
from bus.messages import Acknowledgement
from coordinator.core import attempts
from tests.coordinator.core.simulation import simulate_run

SEEDS = range(600)


def test_invariants_hold_for_every_final_state():
    assert {simulate_run(seed) for seed in SEEDS} == {"cleared", "parked", "failed", "aborted"}


def check_in_without_deduplication(tx, request):
    turn = attempts.require_current_turn(tx, tx.require_seat(request.host), request.turn)
    if turn.attempt and turn.level == tx.run.level_number:
        tx.emit(e.CheckedIn(request.host.seat, turn.level, request.outcome, "hero", request.reason))
    return Acknowledgement()


def require_turn_without_binding(tx, seat, number, original=attempts.require_current_turn):
    return original(tx, seat, seat.turns[0].number if seat.turns else number)


@pytest.mark.parametrize(
    ("function", "replacement", "expected_violation"),
    [
        ("check_in", check_in_without_deduplication, "a check-in counts twice"),
        ("require_current_turn", require_turn_without_binding, "a check-in goes to another attempt"),
        ("stop_overdue_turns", lambda *_: None, "a level hangs"),
    ],
)
def test_simulation_detects_a_faulty_core(monkeypatch, function, replacement, expected_violation):
    monkeypatch.setattr(attempts, function, replacement)
    assert any(expected_violation in get_outcome(seed) for seed in SEEDS)


def get_outcome(seed):
    try:
        return simulate_run(seed)
    except AssertionError as error:
        return str(error)
