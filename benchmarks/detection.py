"""The detector's held-out scores on one data set, over several seeds.

    python benchmarks/detection.py PROJECT TASK [--seeds 0 1 2] [--marks 3] [--folds 1] [--set KEY=VALUE ...] [--peer FOLDER]

PROJECT comes from `flawline init`. The folds, training, thresholds and metrics are those of `dvc repro`,
without the final model. With --marks 0 no real defect is trained on, as after `init --good`, and the real ones
only test. With --peer, the same folds are written out for peer_yolo_detection.py and peer_anomalib.py instead.
"""

import argparse
import json
import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import command
from PIL import Image
from sklearn.metrics import roc_auc_score

from flawline.config.params import load_task
from flawline.data.prepared import Prepared, Roles
from flawline.evaluation import summary
from flawline.evaluation.heldout import HeldOut
from flawline.models.heldout import IMAGES, MADE
from flawline.models.training import plan
from flawline.models.training.run import Training
from flawline.support.layout import Files

SHOWN = ["defect_average_precision", "defect_auroc", "macro_f1", "caught", "false_alarms", "peak_on_defect"]
SHOWN += ["shipped_caught", "shipped_false_alarms", "shipped_macro_f1", "first_fold_auroc"]


def with_marks(roles: Roles, data: Prepared, marks: int, seed: int) -> Roles:
    """The fold with all its sound training images, and a random few of the marked ones."""
    marked = [row for row in roles.train if row in data.defects]
    chosen = np.random.default_rng([seed, *roles.test]).choice(marked, marks, replace=False)
    return replace(roles, train=np.union1d(roles.train[~data.damaged[roles.train]], chosen))


def score(
    name: str, data: Prepared, seed: int, marks: int | None, settings: dict, folds: int | None
) -> dict[str, float]:
    if marks is not None:  # What `init --good` would have written.
        settings = {"data.good": True, "train.detector.narrow": False} | settings
    task, records, seconds = load_task(name, settings | {"train.seed": seed}), [], []
    for roles in plan.folds(task, data)[:folds]:
        roles = with_marks(roles, data, marks, seed) if marks is not None else roles
        training, start = Training(task, data, roles, task.method), time.process_time()
        scorer = training.scorer()
        seconds.append(time.process_time() - start)
        tested = {IMAGES: scorer.images(roles.test, with_support=True), MADE: scorer.made(roles.test)}
        records.append(tested | scorer.validation_record(roles))
    held = HeldOut.pool(records, 0, task, data)
    found = summary.metrics(held, task, data, scorer.net.stride, None)
    first = held.images[np.arange(len(records[0][IMAGES]))]  # To set beside a peer that is too slow for all.
    found["first_fold_auroc"] = roc_auc_score(first.truth != held.shipped.normal_index, first.score)
    found |= {f"shipped_{key}": value for key, value in found.get("at_shipped_threshold", {}).items()}
    return {key: found[key] for key in SHOWN if key in found} | {
        "cpu_seconds_a_fold": float(np.mean(seconds))
    }


def write_folds(name: str, data: Prepared, folder: Path) -> None:
    """In YOLO's layout, with a box round each defect. The peer trains on the validation images too."""
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True)
    for row in range(len(data.images)):
        image, lines = Image.fromarray(data.pages(row)[0].squeeze()), []
        image.save(folder / f"images/{row}.png")
        for defect in data.defects.get(row, []):
            corners = np.reshape(defect.box, (2, 2)) / image.size
            lines.append("0 {} {} {} {}\n".format(*corners.mean(0), *np.ptp(corners, axis=0)))
        (folder / f"labels/{row}.txt").write_text("".join(lines))
    tests = [roles.test.tolist() for roles in plan.folds(load_task(name), data)]
    (folder / "folds.json").write_text(json.dumps({"tests": tests, "damaged": data.damaged.tolist()}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument("task")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--marks", type=int, help="train each fold on only this many marked images")
    parser.add_argument("--folds", type=int, help="only the first so many")
    parser.add_argument("--set", nargs="+", default=[], help="settings, with values in JSON")
    parser.add_argument("--peer", type=lambda name: Path(name).resolve(), help="a new folder")
    options = parser.parse_args()
    os.chdir(options.project)
    if not Files(options.task).splits.exists():
        command("dvc", "repro", f"split@{options.task}")
    data = Prepared.load(Files(options.task))
    if options.peer:
        write_folds(options.task, data, options.peer)
        return
    settings = [pair.split("=") for pair in options.set]
    for seed in options.seeds:
        figures = score(
            options.task,
            data,
            seed,
            options.marks,
            {key: json.loads(value) for key, value in settings},
            options.folds,
        )
        print(f"seed {seed}:", ", ".join(f"{key} {value:.4f}" for key, value in figures.items()), flush=True)


if __name__ == "__main__":
    main()
