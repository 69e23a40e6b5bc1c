import pytest

from bus.errors import UsageError
from questlines.definitions.parties import create_party, delete_party, list_parties


@pytest.fixture
def list_custom_parties(project, write_file):
    write_file("heroes/ada.json", {})
    return lambda: {entry.name: entry for entry in list_parties(project) if entry.source != "built-in"}


def test_party_is_created_replaced_and_deleted(project, list_custom_parties):
    path = create_party(project, "Night Shift", ["ADA:2"], force=False)
    assert list_custom_parties()["night-shift"].heroes == ["ada:2"]
    with pytest.raises(UsageError, match="--force"):
        create_party(project, "night-shift", ["ada"], force=False)
    create_party(project, "night-shift", ["ada"], force=True)
    assert list_custom_parties()["night-shift"].heroes == ["ada"]
    assert delete_party(project, "Night shift") == path
    assert list_custom_parties() == {}


def test_empty_party_or_unknown_hero_is_rejected(project, list_custom_parties, get_problems):
    with pytest.raises(UsageError, match="at least one hero"):
        create_party(project, "p", [], force=False)
    assert len(get_problems(create_party, project, "p", ["adda", "ada:0"], force=False)) == 2
    assert list_custom_parties() == {}


def test_only_project_parties_can_be_deleted(project, write_file, get_problems):
    path = write_file("parties/mine.json", {"heroes": ["a"]}, user=True)
    with pytest.raises(UsageError, match="all your projects"):
        delete_party(project, "mine")
    assert path.exists()
    assert "Did you mean 'mine'?" in get_problems(delete_party, project, "mien")[0]


def test_listing_reports_problems_per_party(list_custom_parties, write_file):
    write_file("parties/a.json", {"heroes": ["ada", "adda"]})
    write_file("parties/b.json", {"heroes": []})
    write_file("parties/c.json", {"heroes": "ada, ada"})
    assert {name: [problem.line for problem in entry.problems] for name, entry in list_custom_parties().items()} == {
        "a": [4],
        "b": [2],
        "c": [],
    }
