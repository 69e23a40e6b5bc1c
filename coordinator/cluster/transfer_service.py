"""The coordinator's side of file transfers: it packs a seat's worktree and inputs, and unpacks the host's work."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from bus.cluster_messages import CHUNK_BYTES, AppendTranscript, DownloadChunk, PackArchive, UnpackArchive, UploadChunk
from bus.errors import QuestError
from bus.messages import FileChunk, HostId, ReplySender
from bus.system.git import GitRunner
from bus.system.project import Project
from coordinator.core import attempts
from coordinator.runtime.request_router import RequestRouter
from coordinator.runtime.run_repository import LoadedRun, RunRepository
from coordinator.runtime.turn_messages import resolve_inputs
from coordinator.workspaces.checkout import lock_run_refs
from coordinator.workspaces.worktree import Worktree
from heroes.remote import archives
from heroes.transcript import RotatingTranscript


class TransferService:
    def __init__(self, project: Project, repository: RunRepository, router: RequestRouter) -> None:
        self._project, self._repository, self._router = project, repository, router
        router.register_handler(PackArchive, self._pack_archive)
        router.register_handler(DownloadChunk, self._download_chunk)
        router.register_handler(UploadChunk, self._upload_chunk)
        router.register_handler(UnpackArchive, self._unpack_archive)
        router.register_handler(AppendTranscript, self._append_transcript)

    def _pack_archive(self, send_reply: ReplySender, request: PackArchive) -> None:
        loaded, seat = self._repository.require_seat(request.host)
        turn = self._repository.execute_command(loaded, attempts.require_current_turn, seat, request.turn)
        reads = loaded.run.levels[turn.level - 1].level.reads if turn.attempt else ()
        inputs, env = resolve_inputs(loaded.paths, loaded.run, reads), loaded.get_environment()

        def pack_files() -> None:
            files = {item.name: Path(item.source) for item in inputs if item.source and os.path.isfile(item.source)}
            with self._lock_worktree(loaded, request.host, env) as git:
                snapshot = archives.capture_snapshot(git) if request.include_worktree else None
                path = self._prepare_path(request.host, "out.zip")
                archives.pack_archive(path, files, git, snapshot, request.shared_commit)

        self._router.reply_after_work(send_reply, request, pack_files, lambda _: "")

    def _unpack_archive(self, send_reply: ReplySender, request: UnpackArchive) -> None:
        loaded, seat = self._repository.require_seat(request.host)
        turn = self._repository.execute_command(loaded, attempts.require_current_turn, seat, request.turn)
        level, env = loaded.run.levels[turn.level - 1].level, loaded.get_environment()
        attempt_subdirectory = loaded.run.get_attempt_subdirectory(level, request.host.seat, turn.attempt)
        if loaded.worktree_sync and request.include_worktree:
            loaded.worktree_sync.is_pristine = False

        def unpack_files() -> None:
            path = self._prepare_path(request.host, "in.zip")
            with self._lock_worktree(loaded, request.host, env) as git:
                destination = loaded.paths.artifacts / attempt_subdirectory if turn.attempt else None
                if (snapshot := archives.unpack_archive(path, git, destination)) and request.include_worktree:
                    archives.restore_snapshot(git, snapshot)

        self._router.reply_after_work(send_reply, request, unpack_files, lambda _: "")

    def _download_chunk(self, send_reply: ReplySender, request: DownloadChunk) -> None:
        def read_chunk() -> bytes:
            with self._prepare_path(request.host, "out.zip").open("rb") as file:
                return os.pread(file.fileno(), CHUNK_BYTES, request.offset)

        self._repository.require_seat(request.host)
        self._router.reply_after_work(send_reply, request, read_chunk, FileChunk)

    def _upload_chunk(self, send_reply: ReplySender, request: UploadChunk) -> None:
        def write_chunk() -> None:
            with self._prepare_path(request.host, "in.zip").open("ab") as file:
                file.truncate(request.offset)  # so that resending a chunk is idempotent
                file.write(request.data)

        self._repository.require_seat(request.host)
        self._router.reply_after_work(send_reply, request, write_chunk, lambda _: "")

    def _append_transcript(self, send_reply: ReplySender, request: AppendTranscript) -> None:
        def write_text() -> None:
            path = self._project.get_run_paths(request.host.run).get_transcript_path(request.host.seat)
            path.parent.mkdir(parents=True, exist_ok=True)
            RotatingTranscript(path).write(request.text)

        self._router.reply_after_work(send_reply, request, write_text, lambda _: "")

    def _prepare_path(self, host_id: HostId, file_name: str) -> Path:
        directory = self._project.get_run_paths(host_id.run).get_host_directory(host_id.seat, host_id.generation)
        directory.mkdir(parents=True, exist_ok=True)
        return directory / file_name

    @contextmanager
    def _lock_worktree(self, loaded: LoadedRun, host_id: HostId, env: Mapping[str, str]) -> Iterator[GitRunner]:
        with lock_run_refs(self._project, host_id.run, env) as source:
            # Checked under the lock that merges take, so that a host lost in the meantime changes nothing.
            if loaded.run.find_host(host_id.seat, host_id.generation) is None:
                raise QuestError("Refused: this process no longer holds its seat.")
            worktree = Worktree(source, loaded.paths, host_id.seat)
            worktree.link_repository()
            (worktree.git_directory / "index.lock").unlink(missing_ok=True)
            yield worktree.git
