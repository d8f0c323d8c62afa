"""What every page is built from: its files, its JSON requests, and one form of error."""

import json
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import PurePath
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from flawline.config.base import S, parse
from flawline.support.errors import FlawlineError
from flawline.web.access import Access

MAX_BODY = 1_000_000
# Not asked of the system: the registry of some Windows PCs calls a script plain text, and browsers then refuse it.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}


def page_app(routes: Sequence[BaseRoute], token: str | None = None, max_body: int = MAX_BODY) -> Starlette:
    """The routes behind the access rules. A `FlawlineError` becomes status 400 with `{"error": message}`."""
    handlers = dict.fromkeys((FlawlineError, HTTPException, ClientDisconnect), _error_reply)
    return Starlette(
        routes=routes,
        middleware=[Middleware(Access, token=token)],
        exception_handlers=handlers,
        max_body_size=max_body,
    )


def file_route(path: str, package: str, name: str) -> Route:
    """Serves an HTML, script or style file of a package."""
    content = files(package).joinpath(name).read_bytes()
    return Route(path, Response(content, media_type=_TYPES[PurePath(name).suffix]), methods=["GET"])


def post_route(path: str, section: type[S], act: Callable[[S], Any]) -> Route:
    """Checks the JSON body as a `section`, calls `act` on a worker thread, and sends its result as JSON."""

    async def endpoint(request: Request) -> Response:
        try:
            body = await request.json()
        except (ValueError, RecursionError) as error:
            raise FlawlineError(f"{path}: the request is not JSON") from error
        return json_reply(await run_in_threadpool(act, parse(section, body, path)))

    return Route(path, endpoint, methods=["POST"])


def query_of(request: Request, section: type[S]) -> S:
    """The part of the address after `?`, checked as a `section`."""
    return parse(section, dict(request.query_params), request.url.path)


def json_reply(value: Any, status: int = 200) -> Response:
    """As ASCII: Starlette's own JSON reply fails on a file name that is not UTF-8."""
    return Response(json.dumps(value), status, media_type="application/json")


def _error_reply(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_reply({"error": error.detail}, error.status_code)
    return json_reply({"error": str(error)}, 400)
