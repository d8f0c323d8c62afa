"""The stages up to `split`, run by `init` on a sample of the images, so that it refuses what they would."""

import contextlib
import tempfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from flawline.config.task import Task
from flawline.data.ingest import decoded, measure
from flawline.data.misreads import quick_sample, size_of
from flawline.data.pixels import Pixels
from flawline.data.prepare import from_manifest
from flawline.data.regions import labels_of
from flawline.data.split import split_for
from flawline.data.tables import has_labels, label_columns
from flawline.data.validate import check_manifest, check_splits, raise_for
from flawline.runtime.geometry import Geometry
from flawline.support.threads import spread


class Rehearsal(NamedTuple):
    geometry: Geometry
    warnings: list[str]


def rehearse(task: Task, frame: pd.DataFrame, suites: Path) -> Rehearsal:
    """`frame` is the reader's, with absolute paths. Nothing is left on disk."""
    geometry, suites = measure(list(frame["path"]), task.image), suites.resolve()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, contextlib.chdir(scratch):
        pixels = Pixels(geometry)
        manifest = decoded(_sample(frame), pixels)
        checks = check_manifest(manifest, task.labels, suites)
        raise_for([check for check in checks if check.failure and check.critical])
        if has_labels(manifest):
            images = from_manifest(manifest, pixels, task.labels, task.clean.drop).images
            checks += check_splits(split_for(task, images), suites)
        raise_for([check for check in checks if check.failure and check.critical])
    return Rehearsal(geometry, [check.warning for check in checks if check.failure])


def _sample(frame: pd.DataFrame) -> pd.DataFrame:
    """A quick sample, with the rows added that a rare class, fold or size could be refused for."""
    chosen = set(quick_sample(frame).index)
    if len(chosen) < len(frame):
        kinds = [frame[column] for column in (*label_columns(frame), "fold")]
        kinds.append(frame["regions"].map(lambda regions: str(labels_of(regions))))
        for kind in kinds:
            chosen.update(frame.groupby(kind).head(2).index)
        chosen.update(frame.drop_duplicates("group").index[:5])
        longest = pd.Series([max(size) for size in spread(size_of, frame["path"])], frame.index)
        chosen.update(longest.groupby(kinds[0]).idxmax())
    return frame.loc[sorted(chosen)].reset_index(drop=True)
