"""The operator page of `flawline watch`. It does no work unless a browser asks."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from flawline.live.events import EventLog
from flawline.live.panel import Panel
from flawline.live.settings import Levels, OperatorPage
from flawline.web.app import file_route, page_app
from flawline.web.operator.routes import Routes
from flawline.web.server import Server

if TYPE_CHECKING:
    from flawline.runtime.spec import Spec

PORT = 8750
LAST_WORD = 0.7  # seconds, in which an open page asks for the state once or twice
_FILES = ("page.css", "page.js", "common.js", "banner.js", "cameras.js", "events.js", "dialog.js")


class OperatorServer(Server):
    def __init__(
        self, settings: OperatorPage, panel: Panel, log: EventLog, spec: "Spec", levels: Mapping[str, Levels]
    ) -> None:
        self._routes = Routes(panel, log, spec, levels)
        files = [file_route(f"/{name}", __name__, name) for name in _FILES]
        app = page_app([file_route("/", __name__, "page.html"), *files, *self._routes.all()], settings.token)
        super().__init__(app, settings.host, settings.port, usual_port=PORT)

    def close(self) -> None:
        """An open page first hears the last state, or it would go offline unaware of a stop in the last frame."""
        if time.monotonic() - self._routes.asked_at < 5 * LAST_WORD:
            time.sleep(LAST_WORD)
        super().close()
