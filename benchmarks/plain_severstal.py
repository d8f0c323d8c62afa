"""Severstal to labelled tiles and folds with pandas and Pillow: python plain_severstal.py DATA OUT"""

import hashlib
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.model_selection import StratifiedKFold

data, out = map(Path, sys.argv[1:])
out.mkdir(exist_ok=True)
runs = dict(list(pd.read_csv(data / "train.csv").groupby("ImageId")))
seen, rows = set(), []
for file in sorted((data / "train_images").iterdir()):
    pixels = np.asarray(Image.open(file).convert("L"))
    if (look := hashlib.sha256(pixels.tobytes()).digest()) in seen:
        continue
    seen.add(look)
    mask = np.zeros(pixels.size, np.uint8)
    for row in runs[file.name].itertuples() if file.name in runs else []:
        for start, length in np.array(row.EncodedPixels.split(), int).reshape(-1, 2):
            mask[start - 1 : start - 1 + length] = row.ClassId
    mask = mask.reshape(pixels.shape, order="F")
    for x in np.linspace(0, pixels.shape[1] - 256, 7, dtype=int):
        if (tile := pixels[:, x : x + 256]).std() > 1:
            Image.fromarray(tile).save(out / f"{file.stem}-{x}.bmp")  # Lossless, and the quickest to write.
            rows.append({"image": file.name, "x": x, "label": mask[:, x : x + 256].max()})
tiles = pd.DataFrame(rows)
images = tiles.groupby("image", as_index=False)["label"].max()
for fold, (_, test) in enumerate(StratifiedKFold(5).split(images, images["label"])):
    images.loc[test, "fold"] = fold
tiles.merge(images[["image", "fold"]]).to_csv(out / "tiles.csv")
