"""A client of the HTTP server that opencode always runs on loopback. It has the state that ACP omits."""

import json
from base64 import b64encode
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from typing import Any

import psutil

SERVER_ERRORS = (OSError, HTTPException, LookupError, TypeError, ValueError, psutil.Error)
_TIMEOUT_SECONDS = 10


class OpencodeServer:
    def __init__(self, pid: int, credentials: str) -> None:
        self._port = _find_listening_port(pid)
        authorization = f"Basic {b64encode(credentials.encode()).decode()}"
        self._headers = {"Authorization": authorization, "Content-Type": "application/json"}

    def request_json(self, path: str, method: str = "GET", body: object = None) -> Any:
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=_TIMEOUT_SECONDS)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), self._headers)
            if (response := connection.getresponse()).status != 200:
                raise HTTPException(f"{method} {path} returned status {response.status}")
            return json.load(response)

    def read_usage_totals(self, session_id: str) -> tuple[int, float]:
        """Return the tokens and the cost of a session and its subagents."""
        path = f"/session/{session_id}"
        sessions = [self.request_json(path), *self.request_json(f"{path}/children")]
        usages = [session["tokens"] for session in sessions]
        tokens = sum(usage[key] for usage in usages for key in ("input", "output", "reasoning"))
        tokens += sum(sum(usage["cache"].values()) for usage in usages)
        return tokens, sum(session["cost"] for session in sessions)


def _find_listening_port(pid: int) -> int:
    root = psutil.Process(pid)  # may be a launcher, or a wrapper around one
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):  # a short-lived child, such as git
            for connection in process.net_connections("tcp4"):
                if connection.status == psutil.CONN_LISTEN:
                    return connection.laddr.port
    raise LookupError(f"process {pid} has no listening TCP port")
