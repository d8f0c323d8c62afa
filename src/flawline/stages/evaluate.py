from typing import Any

import numpy as np
import pandas as pd

from flawline.config.task import Task
from flawline.data.prepared import Prepared, load_facts
from flawline.data.tables import label_column, save
from flawline.evaluation import familiar, summary
from flawline.evaluation.calibration import check_catch
from flawline.evaluation.caveats import caveats
from flawline.evaluation.errors import save_pictures
from flawline.evaluation.heldout import HeldOut, outcome_of
from flawline.models import heldout
from flawline.models.training import plan
from flawline.runtime.spec import Head, Spec
from flawline.support import atomic
from flawline.support.errors import FlawlineError
from flawline.support.layout import Files


def run(task: Task, files: Files) -> None:
    data, training = Prepared.load(files), atomic.read_json(files.trained / "run.json")
    check_catch(task.decide.catch, data.heads)
    records = {name: heldout.load_record(files.trained / f"{name}.parquet") for name in training["scored"]}
    random = records.pop(plan.RANDOM, None)
    final = heldout.load_record(files.trained / f"{plan.FINAL}.parquet")
    held = [HeldOut.pool(list(records.values()), index, task, data) for index in range(len(data.heads))]

    metrics, details, heads = {}, {}, []
    for index, own in enumerate(held):
        head = own.shipped
        if not len(own.images.labelled.truth):
            raise FlawlineError(f"No test image has a label for {head.name}.")
        at_random = outcome_of(random[heldout.IMAGES], index, head) if random else None
        metrics[head.name] = summary.metrics(own, task, data, training["stride"], at_random, final)
        details[head.name] = summary.details(own, data, metrics[head.name])
        for cases in details[head.name]["galleries"].values():
            save_pictures(cases, own, index, data, training["stride"], files.evaluation)
        heads.append(head.model_copy(update={"reliable": metrics[head.name]["reliable"]}))
        print(summary.in_words(head, metrics[head.name]))

    spec = _spec(task, files, data, held[0], heads, training)
    spec = spec.model_copy(update=familiar.limits(task, data, list(records.values()), held))
    atomic.write_json(files.evaluation / "spec.json", spec.model_dump())
    atomic.write_json(files.evaluation / "details.json", details)
    atomic.write_json(files.metrics, metrics)
    _save_predictions(files, data, held, spec)
    _save_curve(files, [*training["scored"], plan.FINAL])
    for caveat in spec.caveats:
        print(caveat)


def _spec(
    task: Task, files: Files, data: Prepared, held: HeldOut, heads: list[Head], training: dict[str, Any]
) -> Spec:
    magnifications = data.images["magnification"].dropna()
    return Spec(
        task=task.name,
        geometry=data.geometry,
        heads=heads,
        stride=training["stride"],
        reach=training["reach"],
        unsure=task.decide.unsure,
        magnification=(magnifications.min(), magnifications.max()) if len(magnifications) else None,
        caveats=caveats(task, data, held, load_facts(files).generated),
        data_hash=data.digest(),
    )


def _save_predictions(files: Files, data: Prepared, held: list[HeldOut], spec: Spec) -> None:
    rows = data.images.iloc[[each.row for each in held[0].scored]]
    columns: dict[str, Any] = {"path": rows["path"], "group": rows["group"]}
    pairs = []
    for head, own in zip(spec.heads, held, strict=True):
        predicted, truth = np.array(head.classes)[own.images.predicted], rows[label_column(head.name)]
        columns |= {
            head.name: predicted,
            f"{head.name}_true": truth,
            f"{head.name}_confidence": own.images.confidence.round(6),
        }
        for name, probabilities in zip(head.classes, own.images.probabilities.T, strict=True):
            columns[f"{head.name}_probability_{name}"] = probabilities.round(6)
        pair = pd.DataFrame({"actual": truth, "predicted": predicted})[truth != ""]
        pairs.append(f"{head.name}: " + pair if len(held) > 1 else pair)
    if spec.defect_head:
        outcome = held[spec.heads.index(spec.defect_head)].images
        columns |= {f"{spec.defect_head.name}_alarm": outcome.alarmed.astype(int), "score": outcome.score}
    save(pd.DataFrame(columns).sort_index(), files.predictions)
    save(pd.concat(pairs), files.plots / "confusion.csv")


def _save_curve(files: Files, models: list[str]) -> None:
    epochs = pd.DataFrame(
        [epoch for name in models for epoch in atomic.read_json(files.trained / f"{name}.json")]
    )
    curve = epochs.filter(["epoch", "loss", "accuracy"]).groupby("epoch", as_index=False).mean()
    save(curve, files.plots / "training.csv")
