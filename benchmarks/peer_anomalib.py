"""anomalib's PaDiM or PatchCore, with its defaults, fitted on the sound images of our folds.

    python benchmarks/detection.py PROJECT TASK --peer FOLDER
    PEER_PYTHON benchmarks/peer_anomalib.py FOLDER padim|patchcore [--folds 1] [--backbone resnet18]

Run it in an environment of its own, with anomalib installed. It prints AUROC and processor times.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from anomalib.models import Padim, Patchcore
from PIL import Image
from sklearn.metrics import roc_auc_score
from torchvision.transforms.v2.functional import to_dtype, to_image

MODELS = {"padim": Padim, "patchcore": Patchcore}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--folds", type=int, help="only the first so many")
    parser.add_argument("--backbone", help="in place of the default one")
    options = parser.parse_args()
    folds = json.loads((options.folder / "folds.json").read_text())
    damaged = np.array(folds["damaged"])

    def image(row: int) -> torch.Tensor:
        picture = Image.open(options.folder / f"images/{row}.png").convert("RGB")
        return to_dtype(to_image(picture), torch.float32, scale=True)[None]

    for test in folds["tests"][: options.folds]:
        torch.manual_seed(0)
        peer = MODELS[options.model](**({"backbone": options.backbone} if options.backbone else {}))
        start = time.process_time()
        peer.model.train()  # As anomalib's own training step: the network collects features, then `fit` sums them up.
        for row in np.setdiff1d(np.flatnonzero(~damaged), test):
            peer.model(peer.pre_processor(image(row)))
        peer.fit()
        fitting = time.process_time() - start

        peer.model.eval()
        scores, seconds = [], []
        for row in test:
            start = time.process_time()
            scores.append(float(peer.model(peer.pre_processor(image(row))).pred_score))
            seconds.append(time.process_time() - start)
        auroc = roc_auc_score(damaged[test], scores)
        print(
            f"AUROC {auroc:.4f}, fitted in {fitting:.0f} s, {1000 * np.median(seconds):.0f} ms an image",
            flush=True,
        )


if __name__ == "__main__":
    main()
