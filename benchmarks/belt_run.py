"""A detector from one camera's sound frames alone, tested on hours that it never saw.

    python benchmarks/belt_run.py FRAMES --roi 150,0,810,540 --belt 240 720 [--seeds 0 1 2] [--source PATH]

FRAMES holds images named by time, as 20260201_012303.jpg. Each seed holds out another third of the hours, runs
`flawline init --good` and `dvc repro` on the rest, and tests the shipped model at its own threshold.
"""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

import numpy as np
from common import command, project
from PIL import Image
from rips import Box, notched, ripped, sunlit

import flawline
from flawline.runtime.model import Model
from flawline.runtime.results import Prediction


def trained(folder: Path, frames: list[Path], options: list[str], settings: dict) -> Model:
    (folder / "frames").mkdir()
    for frame in frames:
        (folder / "frames" / frame.name).write_bytes(frame.read_bytes())
    home = project(folder / "project", "--data", folder / "frames", "--good", *options, settings=settings)
    command("dvc", "repro", cwd=home)
    return flawline.load(home / "models/task/model.onnx")


def found_in(prediction: Prediction, box: Box) -> bool:
    left, top, right, bottom = np.array(box) + np.array([-8, -8, 8, 8])
    return any(
        left <= each.point[0] <= right and top <= each.point[1] <= bottom for each in prediction.findings
    )


def tested(model: Model, frames: list[Path], belt: list[int], dice: random.Random) -> dict[str, int]:
    counts = dict.fromkeys(
        ["frames", "alarms", "alarms in sun", "unfamiliar", "rips found", "torn edges found"], 0
    )
    for path in frames:
        frame = Image.open(path).convert("RGB")
        (torn, rip), (bitten, notch) = ripped(frame, *belt, dice), notched(frame, *belt, dice)
        plain, in_sun, with_rip, with_notch = model.predict([frame, sunlit(frame, dice), torn, bitten])
        counts["frames"] += 1
        counts["alarms"] += bool(plain.findings)
        counts["alarms in sun"] += bool(in_sun.findings)
        counts["unfamiliar"] += plain.status == "unfamiliar"
        counts["rips found"] += found_in(with_rip, rip)
        counts["torn edges found"] += found_in(with_notch, notch)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=lambda name: Path(name).resolve())
    parser.add_argument("--belt", type=int, nargs=2, required=True, help="the columns that are always belt")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], help="settings, with values in JSON")
    parser.add_argument("--keep", type=Path, help="a folder to leave the projects in")
    options, for_init = parser.parse_known_args()
    settings = {key: json.loads(value) for key, value in (pair.split("=") for pair in options.set)}
    frames = sorted(options.frames.glob("*.jpg"))
    _, hours = np.unique([frame.name[:11] for frame in frames], return_inverse=True)
    for seed in options.seeds:
        test = [frame for frame, hour in zip(frames, hours, strict=True) if hour % 3 == seed % 3]
        with tempfile.TemporaryDirectory() as scratch:
            folder, start = Path(tempfile.mkdtemp(dir=options.keep or scratch)), time.perf_counter()
            model = trained(
                folder, sorted(set(frames) - set(test)), for_init, settings | {"train.seed": seed}
            )
            seconds = time.perf_counter() - start
        print(
            f"seed {seed}: {seconds:.0f} s,",
            tested(model, test, options.belt, random.Random(seed)),
            flush=True,
        )


if __name__ == "__main__":
    main()
