"""Batches of crops: defects of every class, places that fool the network, and anywhere at all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import torch
from torch import Tensor

from flawline.models.detector import mining
from flawline.models.detector.crops import Spot, cut, point_on
from flawline.models.detector.examples import Example
from flawline.models.detector.network import DetectorNet
from flawline.models.detector.overlap import superimpose
from flawline.models.detector.pasting import paste
from flawline.models.detector.teacher import Teacher, made_share
from flawline.models.training import cluster
from flawline.models.training.degrade import degrade
from flawline.support.device import generator, seed_of
from flawline.support.errors import FlawlineError
from flawline.synthesis.drawn.light import shaded

if TYPE_CHECKING:
    from flawline.config.detector import Detector

# Many small crops teach fastest. Some large ones teach the deep layers what a whole image will show them.
SIDES = (96, 96, 160)
DEFECT_SHARE = 0.5  # Of the crops in a batch.
MINED_SHARE = 0.4  # Of the other crops.
SEARCHES = (0.25, 0.45, 0.65, 0.8)  # How far into the training whole images are searched.
ENOUGH_SOUND = 20  # With fewer sound images, marked ones are searched and pasted on too.
SOUND_STEPS = (380, 900)  # A step for each sound image, within these bounds.
MOST_STEPS = 2000
FEWEST_FOR_NOVELTY = 5  # Sound images.
MOST_MINED = 256  # False alarms that are practised on.
DOUBTED_SHARE = 0.05  # Of the sound images, at most this many are suspected of an unnoticed defect.
EDGE_SHARE, EDGE_TRIES = 0.3, 8  # This share of places is the most contrasting of so many.
OVERLAP_FRACTION = 0.6  # Of the crops with a real defect, those that get a second one on top.
OVERLAP_BIAS = 0.75  # Those crops favour the worst class. Its logit is lowered by this after training.
SHADED_SHARE = 0.15  # Of all crops, those under a shadow or in glare.
DEGRADED_SHARE = 0.15  # And those that are dusty, blurred, dim or noisy.

T = TypeVar("T")


def steps_for(examples: Sequence[Example]) -> int:
    """More images have more to teach, and one larger than 512 px square has more places to go wrong."""
    sound = sum(example.sound for example in examples)
    for_surface, for_defects = np.clip(sound, *SOUND_STEPS), 240 + 4 * (len(examples) - sound)
    some = examples[:: 1 + len(examples) // 50]
    area = np.median([np.prod(example.pixels().shape[:2]) for example in some])
    largeness = np.clip(np.sqrt(area) / 512, 1, 3)
    return min(MOST_STEPS, round(max(for_surface, for_defects) * largeness))


class CropFeed:
    def __init__(
        self,
        examples: Sequence[Example],
        classes: int,
        settings: Detector,
        seed: int,
        device: torch.device,
        teacher: Teacher | None = None,
        ranks: Sequence[int] = (),
    ) -> None:
        """`ranks` has the severity of each defect class, from 1. Where defects overlap, the higher one is the target."""
        self.teacher, self.ranks = teacher, ranks
        self.made_share = made_share(examples) if teacher else 0.0
        self.examples, self.settings, self.seed, self.device = list(examples), settings, seed, device
        self.unplaced = [index for index, example in enumerate(examples) if example.classes]
        self.complete = [index for index, example in enumerate(examples) if not example.classes]
        sound = [index for index, example in enumerate(examples) if example.sound]
        self.surfaces = sound if len(sound) >= ENOUGH_SOUND else self.complete
        if len(sound) == len(examples) and not teacher:
            raise FlawlineError(
                "The detector has no defect to learn from: every training image is sound, and translate.method is none."
            )
        if not self.complete:
            raise FlawlineError("The detector needs sound images, or marks that show where the defects are.")
        self.classes = classes
        self.steps = settings.steps or steps_for(examples)
        self.searches = {int(share * self.steps) for share in SEARCHES}
        self.false_alarms: list[mining.Peak] = []
        self.places: dict[tuple[int, int], tuple[int, int]] = {}
        self._list_defects()
        self._list_backgrounds()

    def batch(self, step: int, net: DetectorNet) -> tuple[Tensor, Tensor]:
        """Crops [B, C, side, side] in 0..1, and their targets [B, 3, cells, cells]."""
        if step in self.searches:
            self._search(net, np.random.default_rng(seed_of(self.seed, "search", step)))
        random = np.random.default_rng(seed_of(self.seed, "crops", step))
        side = SIDES[step % len(SIDES)]
        count = max(2, cluster.size(), self.settings.batch * SIDES[0] ** 2 // side**2)
        defects = round(count * DEFECT_SHARE)
        crops, targets = zip(*(self._crop(row < defects, side, random) for row in range(count)), strict=True)
        images = torch.from_numpy(np.stack(crops)).to(self.device).permute(0, 3, 1, 2) / 255
        camera = generator(self.seed, "light", step)
        images = degrade(_relight(images, self.settings.light, camera), DEGRADED_SHARE, camera)
        return images, torch.from_numpy(np.stack(targets)).to(self.device)

    def finish(self, net: DetectorNet) -> None:
        """Fit novelty last: once trained, the features tell damage from surface far better than pretrained ones."""
        if len(self.ranks) > 1:
            bias = net.out.get_parameter("bias").data
            bias[1:] -= OVERLAP_BIAS * (bias.new_tensor(self.ranks) - 1) / (len(self.ranks) - 1)
        sound = [index for index in self.backgrounds if self.examples[index].sound]
        if self.made_share and len(sound) >= FEWEST_FOR_NOVELTY:
            random = np.random.default_rng(seed_of(self.seed, "novelty"))
            features = mining.sound_features(net, self.examples, random.permutation(sound).tolist(), random)
            net.novelty.fit(features, self.made_share)

    def state_dict(self) -> dict[str, Tensor]:
        places = [(*key, *place) for key, place in self.places.items()]
        return {
            "false_alarms": torch.tensor(self.false_alarms, dtype=torch.float64),
            "places": torch.tensor(places, dtype=torch.int64),
        }

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        rows = state["false_alarms"].tolist()
        self.false_alarms = [mining.Peak(score, int(index), int(x), int(y)) for score, index, x, y in rows]
        self.places = {(index, label): (x, y) for index, label, x, y in state["places"].tolist()}
        self._list_defects()
        self._list_backgrounds()

    def _crop(self, damaged: bool, side: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        zoom = self.settings.zoom
        if not damaged:
            crop, targets = cut(self._background(random), side, zoom, random, self.ranks)
        elif self.teacher and random.random() < self.made_share:
            crop, targets = self.teacher.crop(self._surface(random), side, zoom, random)
        else:
            crop, targets = cut(self._defect(random), side, zoom, random, self.ranks)
            if len(self.ranks) > 1 and random.random() < OVERLAP_FRACTION:
                other = cut(self._defect(random), side, zoom, random, self.ranks)
                crop, targets = superimpose((crop, targets), other, self.ranks)
        if random.random() < SHADED_SHARE:
            crop = shaded(crop, random)
        return crop, targets

    def _search(self, net: DetectorNet, random: np.random.Generator) -> None:
        # Together the searches see as many pixels as training does, at a quarter of the cost.
        budget = self.steps * self.settings.batch * SIDES[0] ** 2 / len(SEARCHES)
        searched = {peak.example for peak in self.false_alarms}
        order = random.permutation(self.surfaces).tolist()
        # First the few that a person has corrected, then those that no search has reached.
        order.sort(key=lambda index: (not self.examples[index].vouched, index in searched))
        self.false_alarms = mining.false_alarms(net, self.examples, order, self.false_alarms, budget, random)
        self._list_backgrounds()
        order = random.permutation(self.unplaced).tolist()
        self.places |= mining.likely_places(net, self.examples, order, budget)
        self._list_defects()

    def _list_backgrounds(self) -> None:
        """Leave out the oddest sound images. Some may hold a defect that nobody noticed, and practising on
        that as sound surface would blind the network to its whole kind."""
        oddest_first = list(dict.fromkeys(peak.example for peak in self.false_alarms))
        oddest = oddest_first[: round(DOUBTED_SHARE * self.made_share * len(oddest_first))]
        doubted = {index for index in oddest if not self.examples[index].vouched}
        self.backgrounds = [index for index in self.complete if index not in doubted]
        self.mined = [peak for peak in self.false_alarms if peak.example not in doubted][:MOST_MINED]

    def _list_defects(self) -> None:
        """For each class, the examples that can show it, by group."""
        pairs = set(self.places)
        for index, example in enumerate(self.examples):
            pairs.update((index, mark.label) for mark in example.marks)
        if not pairs:  # No place is known yet, so any crop of a defective image has to do.
            pairs = {(index, label) for index in self.unplaced for label in self.examples[index].classes}
        groups: list[dict[str, list[int]]] = [defaultdict(list) for _ in range(self.classes)]
        for index, label in sorted(pairs):
            groups[label][self.examples[index].group].append(index)
        self.defects = [list(each.values()) for each in groups]
        # A rare class is drawn more often than its share, but not so often that it is learnt by heart.
        weights = np.sqrt([len(each) for each in groups])
        self.class_shares = weights / max(weights.sum(), 1)

    def _defect(self, random: np.random.Generator) -> Spot:
        label = int(random.choice(self.classes, p=self.class_shares))
        index = _any(_any(self.defects[label], random), random)
        example = self.examples[index]
        marks = [mark for mark in example.marks if mark.label == label]
        if not marks:
            spot = _anywhere(example, random)
            x, y = self.places.get((index, label), (spot.x, spot.y))
            return spot._replace(x=x, y=y, unplaced=label)
        # By size, since a mask's stray pixels are marks too.
        boxes = np.array([mark.box for mark in marks])
        sizes = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1).clip(1))
        mark = marks[random.choice(len(marks), p=sizes / sizes.sum())]
        x, y = point_on(mark, random)
        spot = Spot(
            example.pixels(), example.marks, x, y, mark, complete=not example.classes, inside=example.inside()
        )
        if random.random() < self.settings.paste:
            return paste(spot, self.examples[_any(self.surfaces, random)], random)
        return spot

    def _surface(self, random: np.random.Generator) -> Spot:
        """Any place, but often an edge: a belt's edges are a small part of a frame, and damage starts there."""
        example = self.examples[_any(self.backgrounds, random)]
        if random.random() >= EDGE_SHARE * self.made_share:
            return _anywhere(example, random)
        return max((_anywhere(example, random) for _ in range(EDGE_TRIES)), key=_contrast)

    def _background(self, random: np.random.Generator) -> Spot:
        if not self.mined or random.random() >= MINED_SHARE:
            return self._surface(random)
        # Squaring favours the start of the list, where the strongest are.
        peak = self.mined[int(len(self.mined) * random.random() ** 2)]
        example = self.examples[peak.example]
        return Spot(example.pixels(), example.marks, peak.x, peak.y, inside=example.inside())


def _any(items: Sequence[T], random: np.random.Generator) -> T:
    return items[int(random.integers(len(items)))]


def _anywhere(example: Example, random: np.random.Generator) -> Spot:
    pixels = example.pixels()
    y, x = random.random(2) * pixels.shape[:2]
    return Spot(pixels, example.marks, x, y, inside=example.inside())


def _contrast(spot: Spot) -> float:
    """How much the light varies within 24 px."""
    top, left = max(0, int(spot.y) - 24), max(0, int(spot.x) - 24)
    return float(spot.pixels[top : top + 48 : 6, left : left + 48 : 6, 0].std())


def _relight(images: Tensor, strength: float, random: torch.Generator) -> Tensor:
    """Change each crop's contrast, brightness and tint, and light it unevenly."""
    count, channels, side, _ = images.shape

    def draw(values: int = 1) -> Tensor:
        return (torch.rand(count, values, 1, 1, generator=random) * 2 - 1).to(images.device) * strength

    mean = images.mean((2, 3), keepdim=True)
    images = mean + (images - mean) * draw().exp()
    ramp = torch.linspace(-0.5, 0.5, side, device=images.device)
    across = draw() + draw(channels) / 10 + draw() * ramp
    down = draw() * ramp[:, None]
    return (images * across.exp() * down.exp()).clamp(0, 1)
