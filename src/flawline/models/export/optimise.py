"""`flawline optimise`: trying INT8 and other providers, on the machine that will run the model."""

import itertools
import logging
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from onnxruntime import quantization

import flawline
from flawline.data import readers
from flawline.data.regions import labels_of
from flawline.data.tables import label_column
from flawline.runtime import session
from flawline.runtime.model import Model
from flawline.runtime.spec import Head
from flawline.support import atomic
from flawline.support.errors import FlawlineError, some

FASTER = 1.1  # Less than this is within the noise of a timing.
SLACK = 0.02  # Of any class's recall, and of the share of images that are familiar.
MOST = 2000


@dataclass(frozen=True)
class Trial:
    precision: str
    provider: str
    seconds: float
    recalls: pd.Series


def optimise(path: Path, data: Path) -> list[str]:
    """Writes <model>-int8.onnx only if that is the best choice. Returns what was measured, in words."""
    model = flawline.load(path)
    rows = _labelled(model, data)
    ranges, checks = rows.iloc[::4].head(64), rows.drop(rows.index[::4])
    with tempfile.TemporaryDirectory() as folder:
        files = {"float32": path, "INT8": _quantised(model, list(ranges["path"]), Path(folder))}
        trials, untimed = [], []
        for provider, precision in itertools.product(session.available(), files):
            try:
                candidate = flawline.load(files[precision], provider=provider)
            except session.ProviderError:
                untimed.append(f"{precision} on {provider}: not timed, as the provider could not start")
                continue
            trials.append(_try(candidate, precision, provider, checks))
        plain = trials[0]
        losses = [(plain.recalls - trial.recalls).max() for trial in trials]
        sound = [
            trial
            for trial, loss in zip(trials, losses, strict=True)
            if loss <= SLACK and trial.seconds * FASTER < plain.seconds
        ]
        best = min(sound, key=lambda trial: trial.seconds, default=plain)
        if best.precision == "INT8":
            atomic.write(path := path.with_stem(f"{path.stem}-int8"), files["INT8"].read_bytes())
    lines = [
        f"{trial.precision} on {trial.provider}: {trial.seconds * 1000:.2f} ms an image; largest loss of recall {loss:.3f}"
        for trial, loss in zip(trials, losses, strict=True)
    ]
    return [*lines, *untimed, f"Use {best.precision}: {path} with --provider {best.provider}"]


def _labelled(model: Model, data: Path) -> pd.DataFrame:
    rows = readers.read(data, targets=[head.name for head in model.spec.heads]).frame
    rows = rows.sample(min(MOST, len(rows)), random_state=0).reset_index(drop=True)
    for head in model.spec.heads:
        column = label_column(head.name)
        rows[column] = [_class_of(head, *row) for row in rows[[column, "regions"]].to_numpy()]
        if lacking := set(head.classes) - set(rows.drop(rows.index[::4])[column]):
            raise FlawlineError(
                f"{data} has too few images labelled {some(sorted(lacking))} to check that recall holds."
            )
    return rows


def _class_of(head: Head, label: str, regions: str) -> str:
    """An image with regions has the worst of their classes, as the model's verdict does."""
    if regions == "[]":
        return head.normal or ""
    drawn = labels_of(regions)
    return next((name for name in (*head.severity, *head.classes) if name in drawn), label)


class _Images(quantization.CalibrationDataReader):
    def __init__(self, model: Model, paths: list[str]) -> None:
        width, height = model.spec.geometry.size
        views = (model.spec.geometry.views(path)[0].pixels for path in paths)
        self._inputs: Iterator[dict] = ({"image": view[None, :height, :width]} for view in views)

    def get_next(self) -> dict | None:
        return next(self._inputs, None)


def _quantised(model: Model, paths: list[str], folder: Path) -> Path:
    graph = onnx.load(model.path)
    # The class maps stay in float32: they sum thousands of small weights.
    classes = sum(len(head.classes) for head in model.spec.heads)
    widths = {each.name: each.dims[0] for each in graph.graph.initializer if each.dims}
    body = [
        node.name
        for node in graph.graph.node
        if node.op_type == "Conv" and widths.get(node.input[1], classes) != classes
    ]
    logging.disable(logging.WARNING)  # The quantiser advises on steps that the export has already taken.
    try:
        quantization.quantize_static(
            graph,
            folder / "int8.onnx",
            _Images(model, paths),
            nodes_to_quantize=body + [node.name for node in graph.graph.node if node.op_type == "Relu"],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    finally:
        logging.disable(logging.NOTSET)
    quantised = onnx.load(folder / "int8.onnx")
    onnx.helper.set_model_props(
        quantised, model.spec.model_copy(update={"version": f"{model.spec.version}-int8"}).metadata()
    )
    onnx.save(quantised, folder / "int8.onnx")
    return folder / "int8.onnx"


def _try(model: Model, precision: str, provider: str, rows: pd.DataFrame) -> Trial:
    times, predictions = [], []
    for path in rows["path"]:
        start = time.perf_counter()
        predictions.append(model.inspect(path))
        times.append(time.perf_counter() - start)
    recalls = [pd.Series({"familiar": np.mean([each.status != "unfamiliar" for each in predictions])})]
    for head in model.spec.heads:
        truth = rows[label_column(head.name)]
        recalls.append((truth == [each[head.name] for each in predictions]).groupby(truth).mean())
    return Trial(precision, provider, statistics.median(times), pd.concat(recalls, ignore_index=True))
