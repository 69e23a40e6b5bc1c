"""repo_reader and repo_writer, and the authorization that applies to every tool."""

import os
import subprocess
import sys

import pytest

from tests.support.model_server import ToolStep


def test_reader_lists_reads_and_searches_unignored_files(builtin):
    builtin.write_file("src/é a.txt", "\ufeffone\r\nTwo Walrus\r\n")
    builtin.write_file(".gitignore", "build\n")
    builtin.write_file("build/out.txt", "walrus\n")
    builtin.write_file(".crystl/config.json", "walrus\n")
    builtin.write_file("image", b"\xffwalrus")
    assert builtin.call_tool("repo_reader") == ".gitignore\nimage\nbuild/out.txt\nsrc/é a.txt"
    builtin.commit_all()
    assert builtin.call_tool("repo_reader") == ".gitignore\nimage\nsrc/é a.txt"
    assert builtin.call_tool("repo_reader", path="src/é a.txt") == "one\nTwo Walrus"
    assert builtin.call_tool("repo_reader", search="WALRUS") == "src/é a.txt:2: Two Walrus"
    assert "is not UTF-8 text" in builtin.call_tool("repo_reader", path="image")
    assert not builtin.approval_requests


def test_long_file_is_paginated_without_gaps(builtin):
    lines = [f"line {number}" for number in range(4000)]
    builtin.write_file("long", "\n".join(lines))
    *first_page, hint = builtin.call_tool("repo_reader", path="long").split("\n")
    assert hint == f"[There is more: ask again with line={len(first_page) + 1}.]"
    assert first_page + builtin.call_tool("repo_reader", path="long", line=len(first_page) + 1).split("\n") == lines


def test_fifo_is_not_opened(builtin):
    os.mkfifo(builtin.workspace / "pipe")
    assert "There is no file pipe" in builtin.call_tool("repo_reader", path="pipe")


def test_reader_queries_git(builtin):
    for text in ("old\n", "new\n"):
        builtin.write_file("a.txt", text)
        builtin.write_file(".crystl/config.json", f"private {text}")
        if text == "old\n":
            builtin.commit_all()
    assert builtin.call_tool("repo_reader", git="status") == "## main\n M a.txt"
    assert "Work" in builtin.call_tool("repo_reader", git="log", revisions="main")
    diff = builtin.call_tool("repo_reader", git="diff")
    assert diff.endswith("-old\n+new")
    assert "private" not in diff
    for revisions in ("--output=x", "HEAD:.crystl/config.json HEAD:a.txt", ".crystl/config.json"):
        assert "private" not in builtin.call_tool("repo_reader", git="diff", revisions=revisions)
    assert not (builtin.workspace / "x").exists()


@pytest.mark.parametrize(
    "path", ["../home/x", "out/x", "link", ".git/x", "sub/.GIT/x", ".crystl/x", "alias/x", "state/x", "~/x", "a\0"]
)
def test_protected_paths_are_neither_read_nor_written(builtin, path):
    files = [
        builtin.write_file(name, "private") for name in ("../home/x", ".git/x", "sub/.GIT/x", ".crystl/x", "state/x")
    ]
    for name, target in {"out": "../home", "link": "../home/x", "alias": ".git"}.items():
        (builtin.workspace / name).symlink_to(target)
    steps = [("repo_reader", {}), ("repo_reader", {"search": "priv"}), ("repo_writer", {"content": "mine"})]
    calls = [ToolStep(tool, {"path": path, **arguments}) for tool, arguments in steps]
    calls.append(ToolStep("repo_reader", {"search": "priv"}))
    assert "private" not in "".join(
        builtin.run_to_completion(*calls, hidden_directories=(builtin.workspace / "state",))
    )
    assert {file.read_text() for file in files} == {"private"}
    assert not builtin.approval_requests


def test_stage_directories_are_accessible_under_any_policy(builtin):
    (builtin.inputs_directory / "in.md").write_text("given")
    (builtin.attempt_directory / "way-out").symlink_to(builtin.workspace)
    builtin.write_file("a.txt", "text")
    no_tools = {"tools": (), "capabilities": ("read",)}
    assert builtin.call_tool("repo_reader", no_tools, path="${QUEST_INPUTS}/in.md") == "given"
    builtin.call_tool("repo_writer", no_tools, path="$CRYSTL_STAGE_DIR/deep/out.md", content="made")
    assert (builtin.attempt_directory / "deep/out.md").read_text() == "made"
    assert "outside" in builtin.call_tool("repo_writer", path="$QUEST_INPUTS/in.md", content="changed")
    assert "policy.json does not let you" in builtin.call_tool("repo_reader", {"tools": ()}, path="a.txt")
    for path in ("a.txt", "$CRYSTL_STAGE_DIR/way-out/a.txt"):
        result = builtin.call_tool("repo_writer", {"tools": ()}, path=path, content="x")
        assert "policy.json does not let you" in result
    assert (builtin.workspace / "a.txt").read_text() == "text"
    assert not builtin.approval_requests


@pytest.mark.parametrize("policy", [{"tools": ()}, {"approval_required": ("repo_writer",)}])
def test_unchanged_write_to_attempt_directory_needs_no_approval(builtin, policy):
    (builtin.attempt_directory / "out.md").write_text("made")
    result = builtin.call_tool("repo_writer", policy, path="$CRYSTL_STAGE_DIR/out.md", content="made")
    assert (result, builtin.approval_requests) == ("It already has that text.", [])


def test_only_granted_tools_are_offered(builtin, model):
    builtin.run_to_completion(tools=("web_search",))
    assert ['"name":"web_search"' in model.last_call.body, '"name":"git_ops"' in model.last_call.body] == [True, False]


def test_write_shows_diff_and_preserves_bom_line_endings_and_mode(builtin):
    file = builtin.write_file("run.sh", "\ufeffone\r\ntwo\r\n")
    file.chmod(0o750)
    os.link(file, builtin.home / "twin")
    builtin.call_tool("repo_writer", path="run.sh", replace="one\ntwo", content="one\n2")
    assert builtin.approval_requests == [
        "edit run.sh\n--- run.sh\n+++ run.sh\n@@ -1,2 +1,2 @@\n \ufeffone\r\n-two\r\n+2\r\n"
    ]
    assert (file.read_bytes().decode(), file.stat().st_mode & 0o777) == ("\ufeffone\r\n2\r\n", 0o750)
    assert b"two" in (builtin.home / "twin").read_bytes()
    builtin.call_tool("repo_writer", path="run.sh", content="all\nnew\n")
    assert file.read_bytes().decode() == "\ufeffall\r\nnew\r\n"
    builtin.call_tool("repo_writer", path="run.sh", delete=True)
    assert builtin.approval_requests[-1].startswith("delete run.sh\n")
    assert not any(builtin.workspace.iterdir())


@pytest.mark.parametrize(
    "arguments", [{}, {"replace": "a", "content": "b"}, {"replace": "z", "content": "b"}, {"replace": "a a"}]
)
def test_ambiguous_write_leaves_file_unchanged(builtin, arguments):
    file = builtin.write_file("a.txt", "a a")
    assert "error" in builtin.call_tool("repo_writer", {"approval_required": ()}, path="a.txt", **arguments)
    assert file.read_text() == "a a"


def test_denial_is_returned_to_model_and_not_requested_again(builtin):
    builtin.approval_callback = lambda action: False
    results = builtin.run_to_completion(*[ToolStep("repo_writer", {"path": "new/a.txt", "content": "a"})] * 2)
    assert all("Denied: not today." in result for result in results)
    assert (len(builtin.approval_requests), list(builtin.workspace.iterdir())) == (1, [])


def test_policy_can_waive_or_require_approval(builtin):
    builtin.call_tool("repo_writer", {"approval_required": ()}, path="a.txt", content="a")
    assert builtin.call_tool("repo_reader", {"approval_required": ("repo_reader",)}, path="a.txt") == "a"
    assert builtin.approval_requests == ["read a.txt"]


def test_file_changed_during_approval_needs_new_approval(builtin):
    padding = "\n" * 20
    file = builtin.write_file("a.txt", f"old{padding}mine")

    def edit_file_and_approve(action):
        file.write_text(f"old{padding}edited by the user")
        return True

    builtin.approval_callback = edit_file_and_approve
    builtin.call_tool("repo_writer", path="a.txt", replace="old", content="new")
    assert len(builtin.approval_requests) == 2
    assert file.read_text() == f"new{padding}edited by the user"


def test_symlink_created_during_approval_is_not_followed(builtin):
    builtin.approval_callback = lambda action: (builtin.workspace / "docs").symlink_to(builtin.home) or True
    assert "outside the workspace" in builtin.call_tool("repo_writer", path="docs/a.txt", content="a")
    assert not (builtin.home / "a.txt").exists()


@pytest.mark.parametrize(
    ("tool", "arguments", "capability"),
    [
        ("repo_writer", {"path": "a", "content": "a"}, "write-workspace"),
        ("test_runner", {}, "run-tests"),
        ("web_search", {"query": "q"}, "network"),
        ("git_ops", {"action": "branch", "branch": "b"}, "push"),
    ],
)
def test_missing_capability_is_rejected_before_approval(builtin, model, tool, arguments, capability):
    builtin.commit_all()
    other_capabilities = {"read", "write-workspace", "run-tests", "network", "push"} - {capability}
    options = {
        "capabilities": other_capabilities,
        "approval_required": (tool,),
        "test_command": "true",
        "searxng_url": model.url,
    }
    assert f"needs the `{capability}` capability" in builtin.call_tool(tool, options, **arguments)
    assert not builtin.approval_requests
    builtin.approval_callback = lambda action: False
    assert "Denied" in builtin.call_tool(tool, options | {"capabilities": {capability}}, **arguments)


@pytest.mark.parametrize("path", ["loop", "loop/a.txt", "loop/../a.txt"])
def test_path_through_symlink_loop_is_rejected(builtin, path):
    (builtin.workspace / "loop").symlink_to("loop")
    assert "Too many levels of symbolic links" in builtin.call_tool("repo_writer", path=path, content="a")
    assert (builtin.approval_requests, os.listdir(builtin.workspace)) == ([], ["loop"])


LOCATE_SCRIPT = """
import os, sys
from pathlib import Path
from bus.specs import Agent
from heroes.builtin.bench import Bench
from heroes.drivers.base import DriverConfig
Bench(DriverConfig(Agent("builtin", "builtin", ()), Path.cwd(), os.environ, Path(), ())).locate(sys.argv[1])
"""


def test_path_in_unsearchable_directory_is_rejected(builtin, usable_sandbox):
    directory = builtin.workspace / "locked"
    directory.mkdir()
    (directory / "link").symlink_to(builtin.home)
    directory.chmod(0)
    drop_privileges = ["bwrap", "--unshare-user", "--cap-drop", "ALL", "--dev-bind", "/", "/"]  # root ignores modes
    command = [*drop_privileges, sys.executable, "-c", LOCATE_SCRIPT, "locked/link/x"]
    result = subprocess.run(command, cwd=builtin.workspace, env=builtin.env, capture_output=True, text=True)
    directory.chmod(0o700)
    assert "QuestError: Cannot resolve locked/link/x: Permission denied." in result.stderr
