"""Flawline beside its peers, in one run: python benchmarks/run.py BELT_TILES_CSV [PART]..."""

import argparse
import functools
import json
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import gan
import inference
import live
import pandas as pd
import training
from commands import each_command
from common import busy_pc, command, cpu_seconds, project
from plain_resnet import plain_score
from review_loop import review_loop
from steps import Figures

from flawline.data.sample import write_belt, write_metal, write_steel


class Benchmarks:
    """Each public method is a part."""

    def __init__(self, labels: Path, work: Path) -> None:
        self._labels, self._work = labels, work
        self._tiles = [labels.parent / path for path in pd.read_csv(labels)["path"]]

    @functools.cached_property
    def _belt(self) -> tuple[Path, Figures]:
        """The default model, from raw files with empty caches."""
        folder = project(
            self._fresh("belt"),
            "--data",
            self._labels,
            "--target",
            "damage",
            "--group",
            "scene",
            "--fold",
            "fold",
        )
        taken, memory = command("dvc", "repro", cwd=folder)
        scores = json.loads((folder / "reports/task/metrics.json").read_text())["damage"]
        figures = {
            "seconds": taken,
            "peak_mb": memory,
            "no_op_seconds": command("dvc", "repro", cwd=folder)[0],
        }
        return folder / "models/task/model.onnx", figures | {"macro_f1": scores["macro_f1"]}

    def _fresh(self, name: str) -> Path:
        shutil.rmtree(self._work / name, ignore_errors=True)
        return self._work / name

    def predict(self) -> dict:
        return inference.belt(self._belt[0], self._tiles, self._work)

    def detect(self) -> dict:
        write_belt(data := self._fresh("marked"), 0, 12)
        results = {}
        for network in ("narrow", "wide"):
            settings = {"split.holdout": True, "image.scale": 1, "train.detector.steps": 160}
            settings["train.detector.narrow"] = network == "narrow"
            folder = project(self._fresh(network), "--data", data / "labels.csv", settings=settings)
            command("dvc", "repro", "export", cwd=folder)
            model = folder / "models/task/model.onnx"
            figures = {"2048x1024 frame": inference.detector(model, self._work)}
            figures |= inference.detector_commands(model, self._work)
            results |= {f"{network}, {name}": each for name, each in figures.items()}
        return results

    def watch(self) -> dict:
        return {
            "frame to coil": live.latency(self._belt[0]),
            "20 minutes of video": live.soak(self._belt[0], fps=5),
        }

    def train(self) -> dict:
        epoch, ours = training.epoch(self._tiles[:160]), self._belt[1]
        # Ten epochs for each of five folds, on four fifths of the images, and for a final model on all.
        plain = epoch["plain_ms_an_image"] / 1000 * 10 * 5 * len(self._tiles)
        return {
            "epoch": epoch,
            "raw files to model": ours | {"plain_seconds": plain, "times_plain": plain / ours["seconds"]},
        }

    def resnet(self) -> dict:
        return {"plain fine-tune": plain_score(self._labels)}

    def translate(self) -> dict:
        write_steel(self._fresh("steel"), 0, 48)
        source = "--source", self._work / "steel", "--map", "2=tear", "--map", "3=tear", "--map", "4=wear"
        settings = {"split.holdout": True, "split.find_groups": False, "translate.method": "translated"}
        folder = project(
            self._fresh("gan"), "--data", self._labels, "--target", "damage", *source, settings=settings
        )
        command("dvc", "repro", "validate_splits", cwd=folder)
        default, step = command("flawline", "stage", "translate", "task", cwd=folder)[0], gan.step_ratio()
        return {"paper step": step, "translator": {"seconds": default}}

    def metal(self) -> dict:
        write_metal(data := self._fresh("micrographs"), 0, 225, (2152, 1616))
        folder = project(self._fresh("metal"), "--data", data / "labels.csv", "--group", "specimen")
        taken, memory = command("dvc", "repro", cwd=folder)
        speed = inference.metal(folder / "models/task/model.onnx", next(data.glob("images/*")))
        return {"900 images of 2152x1616": {"seconds": taken, "peak_mb": memory}, "seven attributes": speed}

    def severstal(self) -> dict:
        """The plain script finds only exact copies, so our search for scenes is also given apart."""
        if not ((data := self._work / "strips") / "train.csv").exists():
            write_steel(data, 0, 12_568)
        script = Path(__file__).with_name("plain_severstal.py")
        # Before and after ours: the time to write 5 GB varies.
        before = command(sys.executable, script, data, self._fresh("severstal"))[0]
        folder = project(self._fresh("severstal"), "--data", data)
        to_label, memory = command("dvc", "repro", "label", cwd=folder)
        grouping, grouping_memory = command("dvc", "repro", "--single-item", "split@task", cwd=folder)
        after = command(sys.executable, script, data, self._fresh("severstal"))[0]
        self._fresh("severstal")
        taken, plain = to_label + grouping, (before + after) / 2
        figures = {"seconds": taken, "of_which_groups": grouping, "peak_mb": max(memory, grouping_memory)}
        return {"ingest to split": figures | {"plain_seconds": plain, "times_plain": plain / taken}}

    def stages(self) -> dict:
        return {f"{8 * scenes} images": each_command(self._fresh("stages"), scenes) for scenes in (30, 300)}

    def review(self) -> dict:
        return {f"{frames} frames": review_loop(self._fresh("review"), frames) for frames in (100, 2000)}

    def sample(self) -> dict:
        command("flawline", "init", folder := self._fresh("sample"))
        clock = shlex.join([sys.executable, str(Path(__file__).resolve().with_name("work_clock.py"))])
        stages = (folder / "dvc.yaml").read_text()
        (folder / "dvc.yaml").write_text(stages.replace("cmd: flawline", f"cmd: {clock}"))
        before = cpu_seconds()
        taken, memory = command("dvc", "repro", cwd=folder)
        figures = {"seconds": taken, "cpu_seconds": cpu_seconds() - before, "peak_mb": memory}
        work = pd.read_csv(folder / "work.csv", header=None)[1].sum()
        return {"dvc repro": figures | {"share_not_work": 1 - work / taken}}

    def busy(self) -> dict:
        """The sample, and its detector on a frame, while other programs use all the cores."""
        with busy_pc():
            results = self.sample()
            frame = inference.detector(self._work / "sample/models/belt/model.onnx", self._work)
        return results | {"2048x1024 frame": frame}


def main() -> None:
    parts = [name for name in vars(Benchmarks) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "labels", type=Path, help="256 px tiles, with the columns path, damage, scene and fold"
    )
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--work", type=Path, help="a scratch folder to keep, with the peer's environment")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (work := options.work or Path(scratch)).mkdir(exist_ok=True)
        benchmarks = Benchmarks(options.labels.resolve(), work.resolve())
        for part in options.parts or parts:
            for name, figures in getattr(benchmarks, part)().items():
                shown = (
                    f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}"
                    for key, value in figures.items()
                )
                print(f"{part}, {name}: {', '.join(shown)}", flush=True)


if __name__ == "__main__":
    main()
