"""Predicting many files, for `flawline predict`."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from flawline.runtime.decode import decode
from flawline.runtime.files import list_images
from flawline.runtime.heat import overlay
from flawline.runtime.model import Model
from flawline.runtime.results import FINDING_COLUMNS, Prediction
from flawline.runtime.sheets import save_csv, write_csv
from flawline.support import atomic
from flawline.support.errors import FlawlineError, some


def files_in(paths: Sequence[Path]) -> list[Path]:
    listing = list_images(paths)
    for note in listing.notes():
        print(note, file=sys.stderr)
    if not listing.images:
        raise FlawlineError(f"There are no images in {some(paths)}.")
    return listing.images


def run(
    model: Model, files: list[Path], heatmaps: Path | None, magnifications: list[float]
) -> Iterator[Prediction]:
    root = Path(os.path.commonpath([os.path.abspath(file.parent) for file in files])) if heatmaps else Path()
    predictions = model.stream(files, with_heat=bool(heatmaps))
    for file, prediction, magnification in zip(files, predictions, magnifications, strict=True):
        prediction = model.at_magnification(prediction, magnification)
        # The CSV has no column for the reason.
        if prediction.status == "error":
            print(prediction.note, file=sys.stderr)
        elif prediction.status == "unfamiliar":
            print(f"{prediction.path}: {prediction.note}", file=sys.stderr)
        if heatmaps and prediction.heatmaps:
            _save_heatmaps(model, file, prediction, heatmaps / os.path.relpath(file, root))
        yield prediction


def _save_heatmaps(model: Model, file: Path, prediction: Prediction, output_prefix: Path) -> None:
    geometry = model.spec.geometry
    pages = decode(file, colour=True, black=geometry.black, white=geometry.white)
    for number, (page, heatmap) in enumerate(zip(pages, prediction.heatmaps, strict=False), 1):
        page.image.thumbnail((4096, 4096))
        suffix = f".page{number}.heat.jpg" if len(pages) > 1 else ".heat.jpg"
        with atomic.replacing(Path(f"{output_prefix}{suffix}"), durable=False) as draft:
            overlay(page.image, heatmap).save(draft, quality=90)


def by_group(model: Model, predictions: Iterable[Prediction], groups: Sequence[str]) -> Iterator[Prediction]:
    members: dict[str, list[Prediction]] = {}
    for prediction, name in zip(predictions, groups, strict=True):
        members.setdefault(name or prediction.path, []).append(prediction)
    return (model.combine(parts, name) for name, parts in members.items())


def write(model: Model, predictions: Iterable[Prediction], out: Path | None) -> int:
    """Returns the number of errors."""
    columns = ["path", "status"]
    for head in model.spec.heads:
        columns += [head.name, f"{head.name}_confidence", f"{head.name}_status"]
    if model.spec.defect_head and "score" not in columns:
        columns.append("score")
    errors = 0

    def rows() -> Iterator[dict[str, str | float]]:
        nonlocal errors
        for prediction in predictions:
            errors += prediction.status == "error"
            yield prediction.row()

    if out is None:
        write_csv(sys.stdout, columns, rows())
    else:
        save_csv(out, columns, rows())
    return errors


def noting_findings(predictions: Iterable[Prediction], alarmed: list[Prediction]) -> Iterator[Prediction]:
    """Pass the predictions on as they come, and add those with findings to `alarmed`."""
    for prediction in predictions:
        if prediction.findings:
            alarmed.append(Prediction(prediction.path, prediction.status, findings=prediction.findings))
        yield prediction


def write_findings(predictions: Iterable[Prediction], out: Path) -> None:
    save_csv(out, FINDING_COLUMNS, (row for each in predictions for row in each.finding_rows()))
