"""Base classes for fakes of external services: an HTTP server on an ephemeral loopback port."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_POLL_INTERVAL_SECONDS = 0.05  # bounds the latency of `shutdown`


class LoopbackServer(ThreadingHTTPServer):
    """Serves requests in a background thread for the duration of a `with` block."""

    def __init__(self, handler_class, path=""):
        super().__init__(("127.0.0.1", 0), handler_class)
        self.url = f"http://127.0.0.1:{self.server_port}{path}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(_POLL_INTERVAL_SECONDS,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class QuietRequestHandler(BaseHTTPRequestHandler):
    def read_body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def send_text(self, status, text, headers=None):
        body = text.encode()
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
