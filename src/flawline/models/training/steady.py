"""Teaching a linear head to ignore what a camera's faults do to the statistics that it reads.

Dust or dim light moves every tile's statistics in much the same few directions. Adding such moves, enlarged,
to each batch makes any weight on those directions costly. Degraded copies alone do this far more weakly.
"""

from dataclasses import replace

import torch
from torch import Tensor

from flawline.models.training.loop import Course
from flawline.support.device import generator


def steadied(course: Course, moves: Tensor) -> Course:
    """`moves` is [N, width]: the encoded statistics of degraded tiles, less those of the same tiles as taken."""
    settings = course.settings

    def batch(step: int, total: int) -> tuple[Tensor, Tensor]:
        statistics, labels = course.batch(step, total)
        rng = generator(settings.seed, "moves", step)
        rows = torch.randint(len(moves), (len(statistics),), generator=rng)
        # Of either sign, so that the tiles as taken stay in the middle of what the head sees.
        sizes = settings.augment.steady * torch.randn(len(statistics), 1, generator=rng)
        return torch.addcmul(statistics, sizes.to(moves.device), moves[rows.to(moves.device)]), labels

    return replace(course, batch=batch)
