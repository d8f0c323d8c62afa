"""`flawline generate`: translated images with labels, for other tools."""

from pathlib import Path

import pandas as pd
import torch
from PIL import Image

from flawline.data.tables import save
from flawline.models.training import plan
from flawline.studies.setup import Variants
from flawline.support.errors import FlawlineError
from flawline.support.layout import MARKER, Files
from flawline.support.progress import Progress
from flawline.synthesis.borrow import Borrower
from flawline.synthesis.gan.pool import to_bytes, translations


def generate_images(name: str, out: Path, count: int) -> int:
    if out.exists() and any(out.iterdir()):
        raise FlawlineError(f"{out} is not empty. Choose a new folder with --out.")
    variants = Variants(name)
    task, data = variants.task, variants.data
    if not task.source.paths:
        raise FlawlineError(f"{name} has no source to translate. Set source.paths in params.yaml.")
    borrower, images, progress = Borrower(task, data), plan.final(task, data).train, Progress(1)
    if task.method == "joint":
        if not (file := Files(name).joint_translator).exists():
            raise FlawlineError(f"{name} trains its translator with its model. Run `dvc repro train@{name}`.")
        gan = borrower.load(file)
    else:
        gan = borrower.translator(
            images, lambda step, total, _: progress.update(0, "translator", step, total)
        )
    target = borrower.target(images)
    rows: list[dict[str, str]] = []
    (out / "images").mkdir(parents=True, exist_ok=True)
    for batch, translated in translations(
        gan, borrower.source, target, torch.repeat_interleave(target.classes, count)
    ):
        for pixels, label in zip(to_bytes(translated), batch.labels.tolist(), strict=True):
            rows.append(
                {"path": f"images/{len(rows):06d}.png", borrower.head.name: borrower.head.classes[label]}
            )
            image = Image.fromarray(pixels.permute(1, 2, 0).squeeze().numpy())
            side = image.width if data.geometry.mode == "whole" else data.geometry.tile
            image.resize((side, side), Image.Resampling.BICUBIC).save(out / rows[-1]["path"])
    save(pd.DataFrame(rows), out / "labels.csv")
    (out / MARKER).write_text("These images were made by `flawline generate`.\n")
    return len(rows)
