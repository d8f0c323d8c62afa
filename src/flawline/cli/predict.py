"""`flawline predict`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import flawline
from flawline.runtime.files import is_image
from flawline.support import atomic


def predict(
    model: Annotated[Path, Argument(help="A model.onnx written by Flawline.")],
    paths: Annotated[list[Path], Argument(help="Image files or folders.")],
    out: Annotated[Path | None, Option(help="The CSV file to write.", show_default="standard output")] = None,
    findings: Annotated[Path | None, Option(help="A CSV file with a row for each defect found.")] = None,
    coco: Annotated[Path | None, Option(help="The same findings, as a COCO results file.")] = None,
    coco_ids: Annotated[Path | None, Option(help="A COCO label file whose ids --coco is to use.")] = None,
    heatmaps: Annotated[Path | None, Option(metavar="DIR", help="Save where the evidence lies.")] = None,
    roi: Annotated[
        str | None,
        Option(
            help="Inspect LEFT,TOP,RIGHT,BOTTOM, a mask image's white part, or `all`.",
            show_default="the model's",
        ),
    ] = None,
    scale: Annotated[
        float | None, Option(min=0.02, max=8, help="Resize images by this.", show_default="the model's")
    ] = None,
    combine: Annotated[bool, Option("--combine", help="One verdict for each folder of images.")] = False,
    table: Annotated[Path | None, Option(help="A table of the images, for the next two options.")] = None,
    group: Annotated[str | None, Option(help="The table's column by which to combine images.")] = None,
    magnification: Annotated[str | None, Option(help="A number, or the table's column of them.")] = None,
    threads: Annotated[int | None, Option(min=1, help="CPU threads.", show_default="all")] = None,
    provider: Annotated[str, Option(help="cpu, cuda or openvino.")] = "cpu",
) -> None:
    """Inspect images, and write CSV. The exit status is 1 if any cannot be read."""
    from flawline.runtime import batch, lookup
    from flawline.runtime.results import Prediction

    loaded = flawline.load(model, threads=threads, provider=provider).viewing(roi, scale)
    files = batch.files_in(paths)
    _check_outputs({"--out": out, "--findings": findings, "--coco": coco}, [model, table, coco_ids])
    if (findings or coco) and not loaded.spec.defect_head:
        raise flawline.FlawlineError(
            f"{model} has no normal class, so it cannot tell which answers are defects."
        )
    if coco_ids:  # Before the work, so that a faulty file costs nothing.
        loaded.coco([], coco_ids)
    folders = [str(file.parent) for file in files] if combine else None
    groups = lookup.groups(table, group, files) if group else folders
    predictions = batch.run(loaded, files, heatmaps, lookup.magnifications(table, magnification, files))
    alarmed: list[Prediction] = []
    if findings or coco:
        predictions = batch.noting_findings(predictions, alarmed)
    if groups:
        predictions = batch.by_group(loaded, predictions, groups)
    if not loaded.spec.reliable:
        print("This model was not shown to be reliable, so no row is `ok`. See its report.", file=sys.stderr)
    for caveat in loaded.spec.caveats:
        print(f"About this model's score: {caveat}", file=sys.stderr)
    errors = batch.write(loaded, predictions, out)
    if findings:
        batch.write_findings(alarmed, findings)
    if coco:
        atomic.write_json(coco, loaded.coco(alarmed, coco_ids))
    if errors:
        raise Exit(1)


def _check_outputs(outputs: dict[str, Path | None], inputs: list[Path | None]) -> None:
    taken = {path.resolve() for path in inputs if path}
    for option, path in outputs.items():
        if path and (is_image(path) or path.resolve() in taken):
            raise flawline.FlawlineError(f"{option} takes a file of its own, and would overwrite {path}.")
        if path:
            taken.add(path.resolve())


def optimise(
    model: Annotated[Path, Argument(help="A model.onnx written by Flawline.")],
    data: Annotated[Path, Argument(help="Class folders or a label table, to check recall on.")],
) -> None:
    """Try INT8 and each installed provider here, and name the fastest that keeps every class's recall."""
    from flawline.models.export.optimise import optimise

    print(*optimise(model, data), sep="\n")
