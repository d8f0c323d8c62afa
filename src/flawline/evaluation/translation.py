"""Whether a translator works: in numbers, and on a sheet to look at."""

from collections.abc import Callable

import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.transforms.functional import to_pil_image
from torchvision.utils import make_grid

from flawline.support.device import generator
from flawline.synthesis.fusion import fuse
from flawline.synthesis.gan import CycleGAN, Domain
from flawline.synthesis.gan.batch import draw, inputs_of, translate
from flawline.synthesis.gan.domain import pick
from flawline.synthesis.gan.losses import VISIBLE, contrast, hide
from flawline.synthesis.gan.pool import batches, to_bytes

SAMPLE = 96
NEARER = 0.75  # A generator has learnt if it leaves at most this share of an untrained one's distance.
KEPT = 0.7  # With less of the defects' contrast left, it erases them.
COLLAPSE = 0.1  # So little of the inputs' variety left is a collapse.
COLUMNS = 9


def distance(features: Tensor, real: Tensor) -> float:
    """Squared maximum mean discrepancy under a Gaussian kernel as wide as the real features' spread.

    Unlike the Frechet distance, it is unbiased on small samples, so it can fall just below zero.
    """
    features, real = features.cpu().double(), real.cpu().double()
    width = torch.pdist(real).square().mean().clamp(min=1e-12)
    pairs = torch.pdist(features), torch.pdist(real), torch.cdist(features, real)
    first, second, across = (torch.exp(-pair.square() / width).mean() for pair in pairs)
    return float(first + second - 2 * across)


def variety(images: Tensor, labels: Tensor) -> Tensor:
    """How far images lie from their class's mean: one image per class is a collapse too."""
    groups = (images[labels == label] for label in labels.unique())
    return torch.stack([(group - group.mean(0)).abs().sum() for group in groups]).sum()


@torch.no_grad()
def assess(
    gan: CycleGAN, source: Domain, target: Domain, embed: Callable[[Tensor], Tensor]
) -> dict[str, float | bool]:
    """Set the generator against an untrained one, on the same source images. `target` should be new to it.

    What is measured is the generator's whole output, before any real backdrop is put around the defect.
    """
    untrained = CycleGAN(gan.settings, gan.classes, target.images.shape[1], gan.seed, gan.device)
    # Use only classes that the source has. For the others the input is a real image, which a generator that
    # just copies would get right.
    labels = source.classes.repeat(SAMPLE)[:SAMPLE]
    parts = []
    for batch, rng in batches(source, target, labels, gan.device):
        inputs = inputs_of(gan, batch, rng)
        outputs = [each.translate(inputs.images, batch.labels, "target") for each in (untrained, gan)]
        parts.append((inputs.images, inputs.masks, *outputs))
    given, masks, before, after = map(torch.cat, zip(*parts, strict=True))
    rows = torch.randperm(len(target.labels), generator=generator("assess"))[:SAMPLE]
    # Hide the defects' areas in all the images, real ones too. Otherwise a generator could score well by
    # erasing its defects.
    holes = masks * (source.masks is not None)

    def features_of(images: Tensor) -> Tensor:
        hidden = hide(images, holes[: len(images)])
        return torch.cat([embed(batch) for batch in hidden.split(8)])

    real = features_of(target.pixels(rows, gan.device))
    plain, start, end = (distance(features_of(images), real) for images in (given, before, after))
    measured: dict[str, float | bool] = {
        "distance_source": plain,
        "distance_untrained": start,
        "distance_translated": end,
        "unlearnt": end >= min(start, NEARER * start),
        "collapsed": bool(variety(after, labels) < COLLAPSE * variety(given, labels)),
    }
    # Absolute, since a bright scratch may rightly become a dark tear.
    brought, left = contrast(given, masks).abs(), contrast(after, masks).abs()
    if (visible := brought > VISIBLE).any():
        measured["contrast_kept"] = float((left / brought)[visible].median())
    return measured | {"erases": measured.get("contrast_kept", 1) < KEPT}


@torch.no_grad()
def sheet(gan: CycleGAN, source: Domain, target: Domain, k: float | None) -> Image.Image:
    """One example a column, the source's classes in turn. With `k`, also as Eq. 8 fuses them at epoch 10."""
    labels, rng = source.classes.repeat(COLUMNS)[:COLUMNS], generator("sheet")
    batch = draw(source, pick(source.labels, labels, rng), target, labels, rng, gan.device)
    inputs = inputs_of(gan, batch, rng)
    translated = gan.translate(inputs.images, batch.labels, "target")
    final = translate(gan, batch, inputs)
    rows = {
        "real": batch.real,
        "source": batch.source,
        "cut out": inputs.images if gan.settings.paste else None,
        "translated": translated,
        "cycled": gan.translate(translated, batch.labels, "source"),
        "laid in": final if gan.settings.paste else None,
        "mask": None if source.masks is None else inputs.masks.expand_as(final),
        "fused": fuse(batch.real, final, 10, k) if k else None,
    }
    return _page({caption: images for caption, images in rows.items() if images is not None})


def _page(rows: dict[str, Tensor]) -> Image.Image:
    grid = to_pil_image(make_grid(to_bytes(torch.cat(list(rows.values()))), COLUMNS, pad_value=255))
    letters = max(14, grid.width // 70)  # The report scales the sheet to its own width.
    page = Image.new("RGB", (5 * letters + 2 + grid.width, grid.height), "white")
    page.paste(grid, (page.width - grid.width, 0))
    for row, caption in enumerate(rows):
        middle = (row + 0.5) * grid.height / len(rows)
        ImageDraw.Draw(page).text((4, middle), caption, "black", anchor="lm", font_size=letters)
    return page
