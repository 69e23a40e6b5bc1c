"""test_runner, web_search, and plugin tools."""

import json
import os
from urllib.parse import parse_qs, urlsplit

import pytest

from bus.errors import QuestError
from heroes.builtin.tools import subprocesses
from questlines.documents.nodes import DocumentNode
from questlines.settings.tool_policy import ToolPolicy
from tests.support.harness import SCRIPTS_DIRECTORY, is_process_alive, wait_until
from tests.support.loopback_server import LoopbackServer, QuietRequestHandler


def test_project_tests_run_without_user_secrets(builtin):
    builtin.env |= {"PATH": f"{SCRIPTS_DIRECTORY}{os.pathsep}{builtin.env['PATH']}", "OPENAI_API_KEY": "hush"}
    assert "`test_command`" in builtin.call_tool("test_runner")
    builtin.write_file("t/test_a b.py", "import os\ndef test_a(): assert 'OPENAI_API_KEY' not in os.environ\n")
    builtin.write_file("t/test_c.py", "def test_c(): assert 1 == 2\n")
    result = builtin.call_tool("test_runner")
    assert result.startswith("`python -m pytest -q` exited with status 1.")
    assert "1 failed, 1 passed" in result
    assert "status 0" in builtin.call_tool("test_runner", paths=["t/test_a b.py::test_a"])
    assert not builtin.approval_requests


@pytest.mark.parametrize("path", ["--version", "; touch x", "../home", "$CRYSTL_STAGE_DIR"])
def test_model_cannot_choose_test_command(builtin, path):
    assert "error" in builtin.call_tool("test_runner", {"test_command": 'touch x; echo "$@"'}, paths=[path])
    assert not (builtin.workspace / "x").exists()


def test_policy_can_require_approval_for_tests(builtin):
    builtin.approval_callback = lambda action: False
    builtin.call_tool("test_runner", {"test_command": "touch x", "approval_required": ("test_runner",)})
    assert (builtin.approval_requests, list(builtin.workspace.iterdir())) == (["touch x"], [])


def test_confined_stage_runs_tests_in_sandbox(builtin, usable_sandbox):
    options = {"test_command": "echo made > x && cat x", "capabilities": ("run-tests",)}
    assert builtin.call_tool("test_runner", options).endswith("status 0.\nmade")
    assert not (builtin.workspace / "x").exists()


def test_timeout_kills_tests_and_their_children(builtin, monkeypatch):
    monkeypatch.setattr(subprocesses, "COMMAND_TIMEOUT_SECONDS", 3)
    assert "timed out after 3 s" in builtin.call_tool(
        "test_runner", {"test_command": "sleep 600 & echo $! > pid; wait"}
    )
    wait_until(lambda: not is_process_alive(int((builtin.workspace / "pid").read_text())))


class SearxngRequestHandler(QuietRequestHandler):
    def do_GET(self):  # noqa: N802
        url = urlsplit(self.path)
        self.server.searches.append((url.path, parse_qs(url.query)))
        self.send_text(*self.server.response)


@pytest.fixture
def searxng():
    with LoopbackServer(SearxngRequestHandler) as server:
        server.searches, server.options = [], {"searxng_url": server.url}
        yield server


@pytest.mark.parametrize(
    ("status", "body", "expected_text"),
    [
        (200, json.dumps({"results": [{"title": "T", "url": "u", "content": "a\nb"}, {"url": "v"}]}), "T\nu\na b\n\nv"),
        (200, '{"results": []}', "Nothing was found."),
        (200, "<html>", "failed"),
        (403, "", "`search.formats`"),
        (500, "", "500"),
    ],
)
def test_search_returns_results_or_error(builtin, searxng, status, body, expected_text):
    searxng.response = status, body
    assert expected_text in builtin.call_tool("web_search", searxng.options, query="café &format=csv")
    assert searxng.searches == [("/search", {"q": ["café &format=csv"], "format": ["json"]})]


def test_denied_search_sends_no_request(builtin, searxng):
    builtin.approval_callback = lambda action: False
    assert "Denied" in builtin.call_tool(
        "web_search", searxng.options | {"approval_required": ("web_search",)}, query="q"
    )
    assert not searxng.searches


PLUGIN_SOURCE = '''
from heroes.builtin.bench import Bench, Proposal

def shout(bench: Bench, text: str) -> Proposal:
    """Say it louder."""
    return Proposal(f"shout {text}", lambda: text.upper() if text else 1 / 0)
'''


def test_plugin_package_adds_tool(builtin, model, monkeypatch):
    builtin.write_file("loud.py", PLUGIN_SOURCE)
    builtin.write_file("loud-1.dist-info/METADATA", "Name: loud\nVersion: 1\n")
    builtin.write_file("loud-1.dist-info/entry_points.txt", "[quest.tools]\nshout = loud:shout\nbad = loud:missing\n")
    monkeypatch.syspath_prepend(builtin.workspace)
    problems = []
    policy = ToolPolicy(DocumentNode("policy.json", problems, {"agents": {"a": {"allowed_tools": ["shout"]}}}))
    (grant,) = policy.get_grants("a")
    assert (grant.tool, grant.requires_approval, problems) == ("shout", True, [])

    options = {"tools": ("shout",), "approval_required": ("shout",)}
    assert (builtin.call_tool("shout", options, text="hi"), builtin.approval_requests) == ("HI", ["shout hi"])
    assert "Say it louder." in model.last_call.body
    assert "ZeroDivisionError" in builtin.call_tool("shout", options, text="")
    with pytest.raises(QuestError, match=r"The tool bad \(loud:missing\) could not be loaded"):
        builtin.run_to_completion(tools=("bad",))
