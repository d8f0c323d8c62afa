import pandas as pd

from flawline.config.task import Task
from flawline.data.validate import check_splits, conclude
from flawline.support.layout import Files


def run(task: Task, files: Files) -> None:
    conclude(check_splits(pd.read_parquet(files.splits)), files.splits_checks)
