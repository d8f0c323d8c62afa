"""Prediction beside Ultralytics YOLO26n-cls and the papers' networks."""

import os
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import av
import numpy as np
import timm
import torch
from common import command
from PIL import Image
from steps import Figures, seconds

import flawline
from flawline.data.sample.belt import belt_image
from flawline.models.nets.base import to_unit
from flawline.runtime.session import open_session

PEER = Path(__file__).with_name("peer_yolo.py")
PICTURES = 100
ROUNDS = 3  # The sides take turns, so that a busy moment does not fall on one alone.


def yolo(work: Path) -> tuple[Path, Path]:
    """The peer's Python and its ONNX model."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(work))
    python, model = work / "yolo/bin/python", work / "yolo26n-cls.onnx"
    if not model.exists():
        command("uv", "venv", "--clear", "--python", sys.executable, work / "yolo")
        packages = "ultralytics", "onnx", "onnxruntime", "onnxslim"
        command("uv", "pip", "install", "--compile-bytecode", "--python", python, *packages, cwd=work)
        command(python, PEER, "export", model.with_suffix(".yaml"), cwd=work)
    return python, model


def _in_turns(**sides) -> Figures:
    rounds = [{name: side() for name, side in sides.items()} for _ in range(ROUNDS)]
    return {name: 1000 * statistics.median(each[name] for each in rounds) for name in sides}


@torch.inference_mode()
def _pytorch(nets: list[torch.nn.Module], image: Image.Image, side: int) -> None:
    pixels = to_unit(torch.tensor(np.asarray(image.resize((side, side), Image.Resampling.BILINEAR)))[None])
    for net in nets:
        net(pixels)


def belt(model_file: Path, tiles: list[Path], work: Path) -> dict[str, Figures]:
    python, theirs = yolo(work)
    model, resnet = flawline.load(model_file), [timm.create_model("resnet34", num_classes=3).eval()]
    arrays = [np.asarray(Image.open(path).convert("RGB")) for path in tiles[:32]]
    frame = np.vstack([np.hstack(arrays[row : row + 8]) for row in range(0, 32, 8)])

    def peer(array: np.ndarray, repeats: int) -> float:
        Image.fromarray(array).save(work / "input.png")
        return float(
            subprocess.check_output(
                [python, PEER, "array", theirs, work / "input.png", str(repeats)]
            ).split()[-1]
        )

    def sides(array: np.ndarray, repeats: int) -> dict:
        network = partial(model.read, model.session, model.spec.geometry.views(array)[0].pixels)
        return {
            "flawline_ms": lambda: seconds(lambda: model.predict(array), repeats),
            "network_only_ms": lambda: seconds(network, repeats),
            "yolo_ms": lambda: peer(array, repeats),
        }

    (folder := work / "jpegs").mkdir(exist_ok=True)
    for index in range(5000):
        (folder / f"{index}.jpg").write_bytes(tiles[index % len(tiles)].read_bytes())

    def commands(path: Path) -> dict:
        return {
            "flawline_ms": lambda: command("flawline", "predict", model_file, path)[0],
            "yolo_ms": lambda: command(python, PEER, "files", theirs, path)[0],
        }

    def paper() -> float:
        return seconds(lambda: _pytorch(resnet, Image.fromarray(arrays[0]), 256), 15)

    results = {
        "one tile": _in_turns(**sides(arrays[0], 300), resnet34_ms=paper),
        "2048x1024 frame": _in_turns(**sides(frame, 10)),
        "one file, start to exit": _in_turns(**commands(tiles[0])),
        "5,000 files, start to exit": {name: 1000 * side() for name, side in commands(folder).items()},
    }
    for figures in results.values():
        figures |= {
            f"times_{peer}": figures[f"{peer}_ms"] / figures["flawline_ms"]
            for peer in ("yolo", "resnet34")
            if f"{peer}_ms" in figures
        }
    return results


def metal(model_file: Path, image: Path) -> Figures:
    """All attributes of one file, decoding included on both sides."""
    model = flawline.load(model_file)
    nets = [
        timm.create_model("inception_v4", num_classes=len(head.classes)).eval() for head in model.spec.heads
    ]
    figures = _in_turns(
        flawline_ms=lambda: seconds(lambda: model.predict(image), 30),
        inception_ms=lambda: seconds(lambda: _pytorch(nets, Image.open(image).convert("RGB"), 224), 3),
    )
    return figures | {"times_inception": figures["inception_ms"] / figures["flawline_ms"]}


def _detecting_peer(work: Path, height: int, width: int) -> Path:
    """YOLO26n for detection, as ONNX for images of this size."""
    file = work / f"yolo26n-{height}x{width}.onnx"
    if not file.exists():
        command(yolo(work)[0], PEER, "export-detection", file.with_suffix(".yaml"), height, width, cwd=work)
    return file


def _with_ratio(figures: Figures) -> Figures:
    return figures | {"times_yolo": figures["yolo_ms"] / figures["flawline_ms"]}


def detector(model_file: Path, work: Path) -> Figures:
    """A whole frame with its findings, against YOLO26n's detection network alone on the same pixels."""
    peer_file = _detecting_peer(work, 1024, 2048)
    model, frame = flawline.load(model_file), belt_image("tear", np.random.default_rng(0), (2048, 1024))
    peer = open_session(peer_file.read_bytes(), peer_file.name, model.threads, "cpu")
    pixels = np.repeat(frame[None, None], 3, 1).astype(np.float32) / 255
    figures = _in_turns(
        flawline_ms=lambda: seconds(lambda: model.predict(frame), 10),
        yolo_ms=lambda: seconds(lambda: peer.run(None, {"images": pixels}), 10),
    )
    return _with_ratio(figures)


def detector_commands(model_file: Path, work: Path) -> dict[str, Figures]:
    """From start to exit. Both sides inspect 1920x1080 pixels of each picture."""
    python, theirs, rng = yolo(work)[0], _detecting_peer(work, 1088, 1920), np.random.default_rng(0)
    (photos := work / "4k").mkdir(exist_ok=True)
    photo = Image.fromarray(belt_image("tear", rng, (3840, 2160))).convert("RGB")
    for index in range(PICTURES):
        photo.save(photos / f"{index}.jpg", quality=90)
    video = _moving_belt(work / "1080p.mp4", belt_image("tear", rng, (1920, 2160)))
    ours = {
        "predict, 4K JPEGs": (photos, ["predict", model_file, photos, "--scale", 0.5]),
        "watch, 1080p H.264": (video, ["watch", model_file, video, "--dry-run"]),
    }
    results = {}
    for name, (source, words) in ours.items():
        own, peer = command("flawline", *words)[0], command(python, PEER, "detect", theirs, source)[0]
        results[name] = _with_ratio({"flawline_ms": 1000 * own / PICTURES, "yolo_ms": 1000 * peer / PICTURES})
    return results


def _moving_belt(file: Path, belt: np.ndarray) -> Path:
    with av.open(str(file), "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "veryfast"})
        stream.width, stream.height = 1920, 1080
        for index in range(PICTURES):
            view = np.roll(belt, 40 * index, 0)[:1080]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(view, "gray")))
        container.mux(stream.encode())
    return file
