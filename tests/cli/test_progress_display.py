"""The live view and its keys, in a real tmux terminal of 80×24."""

import re
import shlex
import shutil
import subprocess
import tempfile

import pytest

from tests.support.agents import skip_or_fail
from tests.support.harness import SCRIPTS_DIRECTORY, make_levels, wait_until
from tests.support.model_server import ShellStep

COMPLETE_COMMAND = "quest_level complete"


class TmuxTerminal:
    def __init__(self, quest, socket_path):
        self.quest, self.socket_path = quest, socket_path

    def run_tmux(self, *args):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.socket_path, *args]
        return subprocess.check_output(command, cwd=self.quest.root, env=self.quest.env, text=True)

    def run_command(self, *args):
        command = shlex.join([str(SCRIPTS_DIRECTORY / "quest"), *args])
        script = f'trap : INT; {command}; echo "exit $?"; stty -a | grep -o -- "-*icanon"; exec cat'
        self.run_tmux("new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", script)

    def start_quest(self, levels, heroes):
        self.quest.write_questline(levels, name="Ship it")
        self.run_command("start", "--template", "q", "--heroes", heroes)

    def send_keys(self, *keys):
        self.run_tmux("send-keys", *keys)

    def read_screen(self):
        return self.run_tmux("capture-pane", "-p")

    def read_scrollback(self):
        return self.run_tmux("capture-pane", "-p", "-J", "-S", "-")

    def wait_for_patterns(self, *patterns):
        """Wait until the screen has a match for every pattern."""

        def match_screen():
            text = self.read_screen()
            return all(re.search(pattern, text, re.M) for pattern in patterns)

        wait_until(match_screen)

    def wait_for_exit(self, exit_code):
        """Wait until the command has exited and restored canonical mode, and return all its output."""
        self.wait_for_patterns(f"^exit {exit_code}\nicanon$")
        return self.read_scrollback()


@pytest.fixture
def terminal(quest):
    if not shutil.which("tmux", path=quest.env["PATH"]):
        skip_or_fail("This test needs tmux.")
    with tempfile.TemporaryDirectory() as directory:  # tmp_path can exceed the length limit of a socket path
        terminal = TmuxTerminal(quest, f"{directory}/tmux")
        yield terminal
        print(terminal.read_scrollback())
        terminal.run_tmux("kill-server")


def test_live_view_shows_level_party_and_questline_then_summary(quest, terminal):
    scripts = {
        "ann": f"{COMPLETE_COMMAND} --note 'all green'",
        "bo": f"[ $QUEST_LEVEL = 2 ] && exec {COMPLETE_COMMAND} --blocked 'no [red]key[/]'; {COMPLETE_COMMAND}",
        "cy": f"[ $QUEST_LEVEL = 2 ] && printf 'compiling\\033[2J\\n' && await go; {COMPLETE_COMMAND}",
    }
    for name, script in scripts.items():
        quest.add_script_hero(name, script)
    levels = [{"title": title, "brief": f"{title} the thing.\nDetails."} for title in ("Plan", "Build", "Test")]
    terminal.start_quest(levels, "ann,bo,cy")

    terminal.wait_for_patterns(
        r"\AShip it +running · 1 blocked · .*\nLevel 2 of 3  ━+[╸╺]━+  run \w+\n\n"
        r"Build\nBuild the thing\.\n\n"
        r"✓ ann complete  all green\n"
        r"! bo  blocked   no \[red\]key\[/\]\n"
        r"… cy  working   compiling\n"
        r"Waiting for 1 of 3: cy\n\n"
        r"✓ 1\. Plan\n▸ 2\. Build\n○ 3\. Test\n\n"
        r"Ctrl-C pauses the run\."
    )
    quest.set_flag("go")
    output = terminal.wait_for_exit(3)
    assert "✓ 3. Test\n\nShip it: incomplete, with 1 blocked check-in. 3 of 3 levels cleared" in output
    assert "Blocked:\n  level 2, bo: no [red]key[/]\n" in output
    assert f"Every attempt's files: {quest.get_status()['dir']}" in output
    assert (output.count("Level "), output.count("Ctrl-C")) == (1, 0)


def test_large_party_and_long_questline_fit_screen_and_ctrl_c_pauses(quest, terminal):
    name = "a-hero-with-a-name-that-goes-on-and-on"
    quest.add_script_hero(
        name,
        f"""
        case $QUEST_HERO in *-16) await go ;; *-1?) exec {COMPLETE_COMMAND} --blocked "{"no luck " * 30}" ;; esac
        {COMPLETE_COMMAND}
        """,
    )
    terminal.start_quest(make_levels(200), f"{name}:16")
    terminal.wait_for_patterns(
        r"\AShip it +running · 6 blocked.*\nLevel 1 of 200 ",
        r"\n\n… a-hero-\S+-16 working\n(! a-hero-\S+-1\d blocked +no luck .*…\n){6}",
        r"^  … \d more: \d complete\nWaiting for 1 of 16: a-hero-\S+-16$",
        r"^▸ 1\. L1$",
        r"^  … 19\d more\n\nCtrl-C pauses",
    )

    terminal.send_keys("C-c")
    output = terminal.wait_for_exit(3)
    status = quest.get_status()
    assert (status["state"], quest.list_processes()) == ("parked", [])
    assert f"Go on with `quest resume {status['run']}`." in output
    assert f"level 1, {name}-10 and 5 others: no luck" in output
    assert "running" not in output


def test_ctrl_z_restores_cursor(quest, terminal):
    def get_cursor_flag():
        return terminal.run_tmux("display-message", "-p", "#{cursor_flag}").strip()

    quest.add_script_hero("a", f"await go; {COMPLETE_COMMAND}")
    quest.start_detached(make_levels(1), "a")
    terminal.run_tmux("new-session", "-d", "-x", "80", "-y", "24", "sh", "-i")
    terminal.send_keys(shlex.join([str(SCRIPTS_DIRECTORY / "quest"), "watch"]), "Enter")
    terminal.wait_for_patterns("Ctrl-C stops watching")
    assert get_cursor_flag() == "0"
    terminal.send_keys("C-z")
    terminal.wait_for_patterns("Stopped")
    assert get_cursor_flag() == "1"
    terminal.send_keys("fg", "Enter")
    quest.set_flag("go")
    terminal.wait_for_patterns("Q: cleared")


def test_ctrl_c_in_watch_leaves_run_running(quest, terminal):
    quest.add_script_hero("a", f"await go; {COMPLETE_COMMAND}")
    quest.start_detached(make_levels(1), "a")
    terminal.run_command("watch")
    terminal.wait_for_patterns("Ctrl-C stops watching")
    terminal.send_keys("C-c")
    terminal.wait_for_exit(130)
    quest.set_flag("go")
    assert quest.run_json("wait")["state"] == "cleared"


@pytest.mark.agents
def test_single_key_answers_approval_request(quest, agents, terminal):
    long_command = "".join(f"# line {number}\n" for number in range(30)) + 'echo done >> "$OUT/notes"'
    quest.use_agents(agents)
    agents.model.script = lambda prompt: [ShellStep(long_command, escalate=True), COMPLETE_COMMAND]
    quest.add_script_hero("waiter", f"await go-$QUEST_LEVEL; {COMPLETE_COMMAND}")
    terminal.start_quest(make_levels(4), "developer,waiter")

    for level, (key, expected_note_count) in enumerate([("n", 0), ("y", 1), ("a", 2)], 1):
        terminal.wait_for_patterns(
            rf"^Ship it.*\nLevel {level} of 4",
            r"^\? developer asking",
            r"developer asks to use Bash .*\n│ # line 0 +│\n│ # line 1 ",
            "29 more lines",
            "y allow · a allow this for the rest of the run · n deny",
        )
        assert terminal.read_scrollback().count(long_command) == level
        # The live view ignores a key that arrives too soon after the prompt, so send it repeatedly.
        wait_until(lambda key=key: terminal.send_keys(key) or not quest.run_json("approvals"))
        terminal.wait_for_patterns("^✓ developer complete")
        assert len(quest.read_notes()) == expected_note_count
        quest.set_flag(f"go-{level}")
    quest.set_flag("go-4")

    output = terminal.wait_for_exit(0)
    assert len(quest.read_notes()) == 3
    assert re.findall(r"^(\w+) by .* \(live view\)", output, re.M) == ["Denied", "Allowed", "Allowed", "Allowed"]


@pytest.mark.agents
def test_plan_can_be_revised_saved_and_started_interactively(quest, agents, terminal):
    def respond_to_prompt(prompt):
        if "Author the levels" in prompt:
            return ["quest_level add Build 'Build it.' --roster developer", "quest_level ready"]
        if "The user says: save time for a test" in prompt:
            return ["quest_level add Test 'Test it.' --roster tester --verify 'ls -a'", "quest_level ready"]
        return [COMPLETE_COMMAND]

    quest.use_agents(agents)
    agents.model.script = respond_to_prompt
    terminal.run_command("plan", "Add a greeting")
    terminal.wait_for_patterns(r"\A\s*Add a greeting: ready\n\n○ 1\. Build \(developer\)\n  Build it\.", r"^>\s*\Z")
    terminal.send_keys("save time for a test", "Enter")
    terminal.wait_for_patterns(r"^○ 2\. Test \(tester\)\n  Test it\.\n  Verify: ls -a$", r"^>\s*\Z")
    terminal.send_keys("save greeting", "Enter")
    terminal.wait_for_patterns("^Saved ")
    terminal.send_keys("start", "Enter")

    assert "Add a greeting: cleared. 2 of 2 levels" in terminal.wait_for_exit(0)
    assert "## Test" in (quest.root / ".crystl/questlines/greeting.md").read_text()
