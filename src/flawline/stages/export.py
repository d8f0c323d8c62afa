import hashlib

import numpy as np
import pandas as pd
import safetensors.torch

from flawline.config.task import Task
from flawline.models.export.graph import to_onnx
from flawline.models.export.parity import check_parity
from flawline.models.export.shipped import Shipped
from flawline.models.nets.familiarity import Familiarity
from flawline.models.training.run import Trained, kind_of
from flawline.runtime.spec import Spec
from flawline.support import atomic
from flawline.support.digests import digest
from flawline.support.layout import Files


def run(task: Task, files: Files) -> None:
    spec = Spec.model_validate(atomic.read_json(files.evaluation / "spec.json"))
    weights = files.trained / "final.safetensors"
    version = digest(spec, hashlib.sha256(weights.read_bytes()).hexdigest())[:12]
    spec = spec.model_copy(
        update={"run_id": atomic.read_json(files.trained / "run.json")["run_id"], "version": version}
    )
    familiarity = Familiarity(
        safetensors.torch.load_file(files.trained / "embeddings.safetensors")["training"]
    )
    net = Trained.load(weights, kind_of(task, spec.heads, spec.geometry.channels)).net
    shipped = Shipped(net, familiarity, spec)
    paths = pd.read_parquet(files.splits)["path"]
    with atomic.replacing(files.model) as draft:
        draft.write_bytes(to_onnx(shipped).SerializeToString())
        gap = check_parity(
            shipped, draft, list(paths.iloc[np.linspace(0, len(paths) - 1, 12, dtype=int)].unique())
        )
    print(f"Wrote {files.model}. On raw files it is within {gap:.0e} of the PyTorch model.")
