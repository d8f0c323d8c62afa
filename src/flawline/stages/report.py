from typing import Any

from flawline.config.task import Task
from flawline.evaluation.report import render
from flawline.runtime.spec import Spec
from flawline.stages import tracking
from flawline.support import atomic
from flawline.support.layout import Files


def run(task: Task, files: Files) -> None:
    record = atomic.read_json(files.trained / "run.json")
    spec = Spec.model_validate(atomic.read_json(files.evaluation / "spec.json"))
    atomic.write(files.report, render(files, spec, record, tracking.git_commit()))
    print(f"Wrote {files.report}.")
    settings = record["settings"] | task.model_dump(mode="json")
    training = tracking.awaiting_results(record["run_id"])
    if training and settings == record["settings"]:
        _publish(training, files, spec)
    else:  # What a run holds is never replaced, so other results from the same training get a new run.
        _publish_apart(task, files, spec, settings | {"trained_in": record["run_id"]})


def _publish_apart(task: Task, files: Files, spec: Spec, settings: dict[str, Any]) -> None:
    with tracking.start(task.name, None, settings) as log:
        for weights in sorted(files.trained.glob("*.safetensors")):
            if (history := weights.with_suffix(".json")).exists():  # Held-out scores have none.
                log.epochs(weights.stem, atomic.read_json(history))
        _publish(log, files, spec)


def _publish(log: tracking.Run, files: Files, spec: Spec) -> None:
    log.metrics(atomic.read_json(files.metrics))
    for path in (files.report, files.metrics, files.predictions):
        log.attach(path)
    log.attach(files.figures, "figures")
    log.register(files.model, spec.task, spec.geometry.channels)
