"""Dark rips, torn edges, shadows and glare for testing a belt's detector. Training shares none of this code."""

import math
import random

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

Box = tuple[int, int, int, int]


def ripped(frame: Image.Image, left: int, right: int, dice: random.Random) -> tuple[Image.Image, Box]:
    """The frame with a rip between these columns, 60 to 200 px long and 4 to 8 wide, and the rip's box.

    Half run along the belt, which is taken to move up or down the picture.
    """
    length, width = dice.choice([60, 60, 100, 200]), dice.choice([4, 4, 6, 8])
    angle = math.pi / 2 + dice.gauss(0, 0.08) if dice.random() < 0.5 else dice.uniform(0, math.pi)
    reach_x, reach_y = abs(math.cos(angle)) * length / 2, math.sin(angle) * length / 2
    x, y = dice.uniform(left + reach_x, right - reach_x), dice.uniform(reach_y, frame.height - reach_y)
    points = []
    for step in range(7):
        along = (step / 6 - 0.5) * length
        points.append(
            (x + along * math.cos(angle) + dice.gauss(0, 1), y + along * math.sin(angle) + dice.gauss(0, 1))
        )
    mask = Image.new("L", frame.size)
    ImageDraw.Draw(mask).line(points, fill=255, width=width, joint="curve")
    remaining = dice.uniform(0.2, 0.5)  # Of the belt's brightness.
    dark = frame.point(lambda level: level * remaining)
    return Image.composite(dark, frame, mask.filter(ImageFilter.GaussianBlur(0.8))), mask.getbbox()


def notched(frame: Image.Image, left: int, right: int, dice: random.Random) -> tuple[Image.Image, Box]:
    """The frame with a piece torn from one edge of the belt, 40 to 100 px long and 15 to 30 deep, and its box.

    The edge is taken to be the steepest step in brightness within 90 px outside these columns.
    """
    length, depth, inwards = dice.randint(40, 100), dice.randint(15, 30), dice.choice([1, -1])
    top, first = dice.randrange(frame.height - length), left - 90 if inwards == 1 else right
    profile = np.asarray(frame.convert("L").crop((first, top, first + 90, top + length))).mean(0)
    edge = first + 3 + int(np.abs(profile[6:] - profile[:-6]).argmax())
    torn = [(edge + inwards * depth * dice.uniform(0.6, 1), top + length * step / 5) for step in range(1, 5)]
    mask = Image.new("L", frame.size)
    ImageDraw.Draw(mask).polygon([(edge - 5 * inwards, top), *torn, (edge - 5 * inwards, top + length)], 255)
    behind = ImageChops.offset(frame, inwards * (depth + 8), 0)
    return Image.composite(behind, frame, mask.filter(ImageFilter.GaussianBlur(0.8))), mask.getbbox()


def sunlit(frame: Image.Image, dice: random.Random) -> Image.Image:
    """The frame under the shadow of a beam, with a patch of glare."""
    width, height = frame.size
    shadow, glare = Image.new("L", frame.size, 255), Image.new("L", frame.size)
    ends = [(-50, dice.uniform(0, height)), (width + 50, dice.uniform(0, height))]
    ImageDraw.Draw(shadow).line(ends, fill=dice.randint(110, 190), width=dice.randint(40, 160))
    x, y, radius = dice.uniform(0, width), dice.uniform(0, height), dice.uniform(30, 90)
    ImageDraw.Draw(glare).ellipse(
        (x - radius, y - 2 * radius, x + radius, y + 2 * radius), dice.randint(80, 200)
    )
    shaded = ImageChops.multiply(frame, shadow.filter(ImageFilter.GaussianBlur(5)).convert("RGB"))
    return ImageChops.screen(shaded, glare.filter(ImageFilter.GaussianBlur(20)).convert("RGB"))
