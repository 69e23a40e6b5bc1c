import pytest

from bus.specs import ArtifactRef
from questlines.definitions.conditions import format_condition, parse_condition


@pytest.mark.parametrize(
    ("text", "pointer", "value"),
    [
        ("f.json#/found == true", "/found", True),
        ("f.json#/found==1", "/found", 1),
        ("f.json#/a/0/b c == -1.5", "/a/0/b c", -1.5),
        ("f.json# == null", "", None),
        ('f.json#/a~1b == "x == #y"', "/a~1b", "x == #y"),
        ("f.json#/a == 'true'", "/a", "true"),
    ],
)
def test_condition_preserves_scalar_type(text, pointer, value):
    condition = parse_condition(text)
    assert (condition.artifact, condition.pointer) == (ArtifactRef("f.json"), pointer)
    assert repr(condition.equals) == repr(value)
    assert repr(parse_condition(format_condition(condition))) == repr(condition)


@pytest.mark.parametrize(
    "text",
    [
        *("f.json == true", "f.json#/a", "f.json#a == 1", "f.json#/a~2 == 1", "f.json#/a != 1", "f.json#/a === 1"),
        *("f.json#/a == yes", "f.json#/a == [1]", "f.json#/a == NaN", "f.json#/a == 1e999", "f.json#/a ==", "#/a == 1"),
        *("f.json#/a > 1 && /b == 2", "f.json#/a == 1 || f.json#/b == 2"),
    ],
)
def test_invalid_condition_is_rejected(text):
    with pytest.raises(ValueError, match="is not"):
        parse_condition(text)
