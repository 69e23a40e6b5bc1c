"""End-to-end tests of the dashboard in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.dashboard import DashboardHarness
from tests.support.harness import kill_processes, make_levels, wait_until
from tests.support.loopback_server import LoopbackServer, QuietRequestHandler

WAITING_SCRIPT = """
    echo Thinking hard; note $QUEST_HERO $QUEST_LEVEL
    await go-$QUEST_HERO-$QUEST_LEVEL; quest_level complete
"""
# Agents request approval through their host's client. This hero does the same, without a model.
APPROVAL_HERO_SOURCE = """
    def play(turn):
        decisions = [turn._client.request_approval("Bash", f"rm -r {name}") for name in ("build", "src\\u202e")]
        turn.complete(repr([(decision.allowed, decision.reason) for decision in decisions]))
"""
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def click_link(page, name):
    page.get_by_role("link", name=name).first.click()


def test_quest_starts_updates_and_receives_a_message(quest, dashboard, page):
    quest.add_script_hero("a", WAITING_SCRIPT)
    quest.add_script_hero("b", WAITING_SCRIPT)
    quest.write_questline(make_levels(2), heroes=["a", "b"])
    page.goto(dashboard.build_url())
    expect(page.get_by_text("No quest has begun here yet")).to_be_visible()
    assert "token" not in page.url
    click_link(page, "Begin a quest")
    page.get_by_label("Questline").first.select_option("/plain")
    click_button(page, "Begin")
    expect(page.locator("#toasts")).to_have_text("A plain quest needs a goal.")
    page.get_by_label("Questline").first.select_option("q")
    page.get_by_label("Goal").fill("Ship it")
    click_button(page, "Begin")

    expect(page.locator("#hero-a")).to_contain_text("Thinking hard")
    assert quest.get_status()["goal"] == "Ship it"
    page.evaluate("window.sameDocument = true")
    quest.set_flag("go-a-1")
    expect(page.locator("#hero-a .pill")).to_have_text("complete")
    expect(page.locator(".progress")).to_have_text("Level 1 of 2 waiting for b")
    quest.set_flag("go-b-1")
    expect(page.locator(".level-nav li .level-marker")).to_have_text(["✓", "▸"])
    expect(page.locator("#timeline")).to_contain_text(re.compile(r"Level 1 waited \S+ for b"))
    assert page.evaluate("window.sameDocument")

    click_link(page, "Activity")
    expect(page.locator("#log")).to_contain_text("Thinking hard")
    wait_until(lambda: "b 2" in quest.read_notes())  # otherwise the message would be delivered with the turn's prompt
    click_link(page, "Chat")
    page.get_by_label("To", exact=True).select_option("b")
    page.get_by_label("Message", exact=True).fill("Mind the **gap**")
    page.keyboard.press("Enter")
    expect(page.locator("#message-1")).to_contain_text("queued for b")
    expect(page.locator("#message-1 strong")).to_have_text("gap")
    expect(page.get_by_label("Message", exact=True)).to_be_empty()
    quest.set_flag("go-b-2")
    expect(page.locator("#message-1")).to_contain_text("delivered")


def test_draft_persists_through_a_crash_a_pause_and_a_tab_change(quest, dashboard, page):
    quest.add_script_hero("a", "note up; await speak; quest_msg you 'Still here'; await never")
    quest.start_detached(make_levels(1), "a")
    page.goto(dashboard.build_url("/?tab=chat"))
    draft = page.get_by_label("Message", exact=True)
    draft.press_sequentially("Half a")
    wait_until(quest.read_notes)
    kill_processes(quest.get_coordinator_pid())
    quest.set_flag("speak")
    expect(page.locator("#message-1")).to_contain_text("Still here")
    quest("daemon", "stop")
    expect(page.get_by_text("The coordinator was stopped.")).to_be_visible()
    page.keyboard.type(" thought")
    expect(draft).to_have_value("Half a thought")

    click_link(page, "Levels")
    assert quest.get_coordinator_pid() is None  # an open page does not restart a stopped coordinator
    click_button(page, "Resume")
    click_button(page, "Pause")
    expect(page.get_by_text("Paused.")).to_be_visible()
    click_button(page, "Abort")
    expect(page.locator(".page-header .pill")).to_have_text("aborted")
    click_link(page, "Chat")
    expect(draft).to_have_value("Half a thought")


def test_open_tab_reports_a_stopped_dashboard_and_reconnects(quest, dashboard, page):
    page.goto(dashboard.build_url("/storage"))
    page.keyboard.press("Tab")
    expect(page.get_by_text("Skip to the content")).to_be_focused()
    dashboard.process.terminate()
    dashboard.process.wait()
    expect(page.get_by_text("This page no longer updates")).to_be_visible()
    with page.expect_response(lambda response: response.url.endswith("/events") and response.status == 403):
        successor = DashboardHarness(quest, "--port", dashboard.port)
    page.context.new_page().goto(successor.build_url("/storage"))
    expect(page.get_by_text("This page no longer updates")).to_be_hidden()


def test_approvals_show_in_every_tab_and_are_decided(quest, dashboard, page):
    quest.add_python_hero("a", APPROVAL_HERO_SOURCE)
    # More tabs than a browser has connections, on a page that no timer refreshes.
    tabs = [page.context.new_page() for _ in range(7)]
    for tab in tabs:
        tab.goto(dashboard.build_url("/storage"))
    tabs[0].close()  # the tab that holds the event stream
    page.goto(dashboard.build_url("/begin"))
    quest.start_detached(make_levels(1), "a")
    expect(tabs[-1]).to_have_title("(1) Storage · my project")
    for tab in tabs:
        tab.close()

    click_link(page, "asks to use Bash")
    expect(page.locator(".patch")).to_have_text("rm -r build")
    click_button(page, "Approve")
    expect(page.locator(".patch")).to_have_text("rm -r src\\u202e")
    page.get_by_label("Reason").fill("Not the source")
    page.keyboard.press("Enter")
    expect(page).to_have_title("Approvals · my project")
    assert quest.run_json("wait")["levels"][0]["members"][0]["reason"] == "[(True, ''), (False, 'Not the source')]"
    assert all(event["by"].endswith("(dashboard)") for event in quest.get_events("approval_decided"))


def test_plan_is_created_revised_saved_and_started(quest, dashboard, page):
    planner_script = """
        if grep -q 'Call it Carve'; then quest_level edit 2 --title Carve
        else quest_level add Measure Twice. --roster a; await go; quest_level add Cut Once. --roster a
        fi
        quest_level ready
    """
    quest.add_script_hero("quest-master", planner_script)
    quest.add_script_hero("a", "quest_level complete")
    page.goto(dashboard.build_url("/master"))
    page.get_by_label("Goal").fill("Make a shelf")
    click_button(page, "Author levels")
    titles = page.locator("#plan h3")
    expect(titles).to_have_text(["Measure"])
    quest.set_flag("go")
    page.get_by_label("Revise the plan").fill("Call it Carve")
    click_button(page, "Revise")
    expect(titles).to_have_text(["Measure", "Carve"])

    page.get_by_label("Template name").fill("My Shelf")
    click_button(page, "Save as template")
    expect(page.locator("#toasts")).to_contain_text("Saved .crystl/questlines/my-shelf.md.")
    saved_levels = quest.run_json("templates", "show", "my-shelf")["levels"]
    assert [level["title"] for level in saved_levels] == ["Measure", "Carve"]
    click_button(page, "Save as template")
    expect(page.locator("#toasts")).to_contain_text("already exists")

    click_link(page, "Begin this quest")
    click_button(page, "Begin")
    expect(page.locator(".page-header .pill")).to_have_text("cleared")
    assert quest.get_status()["goal"] == "Make a shelf"


def test_failed_sequence_run_shows_its_attempts_evidence_and_artifacts(quest, dashboard, page):
    quest.add_script_hero("a", 'echo "# Try $QUEST_ATTEMPT" > "$CRYSTL_STAGE_DIR/é #1.md"; crystl stage complete')
    stages = [
        {"id": "draft", "hero": "a", "brief": "Write.", "writes": ["review.md"], "retries": 1},
        {"id": "send", "hero": "a", "brief": "Send."},
    ]
    definition = {"schema_version": 1, "id": "memo", "name": "Memo", "trigger": {"type": "manual"}}
    quest.write_file(".crystl/sequences/memo/sequence.json", definition | {"stages": stages})
    quest.write_file(".crystl/sequences/unparsable/sequence.json", "{")
    quest("sequence", "publish", "memo")
    page.goto(dashboard.build_url("/sequences"))
    expect(page.locator("#catalog .pill")).to_have_text(["valid", "published", "invalid", "draft"])
    click_button(page, "Run")
    expect(page.locator(".page-header .pill")).to_have_text(["failed", "1 blocked check-in"])

    click_link(page, "Sequences")
    click_link(page, re.compile(r"failed Memo 'draft' failed: .*review\.md"))
    expect(page.locator("h2.large")).to_have_text("draft")
    expect(page.locator(".attempt")).to_contain_text(["Attempt 1", "Attempt 2"])
    click_link(page, "gate.json")
    expect(page.locator("main pre")).to_contain_text('"passed": false')
    page.go_back()
    page.get_by_role("link", name="é #1.md").last.click()
    expect(page.locator(".markdown h1")).to_have_text("Try 2")


def test_sealed_quest_shows_each_levels_diff_and_is_merged(quest, dashboard, page):
    quest.add_script_hero("a", 'echo "line $QUEST_LEVEL" >> work.txt; quest_level complete')
    quest.commit_all()
    quest.run_to_completion(make_levels(2), "a", "--sealed")
    page.goto(dashboard.build_url())
    for level in (1, 2):
        page.locator(".level-nav").get_by_role("link", name=f"L{level}").click()
        click_link(page, "See the diff")
        expect(page.locator(".patch .added")).to_have_text([f"+line {level}"])
        click_link(page, "← Q")
    click_button(page, "Merge into checkout")
    expect(page.locator("#toasts")).to_contain_text("into main")
    assert (quest.root / "work.txt").read_text() == "line 1\nline 2\n"


@pytest.fixture
def other_origin():
    """A server on another port, which records the requested paths."""

    class RecordingHandler(QuietRequestHandler):
        def do_GET(self):  # noqa: N802
            server.requested_paths.append(self.path)
            self.send_error(404)

    with LoopbackServer(RecordingHandler) as server:
        server.requested_paths = []
        yield server


def test_markup_from_heroes_is_escaped_and_loads_nothing(quest, dashboard, page, other_origin):
    text = f"{MARKUP} ![x]({other_origin.url}/x.png) [y](javascript:alert(3))"
    quest.write_file("text", text)
    script = """
        cat text; cp text "$CRYSTL_STAGE_DIR/<b>.md"; cp text "$CRYSTL_STAGE_DIR/page.html"
        quest_msg you - < text; quest_level complete --blocked "$(cat text)"
    """
    quest.add_script_hero("<i onclick=x>", script)
    quest.write_questline([{"title": MARKUP, "brief": text}], name=MARKUP)
    status = quest.run_json(
        "start", "--template", "q", "--heroes", "<i onclick=x>", "--goal", text, expected_exit_code=3
    )
    subdirectory = status["levels"][0]["members"][0]["dir"].partition(status["run"])[2]
    file_urls = (f"/runs/{status['run']}/files{subdirectory}/{name}" for name in ("%3Cb%3E.md", "page.html"))
    for path in ("/", "/?tab=chat", "/?tab=activity", "/runs", "/begin", *file_urls):
        page.goto(dashboard.build_url(path))
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert not page.locator("main :is(img, script, i, [onclick], [href^=javascript])").count(), path
    assert not other_origin.requested_paths


def test_page_on_another_port_cannot_use_the_cookie(quest, dashboard, browser, other_origin):
    quest.add_script_hero("a", "await never")
    run = quest.start_detached(make_levels(1), "a")
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(dashboard.build_url())
        page.goto(other_origin.url)
        post_script = "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'}).catch(() => {})"
        page.evaluate(post_script, f"{dashboard.origin}/runs/{run}/abort")
    assert not quest.get_events("run_stopping")


def test_task_is_routed_delivered_reported_and_cleared(quest, dashboard, page):
    routing_script = """echo '{"workflow": "chore", "why": "It is one."}' > "$CRYSTL_STAGE_DIR/route.json" """
    quest.add_script_hero("ceo", f"{routing_script}; quest_level complete")
    quest.add_script_hero("a", 'echo "# Swept" > "$CRYSTL_STAGE_DIR/out.md"; quest_level complete')
    stages = [{"id": "work", "hero": "a", "brief": "Do it.", "writes": ["out.md"]}]
    definition = {"schema_version": 1, "id": "chore", "name": "Chore", "trigger": {"type": "manual"}}
    quest.write_file(".crystl/workflows/chore/sequence.json", definition | {"stages": stages})
    page.goto(dashboard.build_url("/team"))
    page.get_by_label("Request").fill("Sweep the yard")
    click_button(page, "Start the task")
    expect(page.locator("#toasts")).to_contain_text("The CEO picks chore: It is one.")
    expect(page.locator(".markdown h1")).to_have_text("Swept")

    click_link(page, "Reports")
    expect(page.locator(".metrics")).to_contain_text("1 succeeded, 0 incomplete, 0 failed")
    click_link(page, "Daily")
    expect(page.locator(".run-list")).to_contain_text("Sweep the yard")
    click_link(page, "Storage")
    click_button(page, "Clear finished runs")
    expect(page.get_by_text("No runs are stored")).to_be_visible()
    assert quest.run_json("runs") == []


def test_no_page_overflows_a_narrow_viewport(quest, dashboard, page):
    long_word = "w" * 150
    quest.add_script_hero(
        long_word[:40], f"quest_msg you {long_word}; echo {long_word}; quest_level complete --blocked {long_word}"
    )
    quest.write_questline([{"title": long_word, "brief": f"```\n{long_word}\n```"}], name=long_word)
    quest("start", "--template", "q", "--heroes", long_word[:40], expected_exit_code=3)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(dashboard.build_url())
    paths = page.locator("nav a").evaluate_all("links => links.map(link => link.getAttribute('href'))")
    assert len(paths) > 10
    for path in paths:
        assert page.goto(dashboard.build_url(path)).ok
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
