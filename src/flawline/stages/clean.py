import pandas as pd

from flawline.config.task import Task
from flawline.data.clean import clean
from flawline.data.prepared import load_facts, open_pixels
from flawline.data.tables import save
from flawline.support.layout import Files


def run(task: Task, files: Files) -> None:
    manifest = pd.read_parquet(files.manifest)
    pixels = open_pixels(load_facts(files).geometry, manifest[manifest["fault"] == ""])
    kept, removed = clean(manifest, pixels, task.clean.drop)
    save(kept, files.clean)
    save(removed, files.removed)
    print(f"Kept {len(kept)} images and removed {len(removed)}; see {files.removed}.")
