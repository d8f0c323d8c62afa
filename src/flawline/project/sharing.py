"""Puts the production models that releases up to 0.4.1 promoted under DVC."""

from pathlib import Path

from flawline.config.params import load_params
from flawline.data.dvc_files import get_pointer_path
from flawline.support.errors import FlawlineError
from flawline.support.layout import Files, home


def track_production_models() -> None:
    if home() != Path.cwd():
        return
    for task in load_params().tasks:
        model = Files(task).in_use
        if model.exists() and not get_pointer_path(model).exists():
            from flawline.project.promotion.in_use import Promotion  # Imports torch.

            try:
                Promotion(task).sync_production_model()
                print(f"{model} is now under DVC. Commit the .dvc files beside it, and run `dvc push`.")
            except FlawlineError as error:  # A registry failure must not stop training.
                print(f"Warning: {model} is not under DVC yet. {error}")
