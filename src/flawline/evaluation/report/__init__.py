"""report.html: one page that opens offline."""

import base64
import io
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from PIL import Image

from flawline.data.prepared import Prepared, load_facts
from flawline.evaluation.detection import judged_on_made
from flawline.evaluation.report.figures import chart
from flawline.evaluation.summary import ODDEST
from flawline.runtime.spec import Spec
from flawline.support import atomic
from flawline.support.digests import code_hash
from flawline.support.layout import Files

FEWEST_GROUPS = 3  # With fewer, a class is learnt from one group or none, and its score says little.
_TYPES = {".svg": "svg+xml", ".jpg": "jpeg", ".png": "png"}


def render(files: Files, spec: Spec, record: dict[str, Any], commit: str) -> str:
    data, details = Prepared.load(files), atomic.read_json(files.evaluation / "details.json")
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"embed": _embed, "score": "{:.2f}".format, "percent": "{:.0%}".format}
    pages.filters |= {
        "fine": "{:.3f}".format,
        "rate": lambda share: f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}",
    }
    qualities = [
        atomic.read_json(file)
        for file in (files.trained / "quality.json", files.translation / "quality.json")
        if file.exists()
    ]
    _draw(files, details, qualities[0])
    return pages.get_template("page.html").render(
        spec=spec,
        files=files,
        record=record,
        details=details,
        metrics=atomic.read_json(files.metrics),
        facts=load_facts(files),
        images=data.images,
        groups=_largest_groups(data),
        removed=pd.read_csv(files.removed, dtype=str, keep_default_na=False).to_dict("records"),
        blank_tiles=len(pd.read_csv(files.removed_tiles)),
        quality=qualities[0],
        fewest_groups=FEWEST_GROUPS,
        judged_on_made=judged_on_made,
        oddest=ODDEST,
        versions={
            "Data hash": spec.data_hash,
            "Training code hash": code_hash(),
            "Git commit of the project": commit or "none",
            "MLflow run": record["run_id"],
            **{name: version(name) for name in ("flawline", "torch", "timm", "onnxruntime")},
        },
    )


def _draw(files: Files, details: dict[str, Any], quality: dict[str, Any]) -> None:
    for index, own in enumerate(details.values()):
        confidence, right, _ = zip(*own["reliability"], strict=True)
        atomic.write(
            files.figures / f"precision-recall-{index}.svg",
            chart(own["curves"], "recall", "precision", unit=True),
        )
        reliability = chart(
            {"": (confidence, right)}, "stated confidence", "share right", unit=True, diagonal=True
        )
        atomic.write(files.figures / f"reliability-{index}.svg", reliability)
    epochs = pd.read_csv(files.plots / "training.csv")
    atomic.write(
        files.figures / "training.svg",
        chart({"": (list(epochs["epoch"]), list(epochs["loss"]))}, "epoch", "training loss"),
    )
    if quality.get("curves"):
        atomic.write(files.figures / "translator.svg", chart(quality["curves"], "step", "loss", width=6))
    for sheet in (files.translation / "sheet.png", files.trained / "sheet.png"):
        if sheet.exists():
            shutil.copyfile(sheet, files.figures / "translation.png")


def _embed(picture: Path | Image.Image) -> str:
    if isinstance(picture, Path):
        return f"data:image/{_TYPES[picture.suffix]};base64,{base64.b64encode(picture.read_bytes()).decode()}"
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _largest_groups(data: Prepared) -> list[dict[str, Any]]:
    sizes = data.images["group"].value_counts()
    groups = []
    for name, size in sizes[sizes > 1].head(8).items():
        rows = data.images.index[data.images["group"] == name]
        pictures = [Image.fromarray(data.pages(row)[0].squeeze()) for row in rows[:: max(1, size // 8)][:8]]
        for picture in pictures:
            picture.thumbnail((160, 72))
        groups.append(
            {"name": name, "size": size, "fold": data.images["fold"][rows[0]], "pictures": pictures}
        )
    return groups
