"""The bus over TCP with CURVE encryption. Each remote host has its own key, valid only for its own seat."""

from collections.abc import Mapping
from typing import Any

import zmq
lazy from zmq.auth.thread import ThreadAuthenticator

from bus import cluster_messages as c
from bus import messages as m
from bus.errors import QuestError
from bus.system.project import Project
from bus.transport.client import BusClient, DealerConnection
from bus.transport.server import SocketListener
from bus.wire import generate_idempotency_key

_HOST_REQUEST_TYPES = (
    *(m.GetSeatConfig, m.GetNextTurn, m.CheckIn, m.ReportActivity, m.ReportUsage, m.SaveSession, m.RequestApproval),
    *(m.FetchMail, m.ClaimPaths, m.AdoptQuestline, m.PushBranch),
    *(m.GetStatus, m.GetStatusJson, m.AbortRun, m.SendMessage, m.EditLevels),
    *(c.SendHeartbeat, c.AppendTranscript, c.PackArchive, c.DownloadChunk, c.UploadChunk, c.UnpackArchive),
)
_ZAP_DOMAIN = "quest"
_HEARTBEAT_INTERVAL_MS, _HEARTBEAT_TIMEOUT_MS = 2_000, 10_000


class TcpListener(SocketListener):
    def __init__(self, secret_key: bytes, hosts_by_key: Mapping[str, m.HostId]) -> None:
        """`hosts_by_key` holds the public keys that may connect. Later changes to it take effect."""
        self._hosts_by_key = hosts_by_key
        self._context = zmq.Context()
        self._authenticator = ThreadAuthenticator(self._context)
        self._authenticator.configure_curve_callback(_ZAP_DOMAIN, self)
        self._authenticator.start()
        super().__init__(self._context, _HOST_REQUEST_TYPES)
        self.socket.setsockopt(zmq.CURVE_SECRETKEY, secret_key)
        self.socket.setsockopt(zmq.CURVE_SERVER, 1)
        self.socket.setsockopt(zmq.ZAP_DOMAIN, _ZAP_DOMAIN.encode())
        _enable_heartbeats(self.socket)

    def callback(self, _domain: str, key: bytes) -> bool:
        """Called by pyzmq's authenticator, to decide whether `key` may connect."""
        return key.decode() in self._hosts_by_key

    def authorize_request(self, request: Any, frame: zmq.Frame) -> None:
        host = self._hosts_by_key.get(str(frame.get("User-Id")))
        if host is None or request.host != host or getattr(request, "run", host.run) != host.run:
            raise QuestError("Refused: this key was not issued for that host or run.")

    def bind_address(self, address: str, preferred_port: int) -> int:
        """Bind and return `preferred_port`, where hosts look after a crash, or any free port if it is 0 or taken."""
        self.socket.setsockopt(zmq.IPV6, ":" in address)
        try:
            self.socket.bind(format_tcp_endpoint(address, preferred_port or "*"))
        except zmq.ZMQError as error:
            if preferred_port:
                return self.bind_address(address, 0)
            raise QuestError(f"Cannot listen on {address}: {error}") from None
        return int(self.socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])

    def close(self) -> None:
        self.socket.close()
        self._authenticator.stop()
        self._context.destroy()


class TcpClient(BusClient):
    def __init__(self, project: Project, config: c.RemoteHostConfig) -> None:
        super().__init__(project)
        self._config = config

    def open_connection(self) -> DealerConnection:
        socket, config = DealerConnection.create_socket(), self._config
        socket.setsockopt(zmq.CURVE_SERVERKEY, config.server_public_key)
        socket.setsockopt(zmq.CURVE_PUBLICKEY, config.public_key)
        socket.setsockopt(zmq.CURVE_SECRETKEY, config.secret_key)
        socket.setsockopt(zmq.IPV6, "[" in config.endpoint)
        _enable_heartbeats(socket)
        monitor = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED, f"inproc://{generate_idempotency_key()}")
        socket.connect(config.endpoint)
        return DealerConnection(socket, monitor)


def format_tcp_endpoint(address: str, port: int | str) -> str:
    return f"tcp://[{address}]:{port}" if ":" in address else f"tcp://{address}:{port}"


def _enable_heartbeats(socket: zmq.Socket[bytes]) -> None:
    """TCP alone never detects a network partition on an idle connection."""
    socket.setsockopt(zmq.HEARTBEAT_IVL, _HEARTBEAT_INTERVAL_MS)
    socket.setsockopt(zmq.HEARTBEAT_TIMEOUT, _HEARTBEAT_TIMEOUT_MS)
