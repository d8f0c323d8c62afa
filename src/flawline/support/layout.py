"""Where a project keeps things, relative to its root. dvc.yaml names the same paths."""

from pathlib import Path

PACKAGE = Path(__file__).parents[1]  # The installed code, unlike every other path here.
# A wheel carries copies of the files that `flawline init` writes. A checkout has the files themselves.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parents[1]
CACHE = Path(".flawline")  # All of it can be made again, so it is safe to delete.
STAMPS = Path("data/processed/stamps")
EXPERIMENTS = Path(".dvc/tmp/exps")  # `dvc exp run --temp` and `--queue` work in copies below this.
EDITS = Path("edits.jsonl")  # What users have said of their images, on the review page or at the line.
# Local copies from which `dvc exp apply` is undone. Neither git nor DVC checks out this directory.
EDITS_JOURNAL = Path(".dvc/tmp/flawline/edits.jsonl")
POINTER_BACKUP = Path(".dvc/tmp/flawline/pointers.json")
# A folder for each task, of the pictures that came with edits. No stage deletes it.
ADDED = Path("data/added")
LINE = "line"  # Within such a folder, the frames that `watch` kept.
PROJECT_ID = Path(".flawline-id")
SAMPLE = Path("data/sample")
MARKER = "GENERATED"  # A file of this name beside the images says that they are not real.


def home() -> Path:
    """The project's folder, even when we run in an experiment's copy of it, which DVC will delete."""
    here = Path.cwd()
    return next((folder for folder in here.parents if here.is_relative_to(folder / EXPERIMENTS)), here)


def list_added_images() -> list[Path]:
    """The files under the project's `data/added`, as paths relative to the project."""
    root = home()
    files = (root / ADDED).rglob("[!.]*")
    return sorted(file.relative_to(root) for file in files if file.suffix != ".dvc" and file.is_file())


def is_from_line(image: str) -> bool:
    """Such a frame was kept because it alarmed, so it says nothing of how often sound ones do."""
    return Path(image).is_relative_to(ADDED) and Path(image).parent.name == LINE


class Files:
    def __init__(self, task: str) -> None:
        work = self.work = Path("data/processed") / task
        self.stamp = STAMPS / f"{task}.json"
        self.inputs = work / "inputs.json"
        self.manifest = work / "manifest.parquet"
        self.dataset = work / "dataset.json"
        self.clean = work / "clean.parquet"
        self.tiles = work / "tiles.parquet"
        self.labelled_images = work / "labelled_images.parquet"
        self.labelled_tiles = work / "labelled_tiles.parquet"
        self.annotations = work / "annotations.parquet"
        self.heads = work / "heads.json"
        self.splits = work / "splits.parquet"
        self.translation = work / "translation"
        self.trained = work / "trained"
        self.joint_translator = self.trained / "translator/final.safetensors"
        self.evaluation = work / "evaluation"
        self.model = Path("models") / task / "model.onnx"  # The newest, which may have been turned down.
        reports = self.reports = Path("reports") / task
        self.manifest_checks = reports / "validation-manifest.xml"
        self.splits_checks = reports / "validation-splits.xml"
        self.removed = reports / "removed.csv"
        self.removed_tiles = reports / "removed-tiles.csv"
        self.metrics = reports / "metrics.json"
        self.predictions = reports / "predictions.csv"
        self.plots = reports / "plots"
        self.figures = reports / "figures"
        self.labels_page = reports / "labels.html"
        self.report = reports / "report.html"

    @property
    def in_use(self) -> Path:
        """The model that was promoted last. No stage touches it."""
        return self.model.with_name("in-use.onnx")

    @property
    def previous(self) -> Path:
        """The model that `flawline promote --back` restores."""
        return self.model.with_name("previous.onnx")

    @property
    def promotion_state(self) -> Path:
        return self.model.with_name("promotion.json")

    def owned(self) -> list[Path]:
        """What the task's stages delete or replace."""
        return [STAMPS, *(path for path in vars(self).values() if path not in (self.work, self.reports))]


def is_edited(origin: str) -> bool:
    """Whether a user's edit gave an image its label. `origin` is the manifest's column of that name."""
    return origin.startswith(str(EDITS))
