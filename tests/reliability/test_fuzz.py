from tests.reliability.fuzz import fuzz_definitions

LONE_SURROGATE_SEED = 74336  # produces a key with a lone surrogate, next to an invalid value


def test_mutated_definition_is_accepted_or_rejected_with_printable_message(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    counts = fuzz_definitions(tmp_path, [*range(500), LONE_SURROGATE_SEED])
    assert counts["mishandled"] == 0
    assert counts["accepted"] > 50
    assert counts["rejected"] > 50
