"""The way from sound frames to a promoted model: `init --good`, the review page and `promote`."""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
from common import command, configure
from PIL import Image
from steps import Figures

from flawline.data.sample.belt import photograph, random_scene
from flawline.support.threads import spread

SIZE = (640, 360)
CARDS = 48  # About a screenful.


def review_loop(work: Path, frames: int) -> Figures:
    """Seconds for each step. Training is cut short, since its time does not depend on these commands."""
    data, folder = work / "frames", work / "project"
    _write_frames(data, frames)
    figures = {
        "init --good": command("flawline", "init", folder, "--task", "task", "--data", data, "--good")[0]
    }
    configure(folder, {"train.detector.steps": 40, "split.folds": 2})
    for name, target in (("to split", "validate_splits"), ("train", "train"), ("to report", "report")):
        figures[f"dvc repro {name}"] = command("dvc", "repro", target, cwd=folder)[0]
    figures["first promote"] = command("flawline", "promote", cwd=folder)[0]

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        figures[name] = time.perf_counter() - start

    with timed("review starts"):
        server = subprocess.Popen(["flawline", "review"], cwd=folder, stdout=subprocess.PIPE, text=True)
        page = _Page(next(word for word in server.stdout.readline().split() if word.startswith("http")))
    try:
        with timed("gallery"):
            page.ask("state")
            ids = page.ask("gallery")["ids"]
            page.ask(f"cards?ids={','.join(ids[:CARDS])}")
        with timed(f"{CARDS} thumbnails"):
            list(spread(lambda each: page.fetch(f"picture/{each}?small"), ids[:CARDS]))
        with timed("threshold chart"):
            page.ask("threshold")
        with timed("call all sound"):
            page.ask("edit", {"ids": ids, "sound": True})
        with timed("one mark"):
            page.ask(
                "edit", {"ids": ids[:1], "size": SIZE, "mark": [{"label": "tear", "box": [9, 9, 90, 90]}]}
            )
    finally:
        server.terminate()
        server.wait()
    figures["dvc repro after edits"] = command("dvc", "repro", cwd=folder)[0]
    with timed("promote, comparing"):  # It may well refuse a model that was trained so briefly.
        subprocess.run(["flawline", "promote"], cwd=folder, capture_output=True, check=False)
    return figures


class _Page:
    def __init__(self, address: str) -> None:
        self._address, self._opener = address, build_opener(ProxyHandler({}))

    def fetch(self, name: str, body: dict | None = None) -> bytes:
        content = None if body is None else json.dumps(body).encode()
        request = Request(f"{self._address}api/{name}", content, {"Content-Type": "application/json"})
        with self._opener.open(request) as reply:
            return reply.read()

    def ask(self, name: str, body: dict | None = None) -> Any:
        return json.loads(self.fetch(name, body))


def _write_frames(folder: Path, count: int) -> None:
    """One generated belt, with a frame every 20 seconds."""
    folder.mkdir(parents=True)
    scene = random_scene(np.random.default_rng(0))

    def write(number: int) -> None:
        pixels, _ = photograph("perfect", scene, np.random.default_rng(number), SIZE)
        taken = datetime(2026, 3, 2, 6) + timedelta(seconds=20 * number)
        Image.fromarray(pixels).save(folder / f"{taken:%Y%m%d_%H%M%S}.jpg", quality=90)

    list(spread(write, range(count)))
