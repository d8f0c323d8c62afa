"""The generated sample. It is raw data like any other, so no stage owns it and DVC never deletes it."""

import shutil
import tempfile
from pathlib import Path

from flawline.config.params import load_params
from flawline.support import atomic
from flawline.support.digests import file_digests
from flawline.support.errors import FlawlineError, some
from flawline.support.layout import SAMPLE

RECEIPT = SAMPLE / ".made.json"  # The settings, and the hash of each file as it was made.


def run() -> None:
    size = load_params().samples.get("sample")
    made = atomic.read_json(RECEIPT) if RECEIPT.exists() else {"settings": None, "files": {}}
    if size is None or made["settings"] == size.model_dump():
        return
    if foreign := [name for name, value in _hashes(SAMPLE).items() if made["files"].get(name) != value]:
        raise FlawlineError(
            f"params.yaml asks for a new sample, but {SAMPLE} holds files that were added or changed: "
            f"{some(foreign, 3)}. Move that folder away, or set `samples: {{}}` to use it as it is."
        )
    from flawline.data.sample import write_sample  # Slow to import, and seldom needed.

    print(f"Generating the sample in {SAMPLE}.", flush=True)
    SAMPLE.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SAMPLE.parent) as scratch:
        draft = Path(scratch, SAMPLE.name)
        write_sample(draft, **size.model_dump())
        atomic.write_json(draft / RECEIPT.name, {"settings": size.model_dump(), "files": _hashes(draft)})
        shutil.rmtree(SAMPLE, ignore_errors=True)
        draft.rename(SAMPLE)


def _hashes(folder: Path) -> dict[str, str]:
    files = [file for file in sorted(folder.rglob("*")) if not file.is_dir() and file != RECEIPT]
    names = [file.relative_to(folder).as_posix() for file in files]
    return dict(zip(names, file_digests([str(file) for file in files]), strict=True))
