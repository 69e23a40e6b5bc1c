from base64 import b64encode

import pytest

from bus.limits import MAX_TEXT_BYTES
from tests.support.loopback_server import LoopbackServer, QuietRequestHandler


@pytest.fixture
def repo(builtin):
    builtin.write_file("a.txt", "old\n")
    builtin.commit_all()
    builtin.remote = str(builtin.base_directory / "remote.git")
    builtin.run_git("init", "-q", "--bare", builtin.remote)
    builtin.run_git("remote", "add", "origin", builtin.remote)
    return builtin


def redirect_remote(repo, url):
    """Set origin to `url`, which git rewrites to the local remote."""
    repo.run_git("remote", "set-url", "origin", url)
    repo.run_git("config", f"url.{repo.remote}.insteadOf", url)


def test_branch_commit_and_push(repo):
    repo.write_file("a.txt", "new\n")
    repo.write_file(".crystl/config.json", "{}")
    repo.write_file(".git/hooks/reference-transaction", "#!/bin/sh\nexit 1\n").chmod(0o755)
    repo.call_tool("git_ops", action="branch", branch="fix/é")
    repo.call_tool("git_ops", action="commit", message="-Fix it\n\nBecause $(true).")
    repo.call_tool("git_ops", action="push")

    tip = repo.run_git("rev-parse", "HEAD")
    assert repo.run_git("ls-remote", "origin") == f"{tip}\trefs/heads/fix/é"
    assert repo.run_git("show", "--format=%B", "--name-only") == "-Fix it\n\nBecause $(true).\n\n\na.txt"
    assert repo.run_git("status", "--short") == "?? .crystl/"
    assert repo.approval_requests[0] == "git switch --create 'fix/é'"
    assert repo.approval_requests[1].endswith("-old\n+new")
    assert all(text in repo.approval_requests[2] for text in (tip, repo.remote, "-Fix it"))


def test_denial_leaves_repository_unchanged(repo):
    repo.write_file("a.txt", "new\n")
    repo.approval_callback = lambda action: False
    state_before = repo.run_git("status", "--short", "--branch"), repo.run_git("for-each-ref")
    for arguments in ({"action": "branch", "branch": "b"}, {"action": "commit", "message": "M"}, {"action": "push"}):
        assert "Denied" in repo.call_tool("git_ops", **arguments)
    assert (repo.run_git("status", "--short", "--branch"), repo.run_git("for-each-ref")) == state_before
    assert not repo.run_git("ls-remote", "origin")


def test_commit_includes_only_named_paths(repo):
    repo.write_file("theirs.txt", "staged by the user\n")
    repo.run_git("add", "theirs.txt")
    repo.write_file("[a].txt", "mine\n")
    repo.write_file("a.txt", "changed\n")
    repo.call_tool("git_ops", action="commit", message="M", paths=["[a].txt"])
    assert repo.run_git("show", "--format=", "--name-only") == "[a].txt"
    assert repo.run_git("status", "--short") == "M a.txt\nA  theirs.txt"


def test_first_commit_in_empty_repository(builtin):
    builtin.run_git("init", "-q", "-b", "main")
    builtin.write_file("a.txt", "a\n")
    builtin.call_tool("git_ops", action="commit", message="First")
    assert (builtin.run_git("log", "--format=%s"), builtin.run_git("status", "--short")) == ("First", "")


def test_changes_during_commit_approval_need_new_approval(repo):
    repo.write_file("a.txt", "new\n")
    repo.approval_callback = lambda action: len(repo.approval_requests) == 1 and repo.write_file("b.txt", "late\n")
    assert "Denied" in repo.call_tool("git_ops", action="commit", message="M")
    assert ["+late" in detail for detail in repo.approval_requests] == [False, True]
    assert repo.run_git("log", "--format=%s") == "Work"


@pytest.mark.parametrize(
    "change", [("commit", "--allow-empty", "-qm", "Late"), ("config", "remote.origin.pushurl", "../other.git")]
)
def test_changes_during_push_approval_need_new_approval(repo, change):
    repo.approval_callback = lambda action: len(repo.approval_requests) == 1 and not repo.run_git(*change)
    assert "Denied" in repo.call_tool("git_ops", action="push")
    assert len(set(repo.approval_requests)) == 2
    assert not repo.run_git("ls-remote", repo.remote)


@pytest.mark.parametrize(
    ("url", "allowlist_entry", "allowed"),
    [
        ("https://git.invalid/Owner/Repo.git", "git.invalid/owner/repo", True),
        ("git@git.invalid:owner/repo.git", "https://git.invalid/owner/repo/", True),
        ("ssh://git@git.invalid:22/owner/repo", "git.invalid/owner/repo", True),
        ("https://git.invalid/owner/repo", "owner/repo", False),
        ("https://git.invalid/owner/repo-2", "git.invalid/owner/repo", False),
        (None, "../remote.git", True),
        (None, "owner/repo", False),
    ],
)
def test_push_destination_is_checked_against_allowed_repos(repo, url, allowlist_entry, allowed):
    if url:
        redirect_remote(repo, url)
    result = repo.call_tool("git_ops", {"allowed_repos": (allowlist_entry,)}, action="push")
    assert ("git.allowed_repos" not in result) == bool(repo.approval_requests) == allowed
    assert bool(repo.run_git("ls-remote", repo.remote)) == allowed


def test_empty_allowed_repos_rejects_network_remote(repo):
    repo.approval_callback = lambda action: False
    repo.run_git("remote", "set-url", "origin", "https://me:hush@git.invalid/owner/repo")
    result = repo.call_tool("git_ops", action="push")
    assert "https://git.invalid/owner/repo is not among `git.allowed_repos`" in result
    assert not repo.approval_requests


def test_pull_request_is_created_with_gh(repo):
    redirect_remote(repo, "https://github.com/owner/repo.git")
    repo.install_program("gh", 'printf "%s\\n" "$@" > "$HOME/gh"; echo https://example.invalid/pull/1')
    options, request = {"allowed_repos": ("owner/repo",)}, {"action": "pull_request", "message": "A b\n\n-c"}
    assert "Push main first" in repo.call_tool("git_ops", options, **request)
    repo.call_tool("git_ops", options, action="push")
    assert "git.allowed_repos" in repo.call_tool("git_ops", {"allowed_repos": ("owner/other",)}, **request)
    repo.approval_callback = lambda action: False
    assert "Denied" in repo.call_tool("git_ops", options, **request)
    assert not (repo.home / "gh").exists()

    repo.approval_callback = lambda action: True
    assert repo.call_tool("git_ops", options, **request) == "https://example.invalid/pull/1\n"
    expected_arguments = ["pr", "create", "--repo=github.com/owner/repo", "--head=main", "--title=A b", "--body=-c"]
    assert (repo.home / "gh").read_text().splitlines() == expected_arguments
    assert repo.approval_requests[-1].startswith("gh pr create --repo=github.com/owner/repo --head=main '--title=A b'")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"action": "branch", "branch": "--orphan=x"}, "not a valid branch name"),
        ({"action": "branch"}, "not a valid branch name"),
        ({"action": "commit", "message": "M"}, "nothing to commit"),
        ({"action": "commit"}, "Give a `message`"),
        ({"action": "push", "branch": "other"}, "You are on main"),
        ({"action": "push", "remote": "../remote.git"}, "There is no remote"),
    ],
)
def test_invalid_request_is_rejected_before_approval(repo, arguments, cause):
    assert cause in repo.call_tool("git_ops", **arguments)
    assert not repo.approval_requests


def test_rejected_push_reports_reason(repo):
    repo.run_git("commit", "--allow-empty", "-qm", "Ahead")
    repo.run_git("push", "-q", "origin", "main")
    repo.run_git("reset", "-q", "HEAD^")
    assert "(non-fast-forward)" in repo.call_tool("git_ops", action="push")


def test_diff_over_output_limit_is_rejected_before_approval(repo):
    repo.write_file("a.txt", "x\n" * (MAX_TEXT_BYTES // 2))
    assert "over the limit of 1 MB" in repo.call_tool("git_ops", action="commit", message="M")
    assert not repo.approval_requests


class AuthenticationChallengeHandler(QuietRequestHandler):
    def do_GET(self):  # noqa: N802
        self.server.credentials.append(self.headers["Authorization"])
        self.send_text(401, "", {"WWW-Authenticate": "Basic"})


def test_push_uses_user_askpass_program(repo):
    repo.install_program("askpass", "echo dummy")
    repo.env["GIT_ASKPASS"] = "askpass"
    with LoopbackServer(AuthenticationChallengeHandler, "/owner/repo") as server:
        server.credentials = []
        repo.run_git("remote", "set-url", "origin", server.url)
        repo.call_tool("git_ops", {"allowed_repos": (server.url,)}, action="push")
    assert f"Basic {b64encode(b'dummy:dummy').decode()}" in server.credentials


def test_commit_respects_the_repositorys_line_ending_check(repo):
    repo.run_git("config", "core.autocrlf", "input")
    repo.run_git("config", "core.safecrlf", "true")
    repo.write_file("a.txt", "new\r\n")
    head = repo.run_git("rev-parse", "HEAD")
    assert "CRLF would be replaced" in repo.call_tool("git_ops", action="commit", message="Edit")
    assert repo.run_git("rev-parse", "HEAD") == head
