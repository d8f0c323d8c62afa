"""Taking exposure and uneven lamps out of an image, before the backbone sees it.

These steps touch every pixel. They are written as sums and products of matrices, which ONNX Runtime does
about ten times faster than its own pooling and resizing.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

COARSE = 16  # Pixels along the side of a cell of shade, and of the deepest features.
FLOOR = 0.04  # Added to all light, which keeps the noise of black areas small.


def shade_of(images: Tensor) -> Tensor:
    """[B, C, H, W], in whole cells, to the mean of each cell."""
    by_rows = images.unflatten(2, (-1, COARSE)).mean(3)
    return by_rows.unflatten(3, (-1, COARSE)).mean(4)


def bring_out_detail(images: Tensor, shade: Tensor) -> Tensor:
    """Amplify each pixel's contrast with its surroundings, which exposure and uneven lamps do not change.

    The surroundings' own level stays, since a wide stain differs in nothing else.
    """
    around = _enlarged(local_mean(shade))
    contrast = (images - around) / (around + FLOOR)
    return around + 0.68 * contrast.clamp(max=1.5)  # About the spread of a photograph.


def local_mean(maps: Tensor) -> Tensor:
    return F.avg_pool2d(maps, 5, 1, 2, count_include_pad=False)


def _enlarged(cells: Tensor) -> Tensor:
    """Bilinear, from cells back to pixels."""
    rows = F.interpolate(cells.contiguous(), scale_factor=(1, COARSE), mode="bilinear")  # [B, C, h, W]
    rows = F.pad(rows, (0, 0, 1, 1), "replicate")
    # Each row of pixels is a blend of its own row of cells, the one above and the one below.
    neighbours = torch.stack([rows[:, :, :-2], rows[:, :, 1:-1], rows[:, :, 2:]], 3)  # [B, C, h, 3, W]
    offset = (torch.arange(COARSE, device=cells.device) + 0.5) / COARSE - 0.5  # From the middle of its cell.
    blend = torch.stack([F.relu(-offset), 1 - offset.abs(), F.relu(offset)], 1)  # [COARSE, 3]
    with torch.autocast(cells.device.type, enabled=False):  # bfloat16 is coarser than a grey level.
        return (blend @ neighbours).flatten(2, 3)
