"""Reconciling remote hosts with the state, as `HostSupervisor` does for local ones."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import zmq
from msgspec import Struct, field

from bus.cluster_messages import RemoteHostConfig, SendHeartbeat
from bus.errors import QuestError
from bus.events import HostConnected, HostStarted
from bus.messages import HostId, ReplySender
from bus.system.project import Project
from bus.transport.server import BusServer
from bus.transport.tcp import TcpListener, format_tcp_endpoint
from coordinator.cluster.dask_client import DaskClusterClient
from coordinator.cluster.transfer_service import TransferService
from coordinator.core import attempts, run_control
from coordinator.core.state import HostState
from coordinator.runtime.reactor import Reactor
from coordinator.runtime.request_router import RequestRouter
from coordinator.runtime.run_repository import LoadedRun, RunRepository
from coordinator.services.base import BackgroundService

_CREDENTIALS_DOCUMENT = "outpost"
_HEARTBEAT_INTERVAL_SECONDS = 1
_HEARTBEAT_TIMEOUT_SECONDS = 15


class ClusterCredentials(Struct):
    """Stored, so that running hosts can reconnect to a restarted coordinator."""

    public_key: bytes = field(name="public")
    secret_key: bytes = field(name="secret")
    ports: dict[str, int] = {}  # by local address
    hosts_by_key: dict[str, HostId] = field(name="issued", default_factory=dict)


class _ClusterConnection(NamedTuple):
    client: DaskClusterClient
    local_address: str


class _RemoteHost(Struct):
    last_heartbeat_at: float = field(default_factory=time.monotonic)
    pending_heartbeat: tuple[ReplySender, SendHeartbeat] | None = None
    cancel_task: Callable[[], None] | None = None


class RemoteHostSupervisor(BackgroundService):
    """Needs no `reload_state`: a host that the log has lost is refused at its next heartbeat."""

    ticks_during_shutdown = True

    def __init__(
        self, project: Project, repository: RunRepository, reactor: Reactor, router: RequestRouter, server: BusServer
    ) -> None:
        super().__init__(project, repository, reactor, router)
        self._server, self._credentials = server, ClusterCredentials(b"", b"")
        self._listener: TcpListener | None = None
        self._connections: dict[str, _ClusterConnection | None] = {}  # by scheduler address; None while connecting
        self._hosts: defaultdict[HostId, _RemoteHost] = defaultdict(_RemoteHost)
        TransferService(project, repository, router)
        router.register_handler(SendHeartbeat, self._handle_heartbeat)

    def reconcile_hosts(self, loaded: LoadedRun, seat_names: list[str]) -> None:
        for seat_name in seat_names:
            seat = loaded.run.seats[seat_name]
            if seat.host or seat.turns:
                self._ensure_listener()
            if seat.host:
                self._watch_host(HostId(loaded.run.id, seat_name, seat.host.generation), seat.host)
            elif seat.turns and (connection := self._ensure_connection(loaded.run.spec.cluster)):
                self._start_host(loaded, seat_name, connection)

    def on_tick(self) -> None:
        self.next_tick_at = self.repository.now + _HEARTBEAT_INTERVAL_SECONDS
        for host_id, host in list(self._hosts.items()):
            state, deadline = self._find_host_state(host_id), host.last_heartbeat_at + _HEARTBEAT_TIMEOUT_SECONDS
            if host.pending_heartbeat:
                self._answer_heartbeat(host)
            elif state is None or (state.token and time.monotonic() > deadline):
                self._record_loss(host_id, f"its machine sent no heartbeat for {_HEARTBEAT_TIMEOUT_SECONDS}s")
        if not any(loaded.run.spec.cluster for loaded in self.repository.loaded_runs.values()):
            self.repository.write_document(_CREDENTIALS_DOCUMENT, None)
            self.close()

    def close(self) -> None:
        if self._listener:
            self._server.set_extra_listeners()
            self._listener.close()
        for connection in filter(None, self._connections.values()):
            self.reactor.run_in_thread(connection.client.close, lambda _: None)
        self._listener, self._connections, self.next_tick_at = None, {}, math.inf
        self._hosts.clear()

    def _ensure_listener(self) -> TcpListener:
        if self._listener is None:
            stored = self.repository.read_document(_CREDENTIALS_DOCUMENT, ClusterCredentials)
            self._credentials = credentials = stored or ClusterCredentials(*zmq.curve_keypair())
            self._listener = TcpListener(credentials.secret_key, credentials.hosts_by_key)
            self._server.set_extra_listeners(self._listener)
            self.next_tick_at = self.repository.now + _HEARTBEAT_INTERVAL_SECONDS
            for address, port in list(credentials.ports.items()):
                try:
                    credentials.ports[address] = self._listener.bind_address(address, port)
                except QuestError:  # this machine's address has changed
                    del credentials.ports[address]
        return self._listener

    def _ensure_connection(self, cluster: str | None) -> _ClusterConnection | None:
        assert cluster is not None
        if cluster not in self._connections:
            self._connections[cluster] = None
            self.reactor.run_in_thread(partial(_connect_to_cluster, cluster), partial(self._on_connected, cluster))
        return self._connections[cluster]

    def _on_connected(self, cluster: str, result: _ClusterConnection | QuestError) -> None:
        try:
            if isinstance(result, QuestError):
                raise result
            listener, address = self._ensure_listener(), result.local_address
            self._credentials.ports[address] = self._credentials.ports.get(address) or listener.bind_address(address, 0)
            self._connections[cluster] = result
        except QuestError as error:
            self._park_runs(cluster, error)
        for loaded in self.repository.loaded_runs.values():
            self.repository.mark_dirty(loaded, *loaded.run.seats)

    def _park_runs(self, cluster: str, error: QuestError) -> None:
        self._connections.pop(cluster, None)
        for loaded in self.repository.loaded_runs.values():
            if loaded.run.spec.cluster == cluster and loaded.run.is_active:
                self.repository.execute_command(loaded, run_control.pause_run, "cluster_unavailable", str(error))

    def _start_host(self, loaded: LoadedRun, seat_name: str, connection: _ClusterConnection) -> None:
        credentials, isolation, address = self._credentials, loaded.run.spec.isolation, connection.local_address
        assert isolation is not None
        host_id = HostId(loaded.run.id, seat_name, loaded.run.seats[seat_name].last_generation + 1)
        keys = credentials.public_key, *self._issue_keypair(host_id)
        self.repository.emit_event(loaded, HostStarted(seat_name, host_id.generation, 0))
        host = self._hosts[host_id] = _RemoteHost()
        endpoint, project_root = format_tcp_endpoint(address, credentials.ports[address]), str(self.project.root)
        config = RemoteHostConfig(host_id, endpoint, *keys, project_root, isolation.subdirectory, isolation.setup)

        def on_submitted(result: Callable[[], None] | QuestError) -> None:
            if isinstance(result, QuestError):
                self._park_runs(loaded.run.spec.cluster or "", result)
            else:
                host.cancel_task = result

        def on_exit(cause: str) -> None:
            self.reactor.call_soon(partial(self._record_loss, host_id, cause))

        self.reactor.run_in_thread(partial(connection.client.submit_host, config, on_exit), on_submitted)

    def _issue_keypair(self, host_id: HostId) -> tuple[bytes, bytes]:
        (public_key, secret_key), hosts_by_key = zmq.curve_keypair(), self._credentials.hosts_by_key
        for key, owner in list(hosts_by_key.items()):
            if owner == host_id or owner.run not in self.repository.loaded_runs:
                del hosts_by_key[key]
        hosts_by_key[public_key.decode()] = host_id
        self.repository.write_document(_CREDENTIALS_DOCUMENT, self._credentials)
        return public_key, secret_key

    def _watch_host(self, host_id: HostId, state: HostState) -> None:
        host = self._hosts[host_id]  # after a restart, this starts the host's heartbeat timeout
        if state.stop_reason and state.token is None:
            self._record_loss(host_id, "no worker had a free slot for it")
        elif state.stop_reason:
            self._answer_heartbeat(host)

    def _handle_heartbeat(self, send_reply: ReplySender, request: SendHeartbeat) -> str | None:
        loaded, seat = self.repository.require_seat(request.host)
        assert seat.host is not None
        if seat.host.token not in (None, request.process_token):
            # Dask has lost the worker and run the task again. The seat restarts with a new generation.
            self._record_loss(request.host, "its worker was lost")
            raise QuestError("Refused: another process has already connected as this host.")
        host = self._hosts[request.host]
        host.last_heartbeat_at = time.monotonic()
        self.repository.execute_command(loaded, attempts.confirm_turn_started, seat, request.turn)
        if seat.host.token is None:
            event = HostConnected(request.host.seat, request.hostname, request.pid, request.process_token)
            self.repository.emit_event(loaded, event)
            return ""
        self._answer_heartbeat(host)
        host.pending_heartbeat = (send_reply, request)
        return None

    def _answer_heartbeat(self, host: _RemoteHost) -> None:
        """Reply to the pending heartbeat, if any. A host that has lost its seat gets a refusal, which stops it."""
        if host.pending_heartbeat:
            (send_reply, request), host.pending_heartbeat = host.pending_heartbeat, None
            self.router.queue_reply(send_reply, request, partial(self._confirm_seat, request.host))

    def _confirm_seat(self, host_id: HostId) -> str:
        self.repository.require_seat(host_id)
        return ""

    def _record_loss(self, host_id: HostId, cause: str) -> None:
        host, state = self._hosts.pop(host_id, None), self._find_host_state(host_id)
        if host and host.cancel_task and not (state and state.token):
            self.reactor.run_in_thread(host.cancel_task, lambda _: None)
        if state:
            loaded = self.repository.loaded_runs[host_id.run]
            self.repository.execute_command(loaded, attempts.record_host_loss, host_id.seat, cause)

    def _find_host_state(self, host_id: HostId) -> HostState | None:
        loaded = self.repository.loaded_runs.get(host_id.run)
        return loaded.run.find_host(host_id.seat, host_id.generation) if loaded else None


def _connect_to_cluster(address: str) -> _ClusterConnection:
    client = DaskClusterClient(address)
    return _ClusterConnection(client, client.get_local_address())
