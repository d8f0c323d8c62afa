"""Bringing the dvc.yaml of an older project up to date, with all that its owner added or changed."""

import re
import shutil
from pathlib import Path
from typing import Any

from flawline.config import edit
from flawline.config.base import read_yaml
from flawline.config.params import PRESETS, load_params
from flawline.stages import STAGES, sample, stamp
from flawline.support import atomic
from flawline.support.digests import code_hash
from flawline.support.layout import EDITS, SAMPLE, STAMPS, TEMPLATE

PIPELINE = Path("dvc.yaml")
IGNORED = Path(".gitignore")
# Version 0.2.0 had a stamp for each stage, where there is now one for each task.
_OLD_STAMP = re.compile(rf"({STAMPS.as_posix()}/[^/\s]+)/\w+\.json")


def is_due() -> bool:
    if not PIPELINE.exists() or PIPELINE.read_bytes() == (TEMPLATE / PIPELINE).read_bytes():
        return False
    return _is_first_format() or _watch_as_now(read_yaml(PIPELINE))


def migrate() -> None:
    """In place of the stamp stage. The `dvc repro` that called us goes on by the file as it had read it."""
    first_format, document = _is_first_format(), edit.read(PIPELINE)
    if first_format:
        _leave_first_format(document)
    _watch_as_now(document)
    edit.write(PIPELINE, document)
    for preset in (TEMPLATE / PRESETS).glob("*.yaml"):
        if not (PRESETS / preset.name).exists():
            atomic.write(PRESETS / preset.name, preset.read_bytes())
    print(f"Updated {PIPELINE} for this release of Flawline, keeping your changes. Commit it.")
    if first_format:
        _finish_the_old_way()
    else:
        stamp.run()


def _watch_as_now(document: Any) -> bool:
    """Add the stamp's keys and the edits file where this release's stages need them. Returns whether it did.

    A stage that did not watch one of them would not rerun when it changed.
    """
    current, added = read_yaml(TEMPLATE / PIPELINE)["stages"], False
    for name, stage in document["stages"].items():
        if name not in current:
            continue
        stage, template = stage.get("do", stage), current[name].get("do", current[name])
        if str(EDITS) in template.get("deps", []) and str(EDITS) not in stage.get("deps", []):
            stage.setdefault("deps", []).append(str(EDITS))
            added = True
        if (watched := _stamp_keys(stage)) is not None:
            lacking = [key for key in _stamp_keys(template) or [] if key not in watched]
            watched.extend(lacking)
            added |= bool(lacking)
    return added


def _stamp_keys(stage: Any) -> list[str] | None:
    for entry in stage.get("params", []):
        if not isinstance(entry, str) and _path(entry).startswith(STAMPS.as_posix()):
            return entry[_path(entry)]
    return None


def _is_first_format() -> bool:
    return bool(_OLD_STAMP.search(re.sub(r"#.*", "", PIPELINE.read_text("utf-8"))))


def _leave_first_format(document: Any) -> None:
    current = read_yaml(TEMPLATE / PIPELINE)["stages"]
    document["stages"].pop("sample", None)
    for name, stage in document["stages"].items():
        _update(stage.get("do", stage), current.get(name))
    if IGNORED.exists():  # Version 0.2.0 ignored all of data/, which `dvc add` refuses.
        _replace_ignore_rule(b"/data/")


def unignore_model_pointers() -> None:
    """Up to release 0.4.1, git ignored all of models/, which would hide the production model's `.dvc` file."""
    if IGNORED.exists():
        _replace_ignore_rule(b"/models/")


def _replace_ignore_rule(directory: bytes) -> None:
    """Replace the .gitignore line that ignores all of `directory` with the template's rules for it."""
    lines = (TEMPLATE / IGNORED).read_bytes().splitlines()
    rules = b"\n".join(line for line in lines if line.lstrip(b"!").startswith(directory))
    content, count = re.subn(rb"(?m)^%s(?=\r?$)" % directory, rules, IGNORED.read_bytes())
    if count:
        atomic.write(IGNORED, content)


def _update(stage: Any, template: Any) -> None:
    needs = stage.get("deps", [])
    for index in reversed(range(len(needs))):
        if old := _OLD_STAMP.fullmatch(needs[index]):
            if template:
                del needs[index]
            else:  # A stage of the owner's own.
                needs[index] = f"{old[1]}.json"
    if not template:
        return
    template = template.get("do", template)
    if template.get("always_changed"):  # The stamps now travel with `dvc push`.
        stage["outs"] = [out for out in stage["outs"] if _path(out) != STAMPS.as_posix()]
    for field in ("params", "deps", "outs"):
        present = [_path(entry) for entry in stage.get(field, [])]
        for entry in template.get(field, []):
            if _path(entry) not in present:
                stage.setdefault(field, []).append(edit.inline(entry))


def _path(entry: Any) -> str:
    """An entry is a path, or a mapping from a path to its options."""
    return entry if isinstance(entry, str) else next(iter(entry))


def _finish_the_old_way() -> None:
    """The `dvc repro` that called us has already read the old file, and needs the stamps that it names."""
    if load_params().samples and SAMPLE.exists():
        if _sample_is_as_locked():
            shutil.rmtree(SAMPLE)
        else:
            sample.run()  # Stops the run if the old `sample` stage would delete anybody's files.
    atomic.write_json(STAMPS / "sample.json", code_hash())
    for task in load_params().tasks:
        for stage in STAGES:
            atomic.write_json(STAMPS / task / f"{stage}.json", code_hash())


def _sample_is_as_locked() -> bool:
    lock = read_yaml(Path("dvc.lock")) if Path("dvc.lock").exists() else {}
    [made] = lock.get("stages", {}).get("sample@sample", {}).get("outs", [{}])
    sizes = [file.stat().st_size for file in SAMPLE.rglob("*") if file.is_file()]
    return (made.get("nfiles"), made.get("size")) == (len(sizes), sum(sizes))
