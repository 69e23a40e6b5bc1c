"""A triggered run that is queued for the checkout."""

from tests.support.harness import make_levels, wait_until


def test_queued_run_names_lock_holder_and_stays_queued_when_coordinator_stops(quest):
    quest.add_script_hero("holder", "await never")
    quest.add_script_hero("a", "quest stage complete")
    stage = {"id": "s", "hero": "a", "brief": "Look.", "permissions": {"capabilities": ["read"]}}
    trigger = {"type": "file", "paths": ["inbox"], "debounce": "2s"}
    quest.write_file(".crystl/sequences/s/sequence.json", {"trigger": trigger, "stages": [stage]})
    quest("sequence", "publish", "s")
    holder_run_id = quest.start_detached(make_levels(1), "holder")
    quest.write_file("inbox/one", "new")
    run_id = wait_until(lambda: quest.run_json("sequence", "runs"))[0]["run"]
    quest("daemon", "stop")
    assert f"held by 'Q' (run {holder_run_id}, parked)" in quest.get_status(run_id)["reason"]
    quest("abort", holder_run_id)
    assert quest.run_json("wait", run_id)["state"] == "cleared"
