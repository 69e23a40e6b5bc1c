import pytest
from playwright.sync_api import expect

from tests.support.dashboard import DashboardHarness, launch_chromium

TIMEOUT_MS = 90_000
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    """Not session-scoped: Playwright runs an event loop in this thread, which would break other tests."""
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def dashboard(quest):
    dashboard = DashboardHarness(quest)
    yield dashboard
    dashboard.process.terminate()
    assert "Traceback" not in (stderr := dashboard.process.communicate()[1]), stderr


@pytest.fixture
def page(browser, dashboard):
    """Accepts every dialog. A script error or a Content Security Policy violation fails the test."""
    errors = []
    with browser.new_context() as context:
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        yield page
    assert not errors
