"""The messages that only a remote host uses."""

from msgspec import Struct

from bus.messages import Acknowledgement, FileChunk, HostId, Request

CHUNK_BYTES = 4 * 1024 * 1024


class RemoteHostConfig(Struct):
    """Everything that a worker is given. It holds nothing from the user's environment."""

    host: HostId
    endpoint: str
    server_public_key: bytes
    public_key: bytes
    secret_key: bytes
    coordinator_project_root: str
    project_subdirectory: str  # within the repository
    setup_command: str | None


class SendHeartbeat(Request[Acknowledgement]):
    """Answered within about a second, and then sent again at once."""

    host: HostId
    turn: int
    process_token: str  # distinguishes processes that Dask started with the same config
    hostname: str
    pid: int


class AppendTranscript(Request[Acknowledgement]):
    host: HostId
    text: str


class PackArchive(Request[Acknowledgement]):
    """Prepare a download of the turn's inputs and, optionally, the worktree's changes since `shared_commit`."""

    is_long_poll = True
    host: HostId
    turn: int
    include_worktree: bool
    shared_commit: str | None


class DownloadChunk(Request[FileChunk]):
    host: HostId
    offset: int


class UploadChunk(Request[Acknowledgement]):
    host: HostId
    offset: int
    data: bytes


class UnpackArchive(Request[Acknowledgement]):
    """Apply the uploaded archive: the turn's artifacts and, optionally, the worktree."""

    is_long_poll = True
    host: HostId
    turn: int
    include_worktree: bool
