"""Who may read a page, and who may change what is behind it."""

import base64
import hmac
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flawline.live.settings import is_loopback

# On every reply that does not set its own. They keep other sites from framing a page or embedding its pictures.
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_ASK_FOR_LOGIN = {"WWW-Authenticate": 'Basic realm="Flawline", charset="UTF-8"'}


class Access:
    """Middleware. With a token, every request needs it as its password. Without one, only this PC may ask."""

    def __init__(self, app: ASGIApp, token: str | None = None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["type"] == "lifespan":  # the server's own start and end, which is no request
            return await self._app(scope, receive, send)
        answer = self._refusal(scope["method"], Headers(scope=scope)) or self._app
        await answer(scope, receive, send_with_headers)

    def _refusal(self, method: str, headers: Headers) -> JSONResponse | None:
        host = headers.get("Host", "")
        if self._token:
            if not hmac.compare_digest(_password(headers), self._token.encode()):
                return JSONResponse({"error": "Give the token as the password"}, 401, _ASK_FOR_LOGIN)
        # Another site can point its own name at 127.0.0.1, but the browser then sends that name.
        elif not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
            return JSONResponse({"error": "Open this page as 127.0.0.1 or localhost"}, 403)
        if method in ("GET", "HEAD"):
            return None
        # Another site cannot send this content type without our consent, nor hide its origin.
        content_type = headers.get("Content-Type", "").partition(";")[0].strip().lower()
        origin = headers.get("Origin", f"http://{host}").partition("://")[2]
        if content_type != "application/json" or origin != host:
            return JSONResponse({"error": "Changes are taken only as JSON from this page"}, 403)
        return None


def _password(headers: Headers) -> bytes:
    scheme, _, login = headers.get("Authorization", "").partition(" ")
    try:
        return base64.b64decode(login).partition(b":")[2] if scheme == "Basic" else b""
    except ValueError:
        return b""
