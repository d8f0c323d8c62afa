"""Proof that the ONNX file answers as the PyTorch model does."""

from collections.abc import Sequence
from pathlib import Path

import torch

import flawline
from flawline.models.export.shipped import Shipped
from flawline.support.errors import FlawlineError

TOLERANCE = 1e-3


@torch.no_grad()
def check_parity(shipped: Shipped, file: Path, paths: Sequence[str]) -> float:
    """The largest difference in any probability or class map, starting from raw files. Raises if it is too large."""
    model, largest = flawline.load(file), 0.0
    names = [f"{head.name}_{kind}" for head in shipped.spec.heads for kind in ("probabilities", "map")]
    for path in paths:
        pixels = model.spec.geometry.views(path)[0].pixels
        # The last piece has the uneven edges.
        image = model.spec.layout.cut(pixels)[-1][None]
        expected = shipped(torch.tensor(image))
        for name, value in zip(names, model.session.run(names, {"image": image}), strict=True):
            gap = float(
                (expected[name] - torch.from_numpy(value)).abs().max()
                / expected[name].abs().max().clamp(min=1)
            )
            if not gap <= TOLERANCE:  # True for NaN too.
                raise FlawlineError(
                    f"The ONNX model differs from the trained one by {gap:.2g} in {name}, on {path}."
                )
            largest = max(largest, gap)
    return largest
