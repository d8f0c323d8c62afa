"""Whether an image is `unfamiliar`, and why. That changes its status, never its verdict or findings."""

from flawline.runtime.detail import measure_detail
from flawline.runtime.geometry import View
from flawline.runtime.picture import Picture, measure
from flawline.runtime.spec import Spec, Usual

UNLIKE = "the image is unlike the training images"
# How many times outside the usual range a measure must lie to be unfamiliar by itself.
BRIGHTER, SHARPER, COARSER_STEP, PLAINER = 1.5, 1.6, 6, 1.5
UNEVEN = 2.0  # How many times more detail the rest of a partly covered image shows.
RESIZED = 1.4  # An image this many times larger or smaller may be at another scale, or may just show more.
MAGNIFIED = 1.1  # A larger one that is also this much softer is taken to be magnified.


def strangeness_of(spec: Spec, view: View, distance: float, blank: bool) -> str:
    """The note for an unfamiliar image, or an empty string."""
    far = spec.unfamiliar is not None and distance > spec.unfamiliar
    # Deep pixels on the wrong scale, such as 12 bits in a 16-bit file, come out too dark or too bright.
    deep = spec.usual is not None and (view.deep or spec.geometry.white is not None)
    if blank:
        return "the image is blank, or has another bit depth" if deep else "the image is blank"
    if spec.usual:
        picture, side = measure(view.pixels), min(spec.geometry.working_size(*view.size))
        # A measure far outside its range makes the image unfamiliar by itself. One slightly outside only
        # explains a large distance.
        cause = _cause(spec.usual, picture, side, deep, slight=False)
        if not cause and _is_partly_covered(spec.usual, view):
            cause = "detail: a quarter of it or more is featureless, as if the lens were partly covered"
        if far and not cause:
            cause = _cause(spec.usual, picture, side, deep, slight=True)
        if cause:
            return f"{UNLIKE} in {cause}"
    return UNLIKE if far else ""


def _is_partly_covered(usual: Usual, view: View) -> bool:
    """The plain part must differ from the rest: a surface that is smooth all over is no cover."""
    if not usual.min_detail:
        return False
    detail = measure_detail(view.pixels)
    return PLAINER * detail.lowest < usual.min_detail and UNEVEN * detail.lowest < detail.highest


def _cause(usual: Usual, picture: Picture, side: int, deep: bool, slight: bool) -> str:
    """Light comes before focus, because a very dark or bright image has lost its detail too."""

    def below(value: float, limits: tuple[float, float], times: float) -> bool:
        return value * (1 if slight else times) < limits[0]

    def above(value: float, limits: tuple[float, float], times: float) -> bool:
        return value > limits[1] * (1 if slight else times)

    light = "light or bit depth" if deep else "light"
    if below(picture.light, usual.light, usual.darker):
        return f"{light}: it is darker"
    if above(picture.light, usual.light, BRIGHTER):
        return f"{light}: it is brighter"
    if picture.step > COARSER_STEP * usual.step:
        return "bit depth: it has fewer grey levels"
    if side > RESIZED * usual.side[1] and below(picture.sharpness, usual.sharpness, MAGNIFIED):
        return "scale: it is larger and softer, as if magnified"
    if slight and side * RESIZED < usual.side[0]:
        return "scale: it is smaller"
    if below(picture.sharpness, usual.sharpness, usual.softer):
        return "focus: it is softer, as if blurred or seen from nearer"
    if above(picture.sharpness, usual.sharpness, SHARPER):
        return "scale: it is grainier, as if noisy or seen from further away"
    return ""
