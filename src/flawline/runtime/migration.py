"""Opening the metadata of a model from any release. All that older formats need stands here."""

import numpy as np
from pydantic import ValidationError

from flawline.runtime.spec import FORMAT, FORMAT_KEY, KEY, Spec
from flawline.support.errors import FlawlineError


def read_spec(metadata: dict[str, str], path: str) -> Spec:
    if KEY not in metadata:
        raise FlawlineError(f"{path} is an ONNX file, but not a Flawline model.")
    stored_format = metadata.get(FORMAT_KEY)
    if stored_format not in [str(number) for number in range(1, FORMAT + 1)]:
        raise FlawlineError(f"{path} has model format {stored_format}. Upgrade Flawline to open it.")
    try:
        spec = Spec.model_validate_json(metadata[KEY])
    except ValidationError as error:
        raise FlawlineError(f"{path} is damaged: its metadata cannot be read.") from error
    return _from_format_1(spec) if stored_format == "1" else spec


def _from_format_1(spec: Spec) -> Spec:
    """Format 1 ranked the defects of `tiles` models only, and its first graphs did not mirror their input."""
    heads = []
    for head in spec.heads:
        if head.normal and not head.severity:
            caught_first = dict.fromkeys([*head.thresholds, *head.classes])
            head = head.model_copy(
                update={"severity": [name for name in caught_first if name != head.normal]}
            )
        heads.append(head)
    return spec.model_copy(update={"heads": heads, "mirrors": spec.geometry.mode != "tiles"})


def graph_input(pixels: np.ndarray, spec: Spec) -> np.ndarray:
    """For a graph that does not mirror: the image, mirrored until it ends within a cell as a tile does."""
    if spec.mirrors:
        return pixels
    tile_width, tile_height = spec.geometry.size
    down = (tile_height - pixels.shape[0]) % spec.stride
    across = (tile_width - pixels.shape[1]) % spec.stride
    return np.pad(pixels, ((0, down), (0, across), (0, 0)), "reflect") if down or across else pixels
