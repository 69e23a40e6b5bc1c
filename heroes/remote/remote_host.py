"""A host on a machine that shares no files with the coordinator."""

import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from bus import cluster_messages as c
from bus import messages as m
from bus.errors import QuestError
from bus.system.git_trees import diff_trees
from bus.system.manifests import affects_setup
from bus.system.processes import describe_exit, run_command
from bus.system.project import Project
from bus.text import decode_text, replace_surrogates
from bus.transport.client import BusClient, Connection
from bus.transport.tcp import TcpClient
from bus.wire import generate_idempotency_key
from heroes.drivers.base import TurnError
from heroes.host.coordinator_client import HostCoordinatorClient
from heroes.host.process_lifecycle import detach_stdio, run_until_first_exit, spawn_reaper
from heroes.host.seat_context import SeatContext, TurnContext
from heroes.host.seat_host import SeatHost
from heroes.remote import archives
from heroes.remote.worktree_clone import WorktreeClone

_MAX_BUFFERED_CHARACTERS = 1_000_000  # of the transcript; beyond this, the oldest text is dropped
_FLUSH_INTERVAL_SECONDS = 0.5


class RemoteCoordinatorClient(HostCoordinatorClient):
    def __init__(self, project: Project, config: c.RemoteHostConfig) -> None:
        self.config, self._process_token = config, generate_idempotency_key()
        self.upload_changes: Callable[[], None] = lambda: None
        self._buffer, self._has_new_text = "", threading.Event()
        self._buffer_lock, self._flush_lock = threading.Lock(), threading.Lock()
        super().__init__(project, config.host)

    def create_client(self, connection: Connection | None = None) -> BusClient:
        return TcpClient(self._project, self.config)

    def send_request[R: m.Reply](self, request: m.Request[R]) -> R:
        if isinstance(request, m.CheckIn | m.AdoptQuestline):
            self.upload_changes()
        return super().send_request(request)

    def send_heartbeat(self) -> None:
        turn = self.registration_request.turn
        self.send_request(c.SendHeartbeat(self.host_id, turn, self._process_token, socket.gethostname(), os.getpid()))

    def run_heartbeat_loop(self) -> None:
        while True:
            self.send_heartbeat()

    def write_transcript(self, text: str) -> None:
        with self._buffer_lock:
            self._buffer = (self._buffer + text)[-_MAX_BUFFERED_CHARACTERS:]
        self._has_new_text.set()

    def flush_transcript(self) -> None:
        with self._flush_lock, suppress(QuestError):
            with self._buffer_lock:
                text, self._buffer = self._buffer, ""
            if text:
                self.send_request(c.AppendTranscript(self.host_id, replace_surrogates(text)))

    def run_transcript_loop(self) -> None:
        while self._has_new_text.wait():
            self._has_new_text.clear()
            self.flush_transcript()
            time.sleep(_FLUSH_INTERVAL_SECONDS)


class RemoteSeatContext(SeatContext):
    def __init__(self, project: Project, client: RemoteCoordinatorClient, clone_path: Path) -> None:
        config = client.send_request(m.GetSeatConfig(client.host_id))
        super().__init__(project, client, _rebase_paths(config, client.config.coordinator_project_root, project.root))
        self._client, self._clone = client, WorktreeClone(clone_path)
        self._setup_commit: str | None = None  # the files on which `setup` last ran
        os.environ.update(project.build_seat_variables(client.host_id.run, client.host_id.seat))
        self._archive_path, self._downloads = self.host_directory / "parcel.zip", self.host_directory / "received"
        self._worktree_revision: str | None = None
        self._turn: TurnContext | None = None
        self._upload_lock, self._has_uploaded_artifacts = threading.Lock(), False
        client.upload_changes = self._upload_changes

    def prepare_turn(self, request: m.TurnRequest) -> TurnContext:
        assignment, is_stale = request.assignment, request.worktree_revision != self._worktree_revision
        if assignment:
            _, level, attempt = assignment.directory.rsplit("/", 2)
            with suppress(OSError):  # on this machine, no coordinator has created it
                os.mkdir(f"{self.run_paths.artifacts}/{level}")
            assignment.directory = f"{self.run_paths.artifacts}/{level}/{attempt}"
            for item in assignment.inputs:
                item.source = item.source and str(self._downloads / item.name)
        if is_stale or (assignment and assignment.inputs):
            self._download_changes(request.turn, include_worktree=is_stale)
            self._worktree_revision = request.worktree_revision
        self._turn, self._has_uploaded_artifacts = super().prepare_turn(request), False
        return self._turn

    def finalize_turn(self) -> None:
        self._upload_changes()
        self._turn = None
        self._client.flush_transcript()

    def _download_changes(self, turn: int, *, include_worktree: bool) -> None:
        client, clone = self._client, self._clone
        client.send_request(c.PackArchive(client.host_id, turn, include_worktree, clone.shared_commit))
        with self._archive_path.open("wb") as file:
            while file.write(client.send_request(c.DownloadChunk(client.host_id, file.tell())).data) == c.CHUNK_BYTES:
                pass
        if snapshot := archives.unpack_archive(self._archive_path, clone.git, self._downloads):
            clone.apply_snapshot(snapshot)
            if (setup := client.config.setup_command) and self._is_setup_outdated(setup, snapshot.snapshot_commit):
                self._run_setup(setup)
                archives.restore_snapshot(clone.git, snapshot)  # of setup's output, only ignored files remain
                self._setup_commit = snapshot.snapshot_commit

    def _is_setup_outdated(self, setup: str, commit: str) -> bool:
        if self._setup_commit is None:
            return True
        return any(affects_setup(path, setup) for path in diff_trees(self._clone.git, self._setup_commit, commit))

    def _run_setup(self, command: str) -> None:
        code, output, _ = run_command(
            ["/bin/sh", "-c", command],
            cwd=self.workspace,
            merge_stderr=True,
            max_output_bytes=4000,
            on_output=self._client.log_output,
            new_session=False,
        )
        if code and self._setup_commit is None:  # later, the hero needs its turn to correct a manifest
            message = f"the setup command {describe_exit(code)} on its machine: {decode_text(output).strip()}"
            raise TurnError(message, "script_error")

    def _upload_changes(self) -> None:
        client, clone = self._client, self._clone
        with self._upload_lock:
            if (turn := self._turn) is None:
                return
            artifacts = archives.list_regular_files(turn.attempt_directory) if turn.turn_request.assignment else {}
            snapshot = clone.snapshot_if_changed()
            if not (snapshot or artifacts or self._has_uploaded_artifacts):
                return
            archives.pack_archive(self._archive_path, artifacts, clone.git, snapshot, clone.shared_commit)
            with self._archive_path.open("rb") as file:
                while chunk := file.read(c.CHUNK_BYTES):
                    client.send_request(c.UploadChunk(client.host_id, file.tell() - len(chunk), chunk))
            client.send_request(c.UnpackArchive(client.host_id, turn.turn_request.turn, snapshot is not None))
            self._has_uploaded_artifacts = bool(artifacts)
            if snapshot:
                clone.mark_synchronized(snapshot)


def _rebase_paths(config: m.SeatConfig, old_root: str, new_root: Path) -> m.SeatConfig:
    """Move the workspace, and any path in the hero's command, from the coordinator's project to the clone."""
    hero, prefix = config.seat.hero, f"{old_root}/"
    argv = (str(new_root / arg.removeprefix(prefix)) if arg.startswith(prefix) else arg for arg in hero.agent.command)
    seat = replace(config.seat, hero=replace(hero, agent=replace(hero.agent, command=tuple(argv))))
    return replace(config, seat=seat, workspace=str(new_root))


def main(state_directory: Path) -> None:
    config = msgspec.json.decode(sys.stdin.buffer.readline(), type=c.RemoteHostConfig)
    pipe_fd, _ = detach_stdio()  # reaches EOF when the worker dies
    spawn_reaper()
    project = Project(state_directory / "clone" / config.project_subdirectory, state_directory)
    client = RemoteCoordinatorClient(project, config)

    def serve_seat() -> None:
        client.send_heartbeat()  # refused unless this is the first process with this config
        SeatHost(RemoteSeatContext(project, client, state_directory / "clone")).serve_turns()

    run_until_first_exit(serve_seat, client.run_heartbeat_loop, client.run_transcript_loop, lambda: os.read(pipe_fd, 1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
