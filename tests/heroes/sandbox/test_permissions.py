import pytest

from heroes.drivers.base import AgentAction
from heroes.sandbox import Confinement, authorize_confined_action

WRITE = ("write-workspace",)


@pytest.mark.parametrize(
    ("capabilities", "kind", "tool", "paths", "denial_reason"),
    [
        ((), "shell", "Bash", (), None),
        (("network", *WRITE), "shell", "shell", (), "cannot leave the sandbox"),
        ((), "web", "WebFetch", (), "needs the `network`"),
        (("network",), "web", "WebFetch", (), None),
        (("network",), "other", "mcp__x__y", (), "No capability covers"),
        ((), "read", "Read", ("code", "../inputs/plan", "/etc/hosts"), None),
        ((), "read", "Read", ("../other/notes",), "hidden from this stage"),
        ((), "read", "Read", ("/proc/self/environ",), "hidden from this stage"),
        ((), "edit", "Write", ("../attempt/out", "/run/scratch/x"), None),
        (("run-tests",), "edit", "Write", ("code",), "needs `write-workspace`"),
        (WRITE, "edit", "Write", ("code", ".gitignore"), None),
        (WRITE, "edit", "Write", ("code", ".git"), "Nothing under .git"),
        (WRITE, "edit", "Write", ("src/../.crystl/new/x",), "Nothing under .git or .crystl"),
        (WRITE, "edit", "Write", ("link/x",), "outside the workspace"),
        (WRITE, "edit", "Write", ("../inputs/plan",), "outside the workspace"),
        (WRITE, "edit", "Write", ("/etc/hosts",), "outside the workspace"),
        (WRITE, "edit", "Write", ("loop/x",), "Too many levels of symbolic links"),
        ((), "read", "Read", ("loop/../code",), "Too many levels of symbolic links"),
        (WRITE, "edit", "Write", (), "No capability covers"),
    ],
)
def test_action_is_allowed_or_denied_with_reason(tmp_path, capabilities, kind, tool, paths, denial_reason):
    workspace, attempt, inputs = (tmp_path / name for name in ("worktree", "attempt", "inputs"))
    workspace.mkdir()
    (workspace / "link").symlink_to(tmp_path / "other")
    (workspace / "loop").symlink_to("loop")
    confinement = Confinement(capabilities, workspace, (attempt,), (inputs,), (tmp_path,), tmp_path / "s")
    decision = authorize_confined_action(AgentAction(kind, tool, "", paths), confinement)
    assert decision.allowed == (denial_reason is None)
    assert (denial_reason or "") in decision.reason
