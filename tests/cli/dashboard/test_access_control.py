"""Authentication, and which files the dashboard serves."""

import os
import signal
from pathlib import Path

import psutil

from tests.support.dashboard import DashboardHarness
from tests.support.harness import get_members, make_levels, wait_until


def test_requests_need_the_token_and_the_same_origin(quest, dashboard):
    quest.add_script_hero("a", "await never")
    run = quest.start_detached(make_levels(1), "a")
    abort_url, cookie = f"/runs/{run}/abort", dashboard.cookie
    for path in ("/", f"/runs/{run}", "/events", "/static/refresh.js", "/nowhere", "/?token=", "/?token=%C3%A9.x"):
        assert dashboard.send_request("GET", path).status == 403, path
    rejections = (
        dashboard.send_request("GET", "/", Cookie=cookie[:-1]),
        dashboard.send_request("GET", "/", Cookie=cookie, Host=f"example.invalid:{dashboard.port}"),
        dashboard.send_request("GET", f"/?token={dashboard.token}", Host="127.0.0.1.example.invalid"),
        dashboard.send_request("GET", "/", Cookie=cookie, Origin="http://example.invalid"),
        dashboard.send_request("POST", abort_url, Origin=dashboard.origin),
        dashboard.send_request("POST", abort_url, Cookie=cookie),
        dashboard.send_request("POST", abort_url, Cookie=cookie, Origin="null"),
        dashboard.send_request("POST", abort_url, Cookie=cookie, Origin=f"http://127.0.0.1:{dashboard.port + 1}"),
    )
    for response in rejections:
        assert (response.status, response.headers["set-cookie"]) == (403, None)
    assert dashboard.get(abort_url).status == 404
    assert not quest.get_events("run_stopping")

    response = dashboard.send_request("GET", f"/?token={dashboard.token}", Host=f"localhost:{dashboard.port}")
    assert run in response.text
    assert response.headers["set-cookie"] == f"{cookie}; Path=/; HttpOnly; SameSite=Strict"
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
    assert dashboard.post(abort_url).status == 200
    assert quest.get_events("run_stopping")
    listeners = [
        connection for connection in psutil.Process(dashboard.process.pid).net_connections() if not connection.raddr
    ]
    assert [connection.laddr.ip for connection in listeners] == ["127.0.0.1"]


def test_paths_outside_the_run_directory_are_not_served(quest, dashboard):
    secret_path = quest.output_directory / "private"
    secret_path.write_text("the secret")
    script = """
        cd "$CRYSTL_STAGE_DIR"; echo '<script>1</script>' > page.html; touch "$(printf 'odd\\377')"
        ln -s "$OUT/private" link; ln -s "$OUT" linked; ln -s loop loop; mkfifo pipe
        quest_level complete
    """
    quest.add_script_hero("a", script)
    status = quest.run_to_completion(make_levels(1), "a")
    run_url, attempt_directory = f"/runs/{status['run']}", Path(get_members(status)["a"]["dir"])
    subdirectory, traversal = attempt_directory.relative_to(status["dir"]), os.path.relpath(secret_path, status["dir"])
    assert "page.html" in dashboard.get(run_url).text
    invalid_names = (
        f"{subdirectory}/{name}"
        for name in ("link", "linked/private", "loop", "loop/../link", "pipe", "", "%00", "x" * 300)
    )
    for name in (*invalid_names, traversal, traversal.replace("/", "%2F"), secret_path):
        for path in (f"{run_url}/files/{name}", f"{run_url}/files/{name}?download", f"{run_url}/evidence/{name}"):
            assert dashboard.get(path).status == 404, path
    download = dashboard.get(f"{run_url}/files/{subdirectory}/page.html?download")
    assert (download.text, download.headers["content-type"]) == ("<script>1</script>\n", "application/octet-stream")

    # A hero can also replace its whole directory with a symlink.
    attempt_directory.rename(attempt_directory.with_name("moved"))
    attempt_directory.symlink_to(quest.output_directory)
    assert "private" not in dashboard.get(run_url).text
    assert dashboard.get(f"{run_url}/files/{subdirectory}/private").status == 404


def test_second_command_reuses_the_dashboard_with_a_one_time_token(quest, dashboard):
    browser_script = quest.write_file("browser", '#!/bin/sh\necho "$1" >> "$OUT/notes"\n')
    browser_script.chmod(0o755)
    quest.env["BROWSER"] = str(browser_script)
    assert quest("dashboard", "--no-open").stdout.strip() == dashboard.login_url
    assert quest("sequence", "open").stdout.strip() == dashboard.build_url("/sequences")
    (opened_url,) = wait_until(quest.read_notes)
    assert dashboard.token not in opened_url
    path = opened_url.removeprefix(dashboard.origin)
    assert dashboard.send_request("GET", path[:-1]).status == 403
    assert "Catalog" in dashboard.send_request("GET", path).text
    assert dashboard.send_request("GET", path).status == 403
    assert (quest.project.state_directory / "dashboard.json").stat().st_mode & 0o077 == 0


def test_port_in_use_is_reported_and_a_dead_dashboard_is_replaced(quest, dashboard, tmp_path):
    (other_definitions := tmp_path / "other" / ".crystl").mkdir(parents=True)
    stderr = quest("-C", other_definitions.parent, "dashboard", "--port", dashboard.port, expected_exit_code=1).stderr
    assert f"port {dashboard.port}: Address already in use" in stderr
    dashboard.process.kill()
    dashboard.process.wait()
    successor = DashboardHarness(quest)
    assert successor.token != dashboard.token
    assert successor.get("/").status == 200
    assert quest.get_coordinator_pid() is None
    successor.process.send_signal(signal.SIGINT)
    assert successor.process.wait() == 0


def test_hero_cannot_get_the_token(quest, dashboard):
    quest.add_script_hero("a", 'note "$(quest dashboard --no-open 2>&1)"; quest_level complete')
    quest.run_to_completion(make_levels(1), "a")
    assert quest.read_notes()
    assert dashboard.token not in "".join(quest.read_notes())
