"""Ultralytics YOLO26n on the folds that detection.py wrote. It runs in an environment of its own: it is AGPL.

    python benchmarks/peer_yolo_detection.py FOLDER CPU_SECONDS_A_FOLD [yolo26n.pt]

Without weights it starts from scratch. An image's score is that of its surest box.
"""

import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", OMP_NUM_THREADS="1")

import numpy as np
from PIL import Image
from sklearn.metrics import average_precision_score, roc_auc_score
from ultralytics import YOLO
from ultralytics.engine import trainer

folder, seconds = Path(sys.argv[1]).resolve(), float(sys.argv[2])
start_from = sys.argv[3] if len(sys.argv) > 3 else "yolo26n.yaml"
folds = json.loads((folder / "folds.json").read_text())
paths = [str(folder / f"images/{row}.png") for row in range(len(folds["damaged"]))]
size = Image.open(paths[0]).size
trainer.time = SimpleNamespace(
    **vars(time) | {"time": time.process_time}
)  # Other work takes none of its budget.

scores = np.zeros(len(paths))
for fold, test in enumerate(folds["tests"]):
    training = [path for row, path in enumerate(paths) if row not in test]
    (folder / "train.txt").write_text("\n".join(training))
    (folder / "val.txt").write_text(
        "\n".join(training[:2])
    )  # It insists on some. Its last weights are scored.
    (folder / "data.yaml").write_text(
        json.dumps({"train": "train.txt", "val": "val.txt", "names": ["defect"]})
    )
    shape = {"imgsz": -(-max(size) // 32) * 32, "rect": max(size) > 1.5 * min(size)}
    quiet = {"plots": False, "verbose": False, "project": folder, "name": f"fold-{fold}", "exist_ok": True}
    YOLO(start_from).train(
        data=folder / "data.yaml", time=seconds / 3600, workers=0, cache="ram", **shape, **quiet
    )
    model = YOLO(folder / f"fold-{fold}/weights/last.pt")
    for row in test:
        [result] = model.predict(paths[row], conf=1e-6, imgsz=shape["imgsz"], verbose=False)
        scores[row] = max(result.boxes.conf.tolist(), default=0)
    ranking = np.array(folds["damaged"])[test], scores[test]
    print(
        f"Fold {fold}: AP {average_precision_score(*ranking):.3f}, AUROC {roc_auc_score(*ranking):.3f}",
        flush=True,
    )
ranking = folds["damaged"], scores
print(f"All folds: AP {average_precision_score(*ranking):.3f}, AUROC {roc_auc_score(*ranking):.3f}")
