import pandas as pd

from flawline.config.task import Task
from flawline.data.prepared import load_facts, open_pixels
from flawline.data.tables import save
from flawline.data.tile import tile
from flawline.support.layout import Files


def run(task: Task, files: Files) -> None:
    images = pd.read_parquet(files.clean)
    tiles = tile(images, open_pixels(load_facts(files).geometry, images))
    save(tiles, files.tiles)
    save(
        tiles.loc[tiles["blank"], ["path", "page", "x", "y"]].assign(reason="blank or black"),
        files.removed_tiles,
    )
