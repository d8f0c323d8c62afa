"""Commands that improve a trained task: the review page, and putting a model in use."""

import os
import sys
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from flawline.live import EVENTS
from flawline.support.errors import FlawlineError, some

if TYPE_CHECKING:
    from flawline.project.promotion.comparison import Comparison

USUAL_PORT = 8751
TaskName = Annotated[str | None, Argument(help="The task's name.", show_default="the only one")]


def review(
    task: TaskName = None,
    events: Annotated[
        Path | None, Option(help="The folder in which `watch` keeps its events.", show_default=str(EVENTS))
    ] = None,
    add: Annotated[
        list[Path] | None, Option(help="A folder of new images to label. Repeat for several.")
    ] = None,
    host: Annotated[str, Option(help="Beyond loopback, set FLAWLINE_TOKEN too.")] = "127.0.0.1",
    port: Annotated[int | None, Option(show_default=f"{USUAL_PORT}, or a free one")] = None,
    token: Annotated[str | None, Option(envvar="FLAWLINE_TOKEN", hidden=True)] = None,
) -> None:
    """Open the page for marking images, setting the threshold and retraining."""
    from flawline.config.base import parse
    from flawline.live.settings import OperatorPage
    from flawline.web.review.app import review_app
    from flawline.web.review.desk import Desk
    from flawline.web.server import Server

    parse(OperatorPage, {"host": host, "port": port, "token": token}, "Options")
    for folder in filter(None, [events, *(add or [])]):
        if not folder.is_dir():
            raise FlawlineError(f"{folder} is not a folder.")
    name = _task(task, first_of_many=True)
    with Desk(name, events or EVENTS, add or []) as desk:
        server = Server(review_app(desk, token), host, port, usual_port=USUAL_PORT)
        print(
            f"Reviewing {name} at {server.url} (Ctrl-C ends it; every edit is saved as you make it).",
            flush=True,
        )
        if sys.stdout.isatty() and _has_screen():
            webbrowser.open(server.url)
        server.wait()


def promote(
    task: TaskName = None,
    anyway: Annotated[bool, Option("--anyway", help="Without comparing it.")] = False,
    back: Annotated[bool, Option("--back", help="Go back to the model that was in use before.")] = False,
) -> None:
    """Put the newest model in use, unless it does worse than the one in use. Then the exit status is 1."""
    from flawline.project.promotion.in_use import Promotion
    from flawline.support.layout import Files

    name = _task(task)
    promotion = Promotion(name)
    if back:
        promotion.go_back()
    else:
        promotion.sync_production_model()
        newest, status = promotion.newest().spec.version, promotion.status()
        if anyway or status["in_use"] in (None, status["newest"]):
            promotion.promote(newest)
        else:
            _show(comparison := promotion.compare())
            if comparison.objections:
                print(
                    f"Version {status['in_use']} stays in use. To promote {status['newest']}, give --anyway."
                )
                raise Exit(1)
            promotion.promote(comparison.version)
    print(
        f"Version {promotion.status()['in_use']} is in use: {Files(name).in_use}. Start `watch` on that file."
    )


def _show(comparison: "Comparison") -> None:
    width = max((len(count.what) for count in comparison.counts), default=0)
    print(f"{'':{width}}  in use     new      of")
    for count in comparison.counts:
        print(f"{count.what:{width}}  {count.old:6}  {count.new:6}  {count.of:6}")
    print(*comparison.notes, *comparison.objections, sep="\n")


def _task(name: str | None, *, first_of_many: bool = False) -> str:
    from flawline.config.params import load_params, load_task

    names = list(load_params().tasks)
    if name is None and len(names) != 1:
        if not (names and first_of_many):
            raise FlawlineError(f"Name a task. params.yaml has: {some(names) or 'none'}.")
        print(f"No task was named, so this is the first. The others are: {some(names[1:])}.")
    return load_task(name or names[0]).name


def _has_screen() -> bool:
    """Without one, Python would start a text browser in this terminal."""
    return sys.platform != "linux" or bool(os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"})
