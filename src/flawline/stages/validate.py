import pandas as pd

from flawline.config.task import Task
from flawline.data.validate import check_manifest, conclude
from flawline.support.layout import Files


def run(task: Task, files: Files) -> None:
    conclude(check_manifest(pd.read_parquet(files.manifest), task.labels), files.manifest_checks)
