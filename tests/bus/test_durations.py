import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus.durations import format_duration, parse_duration
from tests.support.strategies import deterministic_settings

UNIT_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}


@deterministic_settings
@given(st.integers(1, 10**12))
def test_formatted_duration_round_trips(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@deterministic_settings
@given(
    st.dictionaries(st.sampled_from(list(UNIT_SECONDS)), st.integers(1, 10**9 - 1), min_size=1),
    st.sampled_from(["", " "]),
    st.sampled_from([str.lower, str.upper]),
)
def test_units_are_summed_with_any_spacing_or_case(counts, separator, change_case):
    text = separator.join(f"{counts[unit]}{separator}{unit}" for unit in UNIT_SECONDS if unit in counts)
    assert parse_duration(change_case(f"{separator}{text}\r\n")) == sum(
        UNIT_SECONDS[unit] * n for unit, n in counts.items()
    )


@deterministic_settings
@given(st.integers(1, 99), st.characters(codec="ascii", exclude_characters="dhmsDHMS"))
def test_unknown_unit_is_rejected(count, unit):
    with pytest.raises(ValueError, match="like 90s"):
        parse_duration(f"1d{count}{unit}")


@pytest.mark.parametrize("text", ["", "90", "0s", "-5m", "1.5h", "5ms", "30m1h", "1h1h", "٣s", "9" * 30 + "s"])
def test_ambiguous_or_non_positive_duration_is_rejected(text):
    with pytest.raises(ValueError, match="like 90s"):
        parse_duration(text)
