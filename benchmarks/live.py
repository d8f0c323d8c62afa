"""`flawline watch`: the time from frame to coil, and memory over a long video."""

import asyncio
import io
import json
import queue
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

import flawline
from flawline.data.sample.belt import belt_image
from flawline.live.frames import Frame, Source
from flawline.live.loop import Watch
from flawline.live.settings import Camera, read_settings
from flawline.runtime.model import Model
from flawline.web.operator import OperatorServer

STOP_COIL = 0
CLIP = 400  # frames in the loop of the long video: more than the test for a frozen camera remembers


def latency(model: Path, alarms: int = 300, size: tuple[int, int] = (2048, 1024)) -> dict[str, float]:
    """From a decoded frame to the stop's arrival at a Modbus server, with the log and the page running."""
    loaded = flawline.load(model)
    image = _alarming(loaded, size)
    with tempfile.TemporaryDirectory() as scratch, _plc() as (port, changes):
        (folder := Path(scratch, "frames")).mkdir()
        coils = {"stop_coil": STOP_COIL, "buzzer_coil": 1, "fault_coil": 2, "heartbeat_register": 0}
        settings = read_settings(
            None,
            [str(folder)],
            camera={"line_scan": False},  # separate pictures: each holds a new defect
            alarms={label: {"stop": 0} for label in loaded.spec.severity},
            modbus={"host": "127.0.0.1", "port": port, **coils},
            events=Path(scratch, "log"),
        )
        watch = _Timed(loaded, settings, io.StringIO(), lambda _: None, OperatorServer)
        watch.image, watch.alarms, watch.changes = image, alarms, changes
        watch.run()
    inference, delays = float(np.median(watch.inference)), np.array(watch.delays)
    return {
        "inference_ms": 1e3 * inference,
        "inference_p99_ms": 1e3 * float(np.percentile(watch.inference, 99)),
        "median_ms": 1e3 * float(np.median(delays)),
        "p99_ms": 1e3 * float(np.percentile(delays, 99)),
        "p99_frame_times": float(np.percentile(delays, 99)) / inference,
    }


def soak(
    model: Path, minutes: float = 20, size: tuple[int, int] = (1280, 720), fps: int = 25
) -> dict[str, float]:
    """Resident memory of the command after 5%, 50% and 95% of a video, and its peak. Linux only."""
    frames = round(minutes * 60 * fps)
    marks = {"start_mb": 0.05, "middle_mb": 0.5, "end_mb": 0.95}
    figures: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        video = _long_video(Path(scratch), frames, size, fps)
        command = [
            sys.executable,
            "-m",
            "flawline",
            "watch",
            str(Path(model).resolve()),
            video,
            "--every-frame",
        ]
        start = time.perf_counter()
        with subprocess.Popen(
            command, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as process:
            for line in map(json.loads, process.stdout):
                for name, share in marks.items():
                    if line["type"] == "frame" and line["frame"] == int(share * frames):
                        figures[name], figures["peak_mb"] = _memory(process.pid)
                if line["type"] == "summary":
                    figures |= {
                        "frames": line["cameras"][0]["inspected"],
                        "alarms": line["cameras"][0]["alarms"],
                    }
            if process.wait():
                raise RuntimeError(process.stderr.read().decode())
    return figures | {"frames_per_second": frames / (time.perf_counter() - start)}


class _Timed(Watch):
    """Its camera shows a defect, waits for the coil, acknowledges, and shows the next."""

    image: np.ndarray
    alarms: int
    changes: queue.Queue[float]

    def source(self, camera: Camera) -> Source:
        self.inference: list[float] = []
        self.delays: list[float] = []
        for index in range(self.alarms):
            image = self.image.copy()
            image[0, :2].flat[:2] = divmod(index % 65536, 256)  # or the camera counts as frozen
            start = time.perf_counter()
            self._model.inspect(image)  # in turn with the alarms, so that both meet the same load
            self.inference.append(time.perf_counter() - start)
            start = time.perf_counter()
            yield Frame(image, index, None)
            self.delays.append(self.changes.get(timeout=30) - start)
            time.sleep(0.1)  # the snapshot is written
            self.panel.acknowledge(self.panel.stops)
            self.changes.get(timeout=30)


def _alarming(model: Model, size: tuple[int, int]) -> np.ndarray:
    for seed in range(10):
        image = belt_image("tear", np.random.default_rng(seed), size)
        image = np.dstack([image] * 3) if model.spec.geometry.colour else image
        if model.inspect(image).findings:
            return image
    raise RuntimeError("The model finds nothing on ten torn belts")


@contextmanager
def _plc() -> Iterator[tuple[int, queue.Queue[float]]]:
    """A server's port, and the time of each change of its stop coil."""
    changes: queue.Queue[float] = queue.Queue()
    stopped = False

    def trace(sending: bool, pdu: Any) -> Any:
        nonlocal stopped
        # Function 5 writes a coil; its answer leaves once the coil is set.
        if sending and pdu.function_code == 5 and pdu.address == STOP_COIL and pdu.bits[0] != stopped:
            stopped = pdu.bits[0]
            changes.put(time.perf_counter())
        return pdu

    async def serve() -> ModbusTcpServer:
        bits = [[SimData(0, values=[False] * 16, datatype=DataType.BITS)] for _ in range(2)]
        words = [[SimData(0, count=8, values=0, datatype=DataType.REGISTERS)] for _ in range(2)]
        server = ModbusTcpServer(
            SimDevice(id=1, simdata=(*bits, *words)), address=("127.0.0.1", 0), trace_pdu=trace
        )
        await server.serve_forever(background=True)
        return server

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(serve())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield server.transport.sockets[0].getsockname()[1], changes
    finally:
        asyncio.run_coroutine_threadsafe(server.shutdown(), loop).result()
        loop.call_soon_threadsafe(loop.stop)


def _long_video(folder: Path, frames: int, size: tuple[int, int], fps: int) -> Path:
    """A belt that goes round. One turn is encoded, and its packets are repeated."""
    width, height = size
    rng = np.random.default_rng(0)
    belt = np.concatenate([belt_image(label, rng, (width, CLIP * 4)) for label in ("tear", "crack")])
    with av.open(folder / "belt.mkv", "w") as container:
        stream = container.add_stream("libx264", fps, {"preset": "ultrafast", "crf": "26"})
        stream.width, stream.height = size
        packets = []
        for index in range(min(CLIP, frames)):
            image = belt.take(np.arange(height) + 8 * index, axis=0, mode="wrap")
            packets += stream.encode(av.VideoFrame.from_ndarray(image, "gray"))
        packets += stream.encode()
        for index in range(frames):
            original = packets[index % CLIP]
            packet = av.Packet(bytes(original))
            packet.stream, packet.time_base, packet.is_keyframe = (
                stream,
                Fraction(1, fps),
                original.is_keyframe,
            )
            packet.pts = packet.dts = index
            container.mux(packet)
    return folder / "belt.mkv"


def _memory(pid: int) -> list[float]:
    """Resident megabytes, now and at the peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return [int(re.findall(rf"{key}:\s+(\d+)", status)[0]) * 1024 / 1e6 for key in ("VmRSS", "VmHWM")]
