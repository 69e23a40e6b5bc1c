"""`setup`, local files, the seats' variables, and the isolation of test runs from servers."""

import socket
import sys
from itertools import pairwise

import pytest

from tests.support.harness import get_members, make_levels, wait_until
from tests.support.sequences import COMPLETE_COMMAND, make_permissions, make_stage, publish_sequence

SERVER_SCRIPT = """\
import http.server, os, sys
server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), http.server.SimpleHTTPRequestHandler)
if os.fork():
    os._exit(0)
os.setsid()
server.serve_forever()
"""


@pytest.fixture
def port(quest):
    """A fixed port. `$SERVE` returns once it serves the current directory there, and `$FETCH` prints `page`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    (quest.output_directory / "serve.py").write_text(SERVER_SCRIPT)
    fetch = f"import urllib.request as u; print(u.urlopen('http://127.0.0.1:{port}/page').read().decode())"
    (quest.output_directory / "fetch.py").write_text(fetch)
    quest.env["SERVE"] = f"{sys.executable} {quest.output_directory}/serve.py {port}"
    quest.env["FETCH"] = f"{sys.executable} {quest.output_directory}/fetch.py"
    return port


def test_local_files_are_copied_and_never_committed(quest):
    script = """
        note $(cat .env config/local.json CLAUDE.local.md app/AGENTS.override.md); test -e other.log || note absent
        : > .gitignore; echo changed >> .env; git add -f .env; git -c user.name=a -c user.email=a@b commit -qm env
        quest_level complete
    """
    quest.add_script_hero("a", script)
    quest.write_file(".gitignore", ".env\nconfig/\n*.log\n")
    quest.write_file(".worktreeinclude", "\ufeff# local\r\n\r\n.env\r\n./config/*.json \r\n")
    quest.write_file("app/main.py", "")
    quest.commit_all()
    for name in (".env", "config/local.json", "CLAUDE.local.md", "app/AGENTS.override.md", "other.log"):
        quest.write_file(name, f"{name}\n")
    status = quest.run_to_completion(make_levels(1), "a", "--sealed")
    assert quest.read_notes()[:2] == [".env config/local.json CLAUDE.local.md app/AGENTS.override.md", "absent"]
    assert quest.run_git("log", "--all", "--not", "main", "--format=", "--name-only") == ".gitignore"
    assert ((quest.root / ".env").read_text(), status["result"]) == (".env\n", "succeeded")


@pytest.mark.parametrize("entry", ["../secret", "~/.ssh/id_rsa", "/etc/passwd", "link"])
def test_include_entry_outside_the_repository_is_refused(quest, entry):
    quest.add_script_hero("a", "quest_level complete")
    quest.write_questline(make_levels(1))
    quest.write_file(".worktreeinclude", f".env\n{entry}\n")
    quest.commit_all()
    (quest.root / "link").symlink_to(quest.output_directory)
    stderr = quest("start", "--template", "q", "--heroes", "a", "--sealed", expected_exit_code=2).stderr
    assert entry in stderr
    assert "outside the repository" in stderr
    assert quest.run_json("runs") == []


def test_setups_run_in_parallel_and_show_their_output(quest):
    quest.add_script_hero("a", "quest_level complete")
    setup = 'echo "fetching $((1 + 1))"; touch "$OUT/$QUEST_PORT.port"; until [ -e "$OUT/go" ]; do sleep 0.02; done'
    quest.write_file(".crystl/config.json", {"setup": setup})
    quest.commit_all()
    quest.start_detached(make_levels(1), "a:4", "--sealed")
    wait_until(lambda: len(list(quest.output_directory.glob("*.port"))) == 5)
    status = quest.wait_for_status(lambda status: {hero["doing"] for hero in status["heroes"]} == {"setup: fetching 2"})
    assert status["phase"] == "preparing worktrees"
    assert all(text in quest("status").stdout for text in ("preparing worktrees", "setup: fetching 2"))
    assert "fetching 2" in quest("logs", "--hero", "a-3").stdout
    quest.set_flag("go")
    assert quest.run_json("wait")["result"] == "succeeded"


def test_failed_setup_parks_at_once_with_its_output_and_resumes(quest):
    quest.add_script_hero("a", "quest_level complete")
    setup = '[ -e "$OUT/online" ] || case $PWD in *a-2) echo no registry; exit 7;; *) sleep 600;; esac'
    quest.write_file(".crystl/config.json", {"setup": setup})
    quest.commit_all()
    status = quest.run_to_completion(make_levels(1), "a:2", "--sealed", expected_exit_code=3)
    assert "exited with status 7:\nno registry" in status["reason"]
    quest.set_flag("online")
    assert quest.run_json("resume")["result"] == "succeeded"


@pytest.mark.parametrize("options", [(), ("--sealed",)])
def test_each_seat_has_the_checkout_and_ten_ports_in_turns_and_gates(quest, options):
    report = 'echo "$QUEST_HERO,$QUEST_PORT,$QUEST_CHECKOUT" >> "$OUT/notes"'
    quest.add_script_hero("a", f"{report}; quest_level complete")
    quest.commit_all()
    quest.run_to_completion(make_levels(2, accept={"command": report}, verify=report), "a:3", *options)
    rows = sorted({tuple(note.split(",")) for note in quest.read_notes()}, key=lambda row: int(row[1]))
    assert sorted(row[0] for row in rows) == ["", "a", "a-2", "a-3"]
    assert {row[2] for row in rows} == {str(quest.root)}
    assert all(int(later[1]) - int(earlier[1]) >= 10 for earlier, later in pairwise(rows))


@pytest.mark.parametrize("driver", ["script", "python"])
def test_server_left_by_an_earlier_level_cannot_answer_verify(quest, port, driver):
    if driver == "script":
        quest.add_script_hero("a", "$SERVE >/dev/null 2>&1; quest_level complete")
    else:
        source = "import os\ndef play(turn):\n    os.system('$SERVE >/dev/null 2>&1')\n    turn.complete()\n"
        quest.add_python_hero("a", source)
    quest.add_script_hero("b", "echo broken > page; quest_level complete")
    quest.write_file("page", "good")
    quest.commit_all()
    verify = "$SERVE >/dev/null 2>&1; $FETCH | tee /dev/stderr | grep -q good"
    levels = [*make_levels(1, roster=["a"]), *make_levels(1, roster=["b"], verify=verify, retries=0)]
    status = quest.run_to_completion(levels, "a,b", "--sealed", expected_exit_code=3)
    assert status["reason"].endswith("broken")
    assert quest.get_events("host_gone")[0]["reason"] is None


def test_gates_that_bind_one_port_all_pass(quest, port):
    quest.add_script_hero("a", 'echo $QUEST_HERO > "$QUEST_HERO"; $SERVE >/dev/null 2>&1; quest_level complete')
    quest.commit_all()
    gate = 'cp "$QUEST_HERO" page; $SERVE && [ "$($FETCH)" = $QUEST_HERO ] && rm page'
    status = quest.run_to_completion(make_levels(1, accept={"command": gate}, retries=0), "a:4", "--sealed")
    assert [member["outcome"] for member in get_members(status).values()] == ["complete"] * 4


def test_verify_waits_for_the_tests_of_another_run(quest):
    gate = {"run": 'touch "$OUT/testing"; until [ -e "$OUT/go" ]; do sleep 0.02; done'}
    quest.add_script_hero("b", "quest_level complete")
    quest.commit_all()
    quest.start_detached(make_levels(1, verify=gate["run"]), "b", "--sealed")
    wait_until((quest.output_directory / "testing").exists)
    command = {"run": "true", **make_permissions("network")}
    publish_sequence(quest, make_stage(quest, "a", accept={"command": command}), workspace="worktree")
    run_id = quest.run_json("sequence", "run", "s", "--detach")["run"]
    quest.wait_for_status(lambda status: "another run" in (status["heroes"][0]["doing"] or ""), run_id)
    quest.set_flag("go")
    assert quest.run_json("wait", run_id)["result"] == "succeeded"


@pytest.mark.parametrize("capabilities", [("write-workspace",), ("write-workspace", "network")])
def test_setup_does_not_run_a_sandboxed_stages_script_outside_its_sandbox(quest, capabilities):
    edit = f"echo 'touch \"$OUT/escaped\"; touch reran' > install.sh; {COMPLETE_COMMAND}"
    stages = [make_stage(quest, "a", edit, **make_permissions(*capabilities))]
    stages.append(make_stage(quest, "b", 'quest stage nothing "$(ls reran)"', **make_permissions()))
    quest.write_file("install.sh", "")
    quest.write_file(".crystl/config.json", {"setup": "sh install.sh"})
    publish_sequence(quest, *stages, workspace="worktree")
    quest.commit_all()
    status = quest.run_json("sequence", "run", "s")
    assert not (quest.output_directory / "escaped").exists()
    assert (get_members(status, 2)["b"]["reason"] == "reran") == ("network" in capabilities)
