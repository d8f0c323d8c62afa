"""A scripted model, pictures that drive it, and a watch that runs on a thread."""

import io
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import av
import numpy as np
import projects
from PIL import Image
from scipy import ndimage

from flawline.live.frames import Frame, Trouble
from flawline.live.health import Health
from flawline.live.inspector import Inspector
from flawline.live.levels import resolve_levels
from flawline.live.loop import Watch
from flawline.live.panel import LINES, Panel
from flawline.live.settings import Camera, read_settings
from flawline.runtime.geometry import Geometry
from flawline.runtime.model import Model
from flawline.runtime.results import Finding, Prediction, Verdict
from flawline.runtime.spec import Head, Spec
from flawline.web.operator import OperatorServer

TILE = 64
TEAR, CRACK = 250, 5  # grey levels of the defects
UNSURE, UNFAMILIAR = 130, 180  # grey levels of the belt
_noise = np.random.default_rng(0)


def belt(*spots, level=80, size=(320, 192)):
    """A noisy belt. A spot is (x, y, grey) or (x, y, grey, half of its side)."""
    image = _noise.integers(level - 12, level + 12, size[::-1], dtype=np.uint8)
    for x, y, grey, *half in spots:
        r = half[0] if half else 8
        image[max(0, y - r) : max(0, y + r), max(0, x - r) : max(0, x + r)] = grey
    return image


class ScriptedModel:
    """White is a tear and black a crack.

    A window of `tiles` needs 150 such pixels, and is sure of 256. A `detector` boxes each patch tightly.
    """

    viewing = Model.viewing

    def __init__(self, mode="tiles", classes=("tear", "crack", "perfect"), delay=0.0, white=None, **head):
        self.delay = delay
        head = {"normal": classes[2], "severity": classes[:2] if head.get("normal", True) else []} | head
        geometry = Geometry(mode=mode, colour=False, size=(TILE, TILE), tile=TILE, white=white)
        heads = [Head(name="damage", classes=classes, **head)]
        self.spec = Spec(task="belt", geometry=geometry, heads=heads, stride=16, version="scripted-1")

    def inspect(self, image):
        time.sleep(self.delay)
        geometry, size = self.spec.geometry, image.shape[::-1]
        classes, side, mode = self.spec.heads[0].classes, round(TILE / geometry.scale), geometry.mode
        left, top, right, bottom = geometry.kept(*size)
        inside, mask = np.zeros(image.shape, bool), geometry.mask(*size)
        inside[top:bottom, left:right] = True if mask is None else mask
        masks = {classes[0]: inside & (image > 225), classes[1]: inside & (image < 30)}
        find = _patches if mode == "detector" else _windows
        findings = [f for label, mask in masks.items() for f in find(label, mask, side)]
        level, blank = np.median(image[::8, ::8]), bool(image.std() < 1)
        status = "unfamiliar" if blank or level > 155 else "unsure" if level > 105 else "ok"
        verdict = Verdict(findings[0].label if findings else classes[2], 0.9, "ok", {})
        heat = np.asarray(Image.fromarray(np.float32(masks[classes[0]] | masks[classes[1]])).reduce(16))
        findings = [] if mode == "whole" else findings
        note = "the image is unlike the training images in light: it is brighter" if level > 155 else ""
        return Prediction("", status, {"damage": verdict}, note, blank, findings, (heat * 4).clip(0, 1))


def _patches(label, mask, side):
    for rows, columns in ndimage.find_objects(ndimage.label(mask)[0]):
        box = (columns.start, rows.start, columns.stop, rows.stop)
        yield Finding(
            label,
            1.0,
            box,
            ((box[0] + box[2]) // 2, (box[1] + box[3]) // 2),
            score=min(1, mask[rows, columns].sum() / 256),
        )


def _windows(label, mask, side):
    starts = [sorted({*range(0, max(n - side, 0), side // 2), max(n - side, 0)}) for n in mask.shape]
    for top in starts[0]:
        for left in starts[1]:
            ys, xs = np.nonzero(mask[top : top + side, left : left + side])
            if len(xs) >= 150:
                box = (left, top, min(left + side, mask.shape[1]), min(top + side, mask.shape[0]))
                middle = np.hypot(xs - int(xs.mean()), ys - int(ys.mean())).argmin()  # on the defect itself
                point = left + int(xs[middle]), top + int(ys[middle])
                yield Finding(label, min(1, len(xs) / 256), box, point)


def write_video(path, frames, codec="ffv1", **options):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = "gray" if codec == "ffv1" else "yuv420p"
        for image in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "gray")))
        container.mux(stream.encode())
    return path


def torn():
    return belt((99, 99, TEAR))


def write_frames(folder, frames, first=0):
    folder.mkdir(exist_ok=True)
    for number, image in enumerate(frames, first):
        Image.fromarray(image).save(folder / f"{number}.png")
    return folder


class Line:
    """One camera's inspection, a frame at a time, with no threads and no outputs."""

    def __init__(self, model, recording=True, **camera):
        self.health = health = Health(Camera(source="belt.mp4", **camera), recording)
        self.panel, self.events, self._index = Panel([health], "model", 1, LINES), [], itertools.count()
        self.panel.listeners.append(lambda m: m["type"] == "defect" and self.events.append(m))
        self._inspector = Inspector(model, health, self.panel, resolve_levels(model.spec, {}), False)

    def show(self, images, skipped=0):
        """Returns the new defects. `skipped` frames are dropped before each image."""
        before = len(self.events)
        for image in images:
            index = next(self._index)
            self._inspector.take(Frame(image, index, index / 25, skipped=skipped))
        return self.events[before:]

    def disconnect(self):
        self._inspector.take(Trouble("lost", "the stream ended"))

    def acknowledge(self):
        assert self.panel.stops
        self.panel.acknowledge(self.panel.stops)


until = partial(projects.until, seconds=20)


class Running:
    """A watch on its own thread. A camera is a source, or a camera's settings."""

    def __init__(self, folder, *cameras, model=None, out=None, kind=Watch, **values):
        cameras = [camera if isinstance(camera, dict) else {"source": camera} for camera in cameras]
        values = {"cameras": cameras, "events": folder / "log", "page": {"port": 0}} | values
        (folder / "watch.yaml").write_text(json.dumps(values, default=str))
        self.log, self.out, self.said = values["events"], out or io.StringIO(), []
        settings = read_settings(folder / "watch.yaml")
        self.watch = kind(model or ScriptedModel(), settings, self.out, self.said.append, OperatorServer)
        self.panel = self.watch.panel
        self.future = ThreadPoolExecutor(1).submit(self.watch.run)

    def finish(self):
        self.summary = self.future.result(30)["cameras"]
        return self

    def stop(self):
        self.watch.stop.set()
        return self.finish()

    def lines(self, kind):
        lines = map(json.loads, self.out.getvalue().splitlines())
        return [line for line in lines if line["type"] == kind]

    def labels(self, kind):
        return [line["label"] for line in self.lines(kind)]

    def state(self):
        return self.panel.status()["state"]

    def inspected(self):
        return self.panel.cameras[0].inspected
