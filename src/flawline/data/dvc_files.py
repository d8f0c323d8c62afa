"""`.dvc` pointer files, so that `dvc push` shares the files that no stage outputs.

Each file has its own pointer. `dvc exp apply` deletes the new files in a tracked directory, and two clones that
both add to a directory would conflict in git. `dvc add` is not used: it takes the repository's lock, and it
records a link, by which a checkout of an earlier commit would delete the file.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flawline.config.base import read_yaml
from flawline.support import atomic
from flawline.support.errors import FlawlineError
from flawline.support.layout import ADDED, home, list_added_images


def get_pointer_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.dvc")


def track_files(paths: Sequence[Path]) -> None:
    """Copy each file to DVC's cache and write its pointer. Does nothing in an experiment's temporary copy."""
    if not paths or not Path(".dvc").is_dir() or home() != Path.cwd():
        return
    with _open_cache() as cache:
        for path in paths:
            content = path.read_bytes()
            md5 = hashlib.md5(content, usedforsecurity=False).hexdigest()
            cache.add(str(path.absolute()), cache.fs, md5)
            name = json.dumps(path.name, ensure_ascii=False)
            pointer = f'outs:\n- md5: "{md5}"\n  size: {len(content)}\n  hash: md5\n  path: {name}\n'
            atomic.write(get_pointer_path(path), pointer)


def read_tracked_content(path: Path) -> bytes | None:
    """The content that the file's pointer names, or None without a pointer. Raises if it was not pulled."""
    if not (pointer := get_pointer_path(path)).exists():
        return None
    md5 = _read_pointer(pointer, "md5")
    if path.exists():
        if hashlib.md5(content := path.read_bytes(), usedforsecurity=False).hexdigest() == md5:
            return content
        with _open_cache() as cache:
            if (cached := Path(cache.oid_to_path(str(md5)))).exists():
                return cached.read_bytes()
    raise FlawlineError(f"{path} is missing, or is not the version that {pointer} names. Run `dvc pull`.")


def track_added_images() -> None:
    """Track the images that came with edits. Replaces a pointer to their whole directory."""
    images, directory_pointer = list_added_images(), get_pointer_path(ADDED)
    if directory_pointer.exists() and len(images) < _read_pointer(directory_pointer, "nfiles"):
        print(f"Warning: {ADDED} lacks files that {directory_pointer} lists. Run `dvc pull`.")
        return
    track_files([image for image in images if not get_pointer_path(image).exists()])
    directory_pointer.unlink(missing_ok=True)
    # `dvc add data/added` also wrote a rule, which would hide the new pointers from git.
    gitignore, rule = ADDED.with_name(".gitignore"), f"/{ADDED.name}".encode()
    if gitignore.exists() and rule in (lines := gitignore.read_bytes().splitlines()):
        atomic.write(gitignore, b"".join(line + b"\n" for line in lines if line != rule))


def _read_pointer(pointer: Path, key: str) -> Any:
    try:
        return read_yaml(pointer)["outs"][0][key]
    except (LookupError, TypeError) as error:
        raise FlawlineError(f"{pointer} has no `{key}`. Restore it with git.") from error


@contextmanager
def _open_cache() -> Iterator[Any]:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from dvc.scm import NoSCM

    try:
        with Repo(scm=NoSCM(str(Path.cwd()))) as repository:
            yield repository.cache.local
    except (DvcException, OSError) as error:
        raise FlawlineError(f"Cannot use DVC's cache: {error}") from error
