import pytest

from questlines.sequences.catalog import compile_sequence


@pytest.fixture
def build_sequence(project, write_file, make_search_path):
    """Compile a sequence of `stages`, with defaults for the keys that each omits."""

    def build_sequence(*stages, granted=None, **data):
        defaults = {"brief": "Work."} | ({"permissions": {"capabilities": []}} if "trigger" in data else {})
        full_stages = [{"id": f"s{number}"} | defaults | stage for number, stage in enumerate(stages or [{}], 1)]
        write_file("sequences/s/sequence.json", data | {"stages": full_stages})
        return compile_sequence(project, "s", granted_capabilities=granted, search_path=make_search_path("claude"))

    return build_sequence
