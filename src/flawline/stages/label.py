import pandas as pd

from flawline.config.task import Task
from flawline.data.borrowed import borrowed_classes
from flawline.data.prepare import from_tiles
from flawline.data.prepared import load_facts, open_pixels
from flawline.data.tables import save
from flawline.support import atomic
from flawline.support.layout import Files


def run(task: Task, files: Files) -> None:
    images, tiles = pd.read_parquet(files.clean), pd.read_parquet(files.tiles)
    pixels = open_pixels(load_facts(files).geometry, images)
    data = from_tiles(images, tiles, pixels, task.labels, task.clean.drop, borrowed=borrowed_classes(task))
    save(data.images, files.labelled_images)
    save(data.tiles, files.labelled_tiles)
    save(data.annotations, files.annotations)
    atomic.write_json(files.heads, [head.model_dump() for head in data.heads])
