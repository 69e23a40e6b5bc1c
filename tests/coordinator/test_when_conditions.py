"""Evaluating a level's `when`."""

import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus.errors import QuestError
from bus.messages import InputFile
from bus.specs import ArtifactRef, Condition
from coordinator.jobs.gates import evaluate_condition
from tests.support.strategies import deterministic_settings, json_values, scalars

key_paths = st.lists(st.text("~/01a é") | st.integers(0, 11), max_size=4)
similar_values = st.sampled_from([True, False, None, 0, 1, 0.0, 1.0, "", "1", "true", "null"])


@pytest.fixture
def evaluate_pointer(tmp_path):
    def evaluate_pointer(pointer, equals, *contents):
        paths = [tmp_path / str(index) for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        return evaluate_condition(
            Condition(ArtifactRef("f"), pointer, equals), [InputFile("f", str(path)) for path in paths]
        )

    return evaluate_pointer


def nest_value(value, key_path):
    """Return a document with `value` at `key_path`, and the pointer to it."""
    for key in reversed(key_path):
        value = {key: value} if isinstance(key, str) else [[]] * key + [value]
    pointer = "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in key_path)
    return json.dumps(value).encode(), pointer


@deterministic_settings
@given(scalars, key_paths, st.sampled_from([b"", b"\xef\xbb\xbf"]))
def test_pointer_resolves_at_any_depth_and_not_inside_a_scalar(evaluate_pointer, value, key_path, bom):
    document, pointer = nest_value(value, key_path)
    assert evaluate_pointer(pointer, value, bom + document + b"\r\n")
    assert not evaluate_pointer(f"{pointer}/0", value, document)


@deterministic_settings
@given(similar_values, similar_values | json_values, key_paths)
def test_values_compare_by_json_equality(evaluate_pointer, expected, actual, key_path):
    document, pointer = nest_value(actual, key_path)
    both_numbers = {type(expected), type(actual)} <= {int, float}
    is_equal = expected == actual if both_numbers else json.dumps(expected) == json.dumps(actual)
    assert evaluate_pointer(pointer, expected, document) == is_equal


@deterministic_settings
@given(st.lists(st.booleans(), max_size=4), st.binary())
def test_any_member_satisfies_the_condition_and_invalid_json_is_false(evaluate_pointer, flags, noise):
    assert evaluate_pointer("/a", True, b"}" + noise, *(nest_value(flag, ["a"])[0] for flag in flags)) == any(flags)


@pytest.mark.parametrize("index", ["-1", "-", "01", "+1", " 1", "\u0661", "2", "", "9" * 30])
def test_only_a_canonical_number_in_range_is_an_index(evaluate_pointer, index):
    assert not evaluate_pointer(f"/{index}", True, b"[true, true]")


def test_artifact_modified_after_its_gate_is_an_error(tmp_path):
    (path := tmp_path / "f").write_bytes(b"true")
    with pytest.raises(QuestError, match="has changed"):
        evaluate_condition(
            Condition(ArtifactRef("f"), "", True), [InputFile("f", str(path), hashlib.sha256(b"false").hexdigest())]
        )
