"""Ultralytics' side of the benchmark. It runs in an environment of its own: Ultralytics is AGPL."""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image
from ultralytics import YOLO

job, path = sys.argv[1:3]
if job == "export":  # From the yaml, which needs no weights. Speed does not depend on them.
    Path(path).write_text(json.dumps(YOLO("yolo26n-cls.yaml").model.yaml | {"nc": 3}))
    YOLO(path).export(format="onnx", imgsz=224)
    sys.exit()

if job == "export-detection":
    Path(path).write_text(json.dumps(YOLO("yolo26n.yaml").model.yaml | {"nc": 2}))
    YOLO(path).export(format="onnx", imgsz=(int(sys.argv[3]), int(sys.argv[4])))
    sys.exit()

if job == "detect":  # A folder or a video.
    for result in YOLO(path, task="detect").predict(sys.argv[3], stream=True, verbose=False):
        print(result.path, len(result.boxes))
    sys.exit()

model = YOLO(path, task="classify")
if job == "files":
    for result in model.predict(sys.argv[3], stream=True, verbose=False):
        print(result.path, result.probs.top1)
    sys.exit()

image, times = np.asarray(Image.open(sys.argv[3]).convert("RGB")), []
for _ in range(int(sys.argv[4])):
    start = time.perf_counter()
    for y in range(0, image.shape[0], 256):
        for x in range(0, image.shape[1], 256):
            model.predict(image[y : y + 256, x : x + 256], verbose=False)
    times.append(time.perf_counter() - start)
print(statistics.median(times))
