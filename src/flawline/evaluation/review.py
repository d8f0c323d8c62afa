"""Checking a task's translator."""

from pathlib import Path

import numpy as np
import torch

from flawline.config.task import Network
from flawline.evaluation.translation import assess, sheet
from flawline.models.nets.backbone import Backbone
from flawline.models.nets.finetuned import embedding
from flawline.support import atomic
from flawline.synthesis.borrow import Borrower
from flawline.synthesis.gan import CycleGAN

FAULTS = {
    "unlearnt": "The translator has learnt little: its images are hardly nearer yours than an untrained one's.",
    "erases": "The translator fades the defects that it should keep.",
    "collapsed": "The translator has collapsed: its output hardly depends on its input.",
}
POINTS = 40  # of each curve


@torch.no_grad()
def review(borrower: Borrower, gan: CycleGAN, images: np.ndarray, picture: Path) -> dict:
    """Save a sheet of examples, and return the measures of quality. `gan` was trained on `images`."""
    task, data = borrower.task, borrower.data
    unseen = np.setdiff1d(np.arange(len(data.images)), images)
    held_out = len(data.tiles_of(unseen)) > 1
    target = borrower.target(unseen if held_out else images)
    with atomic.replacing(picture) as draft:
        sheet(gan, borrower.source, target, task.translate.k if task.method == "joint" else None).save(draft)
    backbone = Backbone(Network().backbone, data.geometry.channels, 16, True, task.weights).eval()
    quality = assess(gan, borrower.source, target, lambda batch: embedding(backbone(batch.cpu())))
    faults = [message for key, message in FAULTS.items() if quality[key]]
    for fault in faults:
        print(f"Warning: {fault} See {picture}.")
    return {**quality, "held_out": held_out, "faults": faults, "curves": curves(gan)}


def curves(gan: CycleGAN) -> dict[str, tuple[list[int], list[float]]]:
    """For each loss: some steps, and its mean over the stretch that ends at each."""
    points = {}
    for name, losses in gan.curves.items():
        stretches = np.array_split(losses, min(POINTS, len(losses)))
        ends = np.cumsum([len(stretch) for stretch in stretches]).tolist()
        points[name] = ends, [float(stretch.mean()) for stretch in stretches]
    return points
