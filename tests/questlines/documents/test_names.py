import pytest

from bus.errors import UsageError
from questlines.documents.names import NameIndex
from questlines.documents.nodes import DocumentNode


@pytest.fixture
def index():
    index = NameIndex("job", "Create one.")
    index.add_item(1, "nightly", "backup")
    index.add_item(2, "backup", "Café Run")
    return index


@pytest.mark.parametrize(("name", "expected"), [("nightly", 1), ("NIGHTLY", 1), ("cafe_run", 2), ("backup", 2)])
def test_name_resolves_by_precedence_then_by_normalized_form(index, name, expected):
    assert index.resolve_name(name) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Backup", "'Backup' could mean nightly or backup. Use the exact name or id, or rename one."),
        ("nigthly", "There is no job named 'nigthly'. Did you mean 'nightly'?"),
        ("zzz", "There is no job named 'zzz'. Create one."),
    ],
)
def test_ambiguous_or_unknown_name_is_raised_or_reported(index, name, expected):
    with pytest.raises(UsageError) as error_info:
        index.resolve_name(name)
    node = DocumentNode("file", [])
    assert index.find_item(name, node) is None
    assert [str(error_info.value), *(problem.message for problem in node.problems)] == [expected, expected]
