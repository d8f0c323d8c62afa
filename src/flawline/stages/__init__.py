"""One module for each stage of dvc.yaml. A task's stages each have a `run(task, files)`."""

STAGES = [
    "ingest",
    "validate",
    "clean",
    "tile",
    "label",
    "split",
    "validate_splits",
    "translate",
    "train",
    "evaluate",
    "export",
    "report",
]
