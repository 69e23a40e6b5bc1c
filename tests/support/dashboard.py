"""A scratch project's dashboard, and a headless Chromium that can reach nothing but loopback."""

import json
import shutil
from contextlib import contextmanager
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import sync_playwright

from tests.support.agents import skip_or_fail

_TIMEOUT_SECONDS = 200
CHROMIUM_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextmanager
def launch_chromium():
    program = shutil.which("chromium") or skip_or_fail("This needs `chromium`. Run .ci/install-browser.")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS) as browser,
    ):
        yield browser


class DashboardHarness:
    """A `quest dashboard` process, which `quest.close()` terminates."""

    def __init__(self, quest, *args):
        self.process = quest.spawn_command("dashboard", "--no-open", *args)
        self.login_url = self.process.stdout.readline().strip()
        assert self.login_url, self.process.stderr.read()
        url_parts = urlsplit(self.login_url)
        self.port, self.origin = url_parts.port, f"http://{url_parts.netloc}"
        self.token = parse_qs(url_parts.query)["token"][0]

    def build_url(self, path="/"):
        return f"{self.origin}{path}{'&' if '?' in path else '?'}token={self.token}"

    def send_request(self, method, path, body=None, **headers):
        """Send only these `headers`, and do not normalize `path`."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=_TIMEOUT_SECONDS)
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return SimpleNamespace(status=response.status, headers=response.headers, text=response.read().decode())
        finally:
            connection.close()

    @property
    def cookie(self):
        return f"quest-{self.port}={self.token}"

    def get(self, path):
        return self.send_request("GET", path, Cookie=self.cookie)

    def post(self, path, **form):
        return self.send_request("POST", path, json.dumps(form), Cookie=self.cookie, Origin=self.origin)
