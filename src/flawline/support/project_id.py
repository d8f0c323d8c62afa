"""A random ID that distinguishes projects on a shared MLflow server. Clones share it through git."""

import secrets
from pathlib import Path

from flawline.support import atomic
from flawline.support.layout import PROJECT_ID, home


def create_id(project_directory: Path) -> None:
    """Does nothing if the project already has an ID."""
    if not (project_directory / PROJECT_ID).exists():
        atomic.write(project_directory / PROJECT_ID, f"{secrets.token_hex(4)}\n")


def read_id() -> str:
    """Empty for a project that has no ID yet."""
    path = home() / PROJECT_ID
    return path.read_text("utf-8").strip() if path.exists() else ""
