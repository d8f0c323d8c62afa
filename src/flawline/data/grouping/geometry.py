"""Whether two images share pixels: align their corners, then compare their fine detail."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

AREA = 224**2  # of a thumbnail; every length below is in its pixels
MOST_ENLARGED = 1.4
BORDER = 15
MOST_CORNERS = 300
CORNERS = np.dtype(
    [("count", np.int32), ("xy", np.float16, (MOST_CORNERS, 2)), ("bits", np.uint8, (MOST_CORNERS, 32))]
)
MATCHES = 40
LEAST_INLIERS = 6
MOST_ZOOM = 3.3
MOST_STRETCH = 2
SLIPS = ((0, 8), (8, 0), (6, 6), (6, -6))
CELL = 24


class Overlap(NamedTuple):
    evidence: float  # correlation that only this alignment explains, discounted for a small overlap
    extent: float  # the share of the overlap that agrees


def grey_of(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.shape[2] == 3 else image[..., 0]


def thumbnail(image: np.ndarray) -> np.ndarray:
    grey = grey_of(image)
    scale = min(MOST_ENLARGED, (AREA / grey.size) ** 0.5)
    size = [max(1, round(side * scale)) for side in grey.shape[::-1]]
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def corners(view: np.ndarray) -> np.ndarray:
    """Two `CORNERS` records, of a thumbnail and its mirror image: ORB survives turns but not flips."""
    found = np.zeros(2, CORNERS)
    if min(view.shape) <= 2 * BORDER:
        return found
    orb = cv2.ORB.create(MOST_CORNERS, nlevels=5, edgeThreshold=BORDER, fastThreshold=4)
    for record, side in zip(found, (view, cv2.flip(view, 1)), strict=True):
        points, bits = orb.detectAndCompute(side, None)
        if count := min(len(points), MOST_CORNERS):
            record["count"], record["bits"][:count] = count, bits[:count]
            record["xy"][:count] = [point.pt for point in points[:count]]
    found["xy"][1, :, 0] = view.shape[1] - 1 - found["xy"][1, :, 0]
    return found


def matches(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions in each `CORNERS` record of the best pairs of corners that choose each other."""
    p, q = (np.unpackbits(r["bits"][: r["count"]], axis=1) - np.float32(0.5) for r in (a, b))
    alike = p @ q.T  # falls with the Hamming distance
    choice, best = alike.argmax(1), alike.max(1)
    mutual = np.flatnonzero(best == alike.max(0)[choice])
    kept = mutual[np.argsort(-best[mutual], kind="stable")[:MATCHES]]
    return a["xy"][kept].astype(np.float32), b["xy"][choice[kept]].astype(np.float32)


def alignments(a: np.ndarray, b: np.ndarray) -> Iterator[np.ndarray]:
    """Plausible affine maps [2, 3] from one thumbnail to another, given the `corners` of each."""
    for side in b:
        if min(a[0]["count"], side["count"]) < LEAST_INLIERS:
            continue
        source, target = matches(a[0], side)
        if len(source) < LEAST_INLIERS:
            continue
        affine, inliers = cv2.estimateAffine2D(source, target, ransacReprojThreshold=3, maxIters=200)
        if affine is not None and inliers.sum() >= LEAST_INLIERS and plausible(affine):
            yield affine


def plausible(affine: np.ndarray) -> bool:
    if not np.isfinite(affine).all():
        return False
    most, least = np.linalg.svd(affine[:, :2], compute_uv=False)
    return least > 1 / MOST_ZOOM and most < min(MOST_ZOOM, MOST_STRETCH * least)


def detail(view: np.ndarray) -> np.ndarray:
    """Fine texture at even contrast, so that faint grain counts as much as a bold defect."""
    x = view.astype(np.float32)
    fine = cv2.GaussianBlur(x, (0, 0), 0.8) - cv2.blur(cv2.blur(x, (7, 7)), (7, 7))
    return fine / (np.sqrt(cv2.blur(fine * fine, (21, 21)).clip(0)) + 0.5)


def verify(first: np.ndarray, second: np.ndarray, affine: np.ndarray) -> Overlap:
    a, b = detail(thumbnail(first)), detail(thumbnail(second))
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    b, overlap = (cv2.warpAffine(x, affine, a.shape[::-1], flags=flags) for x in (b, np.ones_like(b)))
    a *= overlap
    # Any two straight scratches or edges can be laid on each other, but they fit as well after a slip.
    anyhow = max(0, *(np.vdot(a, np.roll(b, slip, (0, 1))) for slip in SLIPS))
    excess = (np.vdot(a, b) - anyhow) / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-6)
    return Overlap(float(excess * np.sqrt(overlap.sum() / AREA)), extent(a, b))


def extent(a: np.ndarray, b: np.ndarray) -> float:
    """The share of the textured cells in which two aligned detail images agree."""
    grid = [max(1, side // CELL) for side in a.shape[::-1]]
    shared, power = (cv2.resize(x, grid, interpolation=cv2.INTER_AREA) for x in (a * b, (a * a + b * b) / 2))
    textured = power > 0.1
    return float((shared > 0.3 * power)[textured].sum() / max(1, textured.sum()))
