"""The dashboard: pages rendered from the log, and forms that become requests on the bus.

The server pushes one kind of event, "changed". The browser then fetches its page again and patches the DOM, so a
page has one rendering path and no update can be missed.
"""

import os
import secrets
import socket
import threading
from contextlib import suppress
lazy import webbrowser

import msgspec

from bus.errors import QuestError
from bus.system import liveness
from bus.system.project import Project
from cli.dashboard.one_time_tokens import create_one_time_token
from cli.output import print_line, print_warning
from cli.project_client import ProjectClient, require_user
lazy from cli.dashboard.app import serve_dashboard

_LOOPBACK_HOST = "127.0.0.1"
_ADDRESS_FILE, _LIVENESS_FIFO = "dashboard.json", "dashboard.alive"


class DashboardAddress(msgspec.Struct, frozen=True):
    port: int
    token: str

    def build_url(self, path: str, token: str) -> str:
        return f"http://{_LOOPBACK_HOST}:{self.port}{path}?token={token}"


def open_dashboard(client: ProjectClient, path: str, *, port: int = 0, open_browser: bool = True) -> None:
    """Open `path` in the project's running dashboard. If there is none, serve one until Ctrl-C."""
    require_user("open the dashboard")
    running = _find_running_dashboard(client.project)
    if running and port in (0, running.port):
        print_line(running.build_url(path, running.token))
        if open_browser:
            _launch_browser(running, path)
        return
    with _create_listener(port) as listener, suppress(KeyboardInterrupt):
        address = DashboardAddress(listener.getsockname()[1], secrets.token_hex(24))
        if running is None:
            _register_dashboard(client.project, address)
        print_line(address.build_url(path, address.token))
        print_warning("Ctrl-C closes the dashboard, and stops no run.")
        if open_browser:  # some browsers block until they are closed
            threading.Thread(target=_launch_browser, args=(address, path), daemon=True).start()
        serve_dashboard(client.project, listener, address.token)


def _create_listener(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_LOOPBACK_HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise QuestError(f"Cannot listen on port {port}: {cause}. Choose another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # otherwise each body waits 40 ms for an ACK
    return listener


def _register_dashboard(project: Project, address: DashboardAddress) -> None:
    project.create_state_directory()
    address_path = project.state_directory / _ADDRESS_FILE
    address_path.touch(0o600)
    address_path.write_bytes(msgspec.json.encode(address))
    liveness.hold_fifo(project.state_directory / _LIVENESS_FIFO)


def _find_running_dashboard(project: Project) -> DashboardAddress | None:
    if not liveness.is_fifo_held(project.state_directory / _LIVENESS_FIFO):
        return None
    return msgspec.json.decode((project.state_directory / _ADDRESS_FILE).read_bytes(), type=DashboardAddress)


def _launch_browser(address: DashboardAddress, path: str) -> None:
    webbrowser.open(address.build_url(path, create_one_time_token(address.token)))
