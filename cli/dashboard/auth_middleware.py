"""Rejects requests from other users of the machine and from other origins, and sets the security headers."""

import re

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cli.dashboard.one_time_tokens import TokenValidator

_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)  # any port, to allow tunnels
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class AuthMiddleware:
    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token, self._validator = app, token, TokenValidator(token)
        self._cookie_name = f"quest-{port}"  # browsers share cookies between all ports of a host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        error_message, extra_headers = None, dict(_SECURITY_HEADERS)
        if not _LOOPBACK_HOST.fullmatch(host):  # prevents DNS rebinding
            error_message = "The Host header must be 127.0.0.1 or localhost."
        elif origin not in (None, f"http://{host}"):
            error_message = "The dashboard rejects cross-origin requests."
        elif self._validator.accept_token(request.query_params.get("token", "")):
            extra_headers["Set-Cookie"] = f"{self._cookie_name}={self._token}; Path=/; HttpOnly; SameSite=Strict"
        elif not self._validator.accept_token(request.cookies.get(self._cookie_name, "")):
            error_message = "This needs the dashboard's token. Run `quest dashboard`, and open the URL that it prints."
        elif origin is None and request.method not in ("GET", "HEAD"):  # a cookie alone does not rule out CSRF
            error_message = f"A {request.method} request needs an Origin header."

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(extra_headers)
                headers.setdefault("Cache-Control", "no-cache" if "etag" in headers else "no-store")
            await send(message)

        app = PlainTextResponse(error_message, 403) if error_message else self._app
        await app(scope, receive, send_with_headers)
