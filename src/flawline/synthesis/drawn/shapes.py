"""The outlines of drawn defects. Each is a cover, float32 [H, W]: 1 on the defect, 0 off it."""

import cv2
import numpy as np

Shape = tuple[int, ...]
FINE = 4  # OpenCV takes corners in 1 / 2**FINE of a pixel.


def between(low: float, high: float, random: np.random.Generator) -> float:
    """A random size, as likely to be in one octave as in another."""
    return float(low * (high / low) ** random.random())


def wave(count: int, knots: int, random: np.random.Generator) -> np.ndarray:
    """`count` values that wander smoothly, with a spread of about 1."""
    return np.interp(np.linspace(0, knots - 1, count), np.arange(knots), random.standard_normal(knots))


def clouds(shape: Shape, grain: float, random: np.random.Generator) -> np.ndarray:
    """[H, W] of smooth noise with a spread of about 1, in blotches `grain` pixels wide."""
    height, width = shape[:2]
    coarse = random.standard_normal((2 + int(height / grain), 2 + int(width / grain)), np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def line(
    shape: Shape,
    middle: np.ndarray,
    length: float,
    width: float,
    along: float | None,
    random: np.random.Generator,
) -> np.ndarray:
    """A crack, rip or scratch through `middle` (x, y): straight or jagged, and thinner towards its tips."""
    count = 4 + int(length / 4)
    bend, jaggedness = random.uniform(0, 0.35), random.uniform(0, 0.7) * random.random()
    course = random.uniform(0, 2 * np.pi)
    if along is not None:
        course, bend, jaggedness = along + random.normal(0, 0.03), bend * random.random() / 3, jaggedness / 2
    heading = course + bend * wave(count, 4, random)
    steps = heading + jaggedness * wave(count, count // 2, random)
    points = np.cumsum(np.c_[np.cos(steps), np.sin(steps)], 0) * length / count
    points += middle - points[int(count * random.uniform(0.2, 0.8))]

    taper = np.sin(np.linspace(0.1, np.pi - 0.1, count)) ** random.uniform(0.1, 1)
    half_widths = width / 2 * taper * np.exp(0.3 * wave(count, count // 2, random))
    sideways = np.c_[-np.sin(heading), np.cos(heading)] * half_widths[:, None]
    return _filled(shape, np.r_[points + sideways, (points - sideways)[::-1]])


def blob(shape: Shape, middle: np.ndarray, radius: float, random: np.random.Generator) -> np.ndarray:
    """A hole, chip or patch: round or ragged, and perhaps drawn out."""
    count = 32
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    roughness = random.uniform(0.03, 0.3) * wave(count, int(random.integers(4, 16)), random)
    outline = np.c_[np.cos(angles), np.sin(angles)] * radius * np.exp(roughness)[:, None]
    stretch, turn = 2 ** (random.random() ** 2), random.uniform(0, np.pi)
    rotation = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    return _filled(shape, middle + (outline * (stretch, 1 / stretch)) @ rotation)


def beyond(shape: Shape, middle: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """All that lies past a gently curved boundary through `middle`."""
    distance = distances(shape, middle, random.uniform(0, 2 * np.pi))
    return (distance + random.uniform(0, 6) * clouds(shape, 60, random) > 0).astype(np.float32)


def streaks(shape: Shape, width: float, along: float, random: np.random.Generator) -> np.ndarray:
    """[H, W] of parallel streaks with a spread of about 1, as grinding or scraping leaves them."""
    across = distances(shape, np.zeros(2), along + np.pi / 2) / width
    profile = random.standard_normal(2 + int(np.ptp(across)))
    return np.interp(across - across.min(), np.arange(len(profile)), profile).astype(np.float32)


def distances(shape: Shape, origin: np.ndarray, angle: float) -> np.ndarray:
    """[H, W]: how far each pixel lies from `origin` (x, y) in the direction `angle`."""
    x, y = np.arange(shape[1]) - origin[0], np.arange(shape[0]) - origin[1]
    return (x * np.cos(angle) + y[:, None] * np.sin(angle)).astype(np.float32)


def _filled(shape: Shape, corners: np.ndarray) -> np.ndarray:
    """Drawn at twice the size, so that a crack can be thinner than a pixel."""
    height, width = shape[:2]
    canvas = np.zeros((2 * height, 2 * width), np.uint8)
    cv2.fillPoly(canvas, [(corners * 2 * 2**FINE).astype(np.int32)], (255,), cv2.LINE_8, FINE)
    return cv2.resize(canvas, (width, height), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
