"""The requests behind the operator page."""

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from PIL import Image
from pydantic import AwareDatetime, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from flawline.config.base import Section, parse
from flawline.live import corrections
from flawline.live.events import Event, EventLog, Row, as_stored
from flawline.live.history import correction_of
from flawline.live.levels import gives_places, main_head
from flawline.live.panel import Message, Panel
from flawline.live.settings import Levels
from flawline.live.snapshots import jpeg
from flawline.support.errors import FlawlineError
from flawline.web.app import json_reply, post_route, query_of
from flawline.web.operator.pictures import outlines, thumbnail
from flawline.web.operator.views import View, Views

if TYPE_CHECKING:
    from flawline.runtime.spec import Spec

PAGE = 50  # events
PATIENCE = 10.0  # seconds for the recorder to write a frame that an operator has answered for
_LASTING = {"Cache-Control": "private, max-age=3600"}  # for a picture whose address names the event's time

Number = Annotated[int, Field(ge=0, lt=2**63)]  # SQLite takes no larger


class _Filter(Section):
    before: Number | None = None  # an event's number
    camera: str | None = None
    level: Literal["stop", "warn", "fault", "none"] | None = None
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None


class _Stops(Section):
    stops: list[int]


class _Shown(Section):
    view: str


class _Logged(Section):
    event: Number
    time: str | None = None  # guards against a new log, in which the number is another event's


class _Answer(Section):
    label: str
    box: tuple[int, int, int, int] | None = None


class _EventAnswer(_Logged, _Answer):
    pass


class _ViewAnswer(_Shown, _Answer):
    pass


class Routes:
    def __init__(self, panel: Panel, log: EventLog, spec: "Spec", levels: Mapping[str, Levels]) -> None:
        self._panel, self._log, self._spec, self._levels = panel, log, spec, levels
        self._views = Views(panel.cameras)
        self.asked_at = -math.inf  # when a browser last asked for the state

    def all(self) -> list[Route]:
        return [
            Route("/api/state", self._state),
            post_route("/api/acknowledge", _Stops, self._acknowledge),
            # Live pictures.
            Route("/api/live/{camera:int}", self._live),
            Route("/live/{camera:int}.jpg", self._live_picture),
            Route("/view/{view}.jpg", self._full_picture),
            post_route("/api/hold", _Shown, self._hold),
            post_route("/api/report", _ViewAnswer, self._report),
            # The event log.
            Route("/api/cameras", self._camera_names),
            Route("/api/events", self._events),
            Route("/api/events/{event}", self._event),
            Route("/snapshot/{event}.jpg", self._snapshot),
            Route("/tile/{event}.jpg", self._thumbnail),
            post_route("/api/correct", _EventAnswer, self._correct),
            post_route("/api/undo", _Logged, self._undo),
        ]

    def _state(self, request: Request) -> Response:
        self.asked_at = time.monotonic()
        try:
            events = [self._listed(event) for event in self._log.recent(PAGE)]
        except FlawlineError:  # the state says so, and it and the Acknowledge button must still show
            events = []
        head = main_head(self._spec)
        model = {
            "task": self._spec.task,
            "classes": head.classes,
            "normal": head.normal,
            "places": gives_places(self._spec),
        }
        return json_reply(self._panel.status() | model | {"events": events})

    def _acknowledge(self, asked: _Stops) -> Message:
        self._panel.acknowledge(asked.stops)
        return {}

    def _live(self, request: Request) -> Response:
        view = self._views.newest(request.path_params["camera"])
        return json_reply(view and self._described(view))

    def _live_picture(self, request: Request) -> Response:
        key = request.query_params.get("view")
        view = self._views.find(key) if key else self._views.newest(request.path_params["camera"])
        return Response(_still_kept(view).preview, media_type="image/jpeg")

    def _full_picture(self, request: Request) -> Response:
        """The very bytes that a correction of this view would keep."""
        view = _still_kept(self._views.find(request.path_params["view"]))
        return Response(jpeg(Image.fromarray(view.inspected.snapshot.image)), media_type="image/jpeg")

    def _hold(self, asked: _Shown) -> Message:
        return self._described(_still_kept(self._views.hold(asked.view)))

    def _report(self, answer: _ViewAnswer) -> Message:
        """A live frame becomes an event only now that it has an answer, so Cancel leaves nothing behind."""
        view = _still_kept(self._views.find(answer.view))
        corrections.check_answer(self._spec, answer.label, answer.box)
        if not view.event:  # else an earlier try failed
            frame, snapshot, seen = view.inspected
            event = Event(view.camera, "report", "", "none", self._panel.model, seen, **frame.place())
            view.event = self._panel.raise_event(event, snapshot)
        deadline = time.monotonic() + PATIENCE
        while not (self._log.get(view.event) or {}).get("snapshot"):
            if time.monotonic() > deadline:
                raise FlawlineError(f"The picture cannot be written to {self._log.folder}")
            time.sleep(0.02)
        return self._save(view.event, answer)

    def _described(self, view: View) -> Message:
        snapshot = view.inspected.snapshot
        height, width = snapshot.image.shape[:2]
        return {
            "view": view.key,
            "camera": view.camera,
            "time": view.inspected.time,
            "size": (width, height),
            "inspected": snapshot.inspected,
            "outlines": outlines(snapshot.findings, self._levels),
        }

    def _camera_names(self, request: Request) -> Response:
        """Those of earlier runs too."""
        running = [health.camera.name for health in self._panel.cameras]
        return json_reply(list(dict.fromkeys(running + self._log.cameras())))

    def _events(self, request: Request) -> Response:
        wanted = query_of(request, _Filter)
        try:
            since, until = (as_stored(each) if each else None for each in (wanted.since, wanted.until))
        except OverflowError as error:
            raise FlawlineError("That time is out of range") from error
        events = self._log.find(PAGE + 1, **(wanted.model_dump() | {"since": since, "until": until}))
        return json_reply(
            {"events": [self._listed(event) for event in events[:PAGE]], "more": len(events) > PAGE}
        )

    def _listed(self, event: Row) -> Message:
        listed = {column: value for column, value in event.items() if column != "findings"}
        return listed | {"pictured": bool(corrections.picture_of(self._log.folder, event))}

    def _event(self, request: Request) -> Response:
        event = self._addressed(request)
        answer = correction_of(self._log.folder, event) if event["correction"] else None
        drawn = {
            "outlines": outlines(corrections.findings_of(event), self._levels),
            "box": answer.box if answer else corrections.box_of(event),
        }
        return json_reply(self._listed(event) | drawn)

    def _snapshot(self, request: Request) -> Response:
        return Response(self._picture(self._addressed(request)).read_bytes(), media_type="image/jpeg")

    def _thumbnail(self, request: Request) -> Response:
        event = self._addressed(request)
        small = thumbnail(self._picture(event), corrections.box_of(event))
        return Response(small, media_type="image/jpeg", headers=_LASTING if request.query_params else None)

    def _correct(self, answer: _EventAnswer) -> Message:
        return self._save(self._row(answer)["id"], answer)

    def _save(self, number: int, answer: _Answer) -> Message:
        tile = corrections.correct(self._log, self._spec, number, answer.label, answer.box)
        return {"event": number, "saved": tile.relative_to(self._log.folder).as_posix()}

    def _undo(self, asked: _Logged) -> Message:
        corrections.undo(self._log, self._row(asked)["id"])
        return {}

    def _addressed(self, request: Request) -> Row:
        return self._row(parse(_Logged, request.path_params, request.url.path))

    def _row(self, asked: _Logged) -> Row:
        event = self._log.get(asked.event)
        if not event or asked.time not in (None, event["time"]):
            raise HTTPException(404, f"Event {asked.event} is not in the log")
        return event

    def _picture(self, event: Row) -> Path:
        picture = corrections.picture_of(self._log.folder, event)
        if not picture or not picture.is_file():
            raise HTTPException(404, f"The picture of event {event['id']} is not kept")
        return picture


def _still_kept(view: View | None) -> View:
    """Never another frame in its place."""
    if not view:
        raise HTTPException(404, "That picture is no longer kept")
    return view
