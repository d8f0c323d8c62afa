"""From the places that alarm to findings, in the pixels of the raw image."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flawline.runtime.cells import cells_of, patches_of
from flawline.runtime.decision import Decision, evidence_of, score_of
from flawline.runtime.geometry import Box
from flawline.runtime.pieces import hop
from flawline.runtime.reading import Reading
from flawline.runtime.results import Finding
from flawline.runtime.spec import Head, Spec

FRINGE = 2.0  # A finding takes in the cells whose evidence is within this of its peak, or above even odds.


class Outline(NamedTuple):
    """A finding, in cells."""

    place: int  # Its strongest place.
    cells: np.ndarray  # [n, 2]: the row and column of each cell that it covers.
    peak: tuple[float, float]  # Row and column.


def outlines_of(spec: Spec, head: Head, reading: Reading, decision: Decision) -> list[Outline]:
    """Strongest first."""
    alarming = np.flatnonzero(decision.place_alarms)
    alarming = alarming[np.argsort(-decision.place_evidence[alarming], kind="stable")]
    logits = reading.maps[spec.heads.index(head)]
    if not len(alarming):
        return []
    if spec.geometry.mode == "detector":
        evidence = evidence_of(logits, head.normal_index, axis=0)
        return _patches(logits, evidence, alarming, reading.positions, decision.place_labels)
    return [
        _window(logits[decision.place_labels[place]], place, reading.positions[place], spec.layout.window)
        for place in alarming.tolist()
    ]


def _window(logits: np.ndarray, place: int, position: np.ndarray, side: int | None) -> Outline:
    """A classifier's finding is its whole window, or with no `side` the whole image."""
    corner = position * hop(side or 1)
    inside = logits[corner[0] :, corner[1] :][:side, :side]
    row, column = corner + divmod(int(inside.argmax()), inside.shape[1])
    return Outline(place, corner + cells_of(inside.shape), (row, column))


def _patches(
    logits: np.ndarray, evidence: np.ndarray, alarming: np.ndarray, positions: np.ndarray, labels: np.ndarray
) -> list[Outline]:
    """A detector's peaks of one class are one finding if evidence connects them, as along a crack."""
    weakest = evidence[tuple(positions[alarming].T)].min()
    numbers = patches_of(evidence >= min(0, weakest - FRINGE / 2))
    members = _cells_by_patch(numbers)
    peaks_by_patch: dict[int, list[int]] = {}
    for place in alarming.tolist():
        peaks_by_patch.setdefault(numbers[tuple(positions[place])], []).append(place)

    outlines = {}
    for number, places in peaks_by_patch.items():
        cells = members[number]
        strongest_of_class = {labels[place]: place for place in reversed(places)}
        peaks = {label: positions[place] for label, place in strongest_of_class.items()}
        cell_labels = _label_cells(logits, cells, peaks)
        for label, place in strongest_of_class.items():
            floor = min(0, evidence[tuple(positions[place])] - FRINGE)
            own = (cell_labels == label) & (evidence[tuple(cells.T)] >= floor)
            outlines[place] = Outline(place, cells[own], _summit(evidence, *positions[place]))
    return [outlines[place] for place in alarming.tolist() if place in outlines]


def _cells_by_patch(numbers: np.ndarray) -> dict[int, np.ndarray]:
    cells, owners = np.argwhere(numbers), numbers[numbers > 0]
    order = owners.argsort(kind="stable")
    patches, starts = np.unique(owners[order], return_index=True)
    return dict(zip(patches.tolist(), np.split(cells[order], starts[1:]), strict=True))


def _label_cells(logits: np.ndarray, cells: np.ndarray, peaks: dict[int, np.ndarray]) -> np.ndarray:
    """For each cell of a patch, the likeliest of the classes that have a peak in it.

    A class that won its peak by a threshold of its own, and not as the likeliest, gets the same advantage elsewhere.
    """
    labels, (rows, columns) = np.array(list(peaks)), np.transpose(list(peaks.values()))
    at_peaks = logits[:, rows, columns][labels]  # [class, peak]
    advantage = at_peaks.max(0) - at_peaks.diagonal()
    cell_labels = labels[(logits[:, cells[:, 0], cells[:, 1]][labels] + advantage[:, None]).argmax(0)]
    for label, peak in peaks.items():
        cell_labels[(cells == peak).all(1)] = label
    return cell_labels


def _summit(evidence: np.ndarray, row: int, column: int) -> tuple[float, float]:
    """A peak's place to a fraction of a cell: it leans towards its stronger neighbours."""
    top, left = max(row - 1, 0), max(column - 1, 0)
    weights = np.exp(evidence[top : row + 2, left : column + 2] - evidence[row, column])
    rows, columns = np.indices(weights.shape)
    return top + np.average(rows, weights=weights), left + np.average(columns, weights=weights)


@dataclass(frozen=True)
class Placement:
    """Where the cells of a page lie in its raw image."""

    kept: Box  # What the crop and the region of interest leave.
    cell_width: float  # In raw pixels.
    cell_height: float

    @classmethod
    def of(cls, spec: Spec, size: tuple[int, int]) -> "Placement":
        left, top, right, bottom = kept = spec.geometry.kept(*size)
        width, height = spec.geometry.working_size(*size)
        return cls(kept, spec.stride * (right - left) / width, spec.stride * (bottom - top) / height)

    def point(self, row: float, column: float) -> tuple[int, int]:
        """x and y. The last cells reach past the image, so both stop at its edge."""
        left, top, right, bottom = self.kept
        return min(right, round(left + column * self.cell_width)), min(
            bottom, round(top + row * self.cell_height)
        )


def finding_of(
    outline: Outline, head: Head, decision: Decision, placement: Placement, page: int = 1
) -> Finding:
    label = decision.place_labels[outline.place]
    left, top = placement.point(*outline.cells.min(0).tolist())
    right, bottom = placement.point(*(outline.cells.max(0) + 1).tolist())
    left, top = min(left, right - 1), min(top, bottom - 1)  # Even a finding in the padding has a pixel.
    x, y = placement.point(outline.peak[0] + 0.5, outline.peak[1] + 0.5)
    area = round(len(outline.cells) * placement.cell_width * placement.cell_height)
    return Finding(
        label=head.classes[label],
        confidence=float(decision.place_probabilities[outline.place, label]),
        box=(left, top, right, bottom),
        point=(min(max(x, left), right - 1), min(max(y, top), bottom - 1)),
        score=float(score_of(decision.place_evidence[outline.place])),
        area=max(1, min(area, (right - left) * (bottom - top))),
        page=page,
    )
