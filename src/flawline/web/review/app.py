"""The review page's addresses."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from flawline.config.base import Section
from flawline.support.layout import Files
from flawline.web.app import file_route, json_reply, page_app, post_route, query_of
from flawline.web.review import editing, gallery, pictures, settings, threshold
from flawline.web.review.cards import card_of
from flawline.web.review.desk import Desk

MAX_BODY = 32_000_000  # Room for the ids of as many images as a task may have.
_KEEP = {"Cache-Control": "private, max-age=604800, immutable"}  # A picture's address changes with its file.


class _Cards(Section):
    ids: str  # With commas between them.
    ask: bool = False


def review_app(desk: Desk, token: str | None = None) -> Starlette:
    def listing(request: Request) -> Any:
        return gallery.listing(query_of(request, gallery.Filter), desk.catalogue, desk.opinions)

    def cards(request: Request) -> Any:
        wanted, catalogue = query_of(request, _Cards), desk.catalogue
        items = catalogue.get(wanted.ids.split(","))
        return [card_of(item, catalogue, desk.opinions, ask=wanted.ask) for item in items]

    def picture(request: Request) -> Response:
        [item] = desk.catalogue.get([request.path_params["id"]])
        make = pictures.thumbnail if "small" in request.query_params else pictures.full
        return Response(make(item.file), media_type="image/jpeg", headers=_KEEP)

    def report(_: Request) -> Response:
        if not (file := Files(desk.name).report).exists():
            raise HTTPException(404, "There is no report yet")
        return HTMLResponse(file.read_bytes())

    static = [file.name for file in (files(__package__) / "static").iterdir()]
    routes = [
        file_route("/", __package__, "static/page.html"),
        *(
            file_route(f"/{name}", __package__, f"static/{name}")
            for name in static
            if name.endswith((".js", ".css"))
        ),
        Route("/report", report),
        Route("/api/picture/{id}", picture),
        _get("/api/state", lambda _: desk.state()),
        _get("/api/progress", lambda _: desk.progress()),
        _get("/api/gallery", listing),
        _get("/api/cards", cards),
        _get("/api/advice", lambda _: settings.advice(desk.catalogue)),
        _get("/api/threshold", lambda _: threshold.chart(desk.catalogue.task)),
        post_route("/api/edit", editing.Change, desk.edit),
        post_route("/api/undo", editing.Undo, desk.undo),
        post_route("/api/settings", settings.Settings, desk.configure),
        _button("/api/reload", desk.look_for_more),
        _button("/api/retrain", desk.models.retrain),
        _button("/api/stop", desk.models.stop),
        _button("/api/compare", desk.models.compare),
        _button("/api/promote", desk.models.promote),
        _button("/api/back", desk.models.go_back),
    ]
    return page_app(routes, token, MAX_BODY)


def _get(path: str, answer: Callable[[Request], Any]) -> Route:
    return Route(path, lambda request: json_reply(answer(request)))


def _button(path: str, act: Callable[[], None]) -> Route:
    return post_route(path, Section, lambda _: act())
