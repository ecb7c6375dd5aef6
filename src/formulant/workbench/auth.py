"""Authentication and security headers. Any web page in the user's browser can send requests."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from formulant.report.html import CONTENT_SECURITY_POLICY

MAX_UPLOAD_BYTES = 200_000_000
_MAX_FORM_BYTES = 1_000_000
_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_SECURITY_POLICY}; script-src 'self' blob:;"
    " connect-src 'self'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class AuthMiddleware:
    """The token starts every path. A cookie would also be sent to this machine's other ports."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app = app
        self._token = token
        self._hosts = (f"127.0.0.1:{port}", f"localhost:{port}")
        self._one_time_paths: dict[str, str] = {}

    def create_one_time_path(self, path: str) -> str:
        """Redirect to `path` once, since all users can read a browser's command line."""
        one_time_path = f"/{secrets.token_urlsafe()}"
        self._one_time_paths[one_time_path] = path
        return one_time_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        await (self._intercept(scope) or self._app)(scope, receive, send_with_headers)

    def _intercept(self, scope: Scope) -> Response | None:
        headers, method = Headers(scope=scope), scope["method"]
        if headers.get("host") not in self._hosts:
            return PlainTextResponse("The workbench answers only at its printed address.", 403)
        server_origin = f"http://{headers['host']}"
        # Browsers name the origin of whatever could change something.
        if (
            headers.get("origin", server_origin if method in ("GET", "HEAD") else None)
            != server_origin
        ):
            return PlainTextResponse("The request came from another page.", 403)
        if path := self._one_time_paths.pop(scope["path"], None):
            return RedirectResponse(path)
        token = scope["path"].removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(token.encode(), self._token.encode()):
            return PlainTextResponse("Open the whole address that `formulant ui` printed.", 403)
        if "transfer-encoding" in headers:
            return PlainTextResponse("A request must state its length.", 411)
        limit = MAX_UPLOAD_BYTES if method == "PUT" else _MAX_FORM_BYTES
        if int(headers.get("content-length", 0)) > limit:
            return PlainTextResponse(f"The limit is {limit // 10**6} MB.", 413)
        return None
