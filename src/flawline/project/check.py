"""`flawline validate`: both suites, on the raw data as it is now."""

from dataclasses import replace
from pathlib import Path

from flawline.config.params import load_params, load_task
from flawline.config.task import Task
from flawline.data.ingest import ingest
from flawline.data.prepare import labelled
from flawline.data.split import split_for
from flawline.data.validate import Check, check_manifest, check_splits, conclude
from flawline.stages import sample
from flawline.support.errors import FlawlineError


def validate_tasks(names: list[str] | None, junit: Path, *, strict: bool) -> int:
    params = load_params()
    sample.run()
    tasks = [load_task(name) for name in names or params.tasks]
    checks = [replace(check, suite=f"{task.name}.{check.suite}") for task in tasks for check in _checks(task)]
    conclude(checks, junit, strict=strict)
    return len(checks)


def _checks(task: Task) -> list[Check]:
    checks: list[Check] = []
    try:
        manifest, facts = ingest(task)
        checks += check_manifest(manifest, task.labels)
        if not any(check.failure and check.critical for check in checks):
            # Groups are not searched for: that needs a network, and only ever joins groups.
            checks += check_splits(split_for(task, labelled(task, manifest, facts.geometry).images))
    except FlawlineError as error:
        checks.append(Check("data", "The data can be read and split", True, str(error)))
    return checks
