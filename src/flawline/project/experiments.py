"""Protects the production model, the edits and the added images from `dvc exp apply`.

That command force-checks out the experiment's commit and then its outputs. It runs no hook and exempts no path.
So each experiment's commit is given the current production pointers, and whatever the command still resets is
restored afterwards.
"""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from flawline.config.base import read_yaml
from flawline.data.dvc_files import get_pointer_path
from flawline.data.edits import log
from flawline.support import atomic
from flawline.support.errors import FlawlineError, some
from flawline.support.layout import ADDED, EDITS, POINTER_BACKUP, Files, home

# DVC's refs. It writes `_APPLY_HEAD` on each apply and never reads it, so deleting it marks the apply as handled.
_EXPERIMENT_REFS = "refs/exps/??/*/*"
_APPLY_HEAD = "refs/exps/apply/ORIG_HEAD"
_APPLY_STASH = "refs/exps/apply/stash"
_APPLIED_EXPERIMENT = "refs/exps/exec/EXEC_APPLY"  # Not updated if an output fails to check out.
_ANY_TASK = Files("*")
_MODEL_POINTER_PATTERNS = [
    get_pointer_path(path).as_posix()
    for path in (_ANY_TASK.in_use, _ANY_TASK.previous, _ANY_TASK.promotion_state)
]


def recover_from_apply() -> None:
    """Restore what `dvc exp apply` has reset since the last call, then protect the current state."""
    if not _is_project_repository():
        return
    if _has_ref(_APPLY_HEAD):
        pointers = find_reset_pointers()
        _restore_tracked_files(pointers)
        restored = [str(pointer.with_suffix("")) for pointer in pointers]
        revisions = _read_blobs([(_APPLY_HEAD, EDITS), (_APPLY_STASH, EDITS)])
        if count := log.restore_edits([content for content in revisions if content]):
            restored.insert(0, f"{count} of the edits in {EDITS}")
        if restored:
            print(f"Restored {some(restored)}, which `dvc exp apply` had reset.")
        _run_git("update-ref", "-d", _APPLY_HEAD)
    log.reset_journal()
    protect_production_models()


def find_reset_pointers() -> dict[Path, bytes]:
    """The `.dvc` files that an unhandled `dvc exp apply` has reset, with their earlier content. Writes nothing."""
    if not (_is_project_repository() and _has_ref(_APPLY_HEAD)):
        return {}
    listing = _run_git("ls-tree", "-r", "-z", "--name-only", _APPLY_HEAD, "--", "models", ADDED.as_posix())
    paths = [
        path
        for path in map(Path, os.fsdecode(listing).split("\0"))
        if (path.suffix == ".dvc" and path.is_relative_to(ADDED))
        or any(map(path.match, _MODEL_POINTER_PATTERNS))
    ]
    expected = dict(zip(paths, _read_blobs([(_APPLY_HEAD, path) for path in paths]), strict=True))
    for name, entry in (atomic.read_json(POINTER_BACKUP) if POINTER_BACKUP.exists() else {}).items():
        if entry["committed"] == (expected.get(Path(name)) or b"").decode():  # No commit has superseded it.
            expected[Path(name)] = entry["working"].encode()
    changed = {path: content for path, content in expected.items() if content != _read_working_file(path)}
    revisions = ["HEAD", _APPLY_HEAD, _APPLIED_EXPERIMENT, *_list_experiment_refs()]
    stored = iter(_read_blobs([(revision, path) for path in changed for revision in revisions]))
    reset = {}
    for path, content in changed.items():
        current, (committed, *earlier) = _read_working_file(path), [next(stored) for _ in revisions]
        is_from_git_checkout = current is not None and current == committed and current not in earlier
        if content and not is_from_git_checkout:
            reset[path] = content
    return reset


def protect_production_models() -> None:
    """Back up the production models' pointers, and write them into every experiment's commit."""
    paths = sorted(path for pattern in _MODEL_POINTER_PATTERNS for path in Path().glob(pattern))
    if not (paths and _is_project_repository()):
        return
    working = [_read_working_file(path) for path in paths]
    committed = _read_blobs([("HEAD", path) for path in paths])
    backup = {
        path.as_posix(): {"committed": (old or b"").decode(), "working": (new or b"").decode()}
        for path, old, new in zip(paths, committed, working, strict=True)
    }
    atomic.write_json(POINTER_BACKUP, backup)
    refs = _list_experiment_refs()
    stored = iter(_read_blobs([(ref, path) for ref in refs for path in paths]))
    for ref in refs:
        if [next(stored) for _ in paths] != working:
            _amend_commit(ref, paths)


def _amend_commit(ref: str, paths: Sequence[Path]) -> None:
    """Put the working tree's `paths` into the commit at `ref`. Its parent, author, dates and message stay."""
    old_commit = _run_git("rev-parse", ref).decode().strip()
    with TemporaryDirectory() as directory:
        index_file = os.path.join(directory, "index")
        _run_git("read-tree", old_commit, GIT_INDEX_FILE=index_file)
        _run_git("update-index", "--add", "--", *map(Path.as_posix, paths), GIT_INDEX_FILE=index_file)
        tree = _run_git("write-tree", GIT_INDEX_FILE=index_file)
    _, remainder = _run_git("cat-file", "commit", old_commit).split(b"\n", 1)
    new_commit = _run_git("hash-object", "-t", "commit", "-w", "--stdin", stdin=b"tree " + tree + remainder)
    _run_git("update-ref", "--create-reflog", ref, new_commit.decode().strip(), old_commit)


def _restore_tracked_files(pointers: dict[Path, bytes]) -> None:
    """Write each pointer, and its file from DVC's cache. A file that is not cached is left to `dvc pull`."""
    from dvc.repo import Repo
    from dvc.scm import NoSCM

    with Repo(scm=NoSCM(str(Path.cwd()))) as repository:
        for pointer, content in pointers.items():
            with atomic.replacing(pointer) as draft:  # The pointer is replaced last, so a retry finds it.
                draft.write_bytes(content)
                cached = Path(repository.cache.local.oid_to_path(str(read_yaml(draft)["outs"][0]["md5"])))
                if cached.is_file():
                    atomic.write(pointer.with_suffix(""), cached.read_bytes())


def _read_working_file(path: Path) -> bytes | None:
    """With git's line endings, or None if `path` does not exist."""
    return path.read_bytes().replace(b"\r\n", b"\n") if path.exists() else None


def _read_blobs(locations: Sequence[tuple[str, Path]]) -> list[bytes | None]:
    """The content at each (revision, path), or None where either does not exist. Starts one process."""
    names = "".join(f"{revision}:./{path.as_posix()}\n" for revision, path in locations)
    output, offset, blobs = _run_git("cat-file", "--batch", stdin=os.fsencode(names)), 0, list[bytes | None]()
    for _ in locations:
        start = output.index(b"\n", offset) + 1
        size = output[offset:start].split()[-1]
        blobs.append(output[start : start + int(size)] if size.isdigit() else None)
        offset = start + int(size) + 1 if size.isdigit() else start
    return blobs


def _is_project_repository() -> bool:
    """False without git or DVC, and in an experiment's temporary copy."""
    if home() != Path.cwd() or not Path(".dvc").is_dir():
        return False
    try:
        _run_git("rev-parse", "--verify", "HEAD")
    except (FlawlineError, FileNotFoundError):
        return False
    return True


def _list_experiment_refs() -> list[str]:
    return os.fsdecode(_run_git("for-each-ref", "--format=%(refname)", _EXPERIMENT_REFS)).splitlines()


def _has_ref(ref: str) -> bool:
    return bool(_run_git("for-each-ref", ref))


def _run_git(*arguments: str, stdin: bytes = b"", **environment: str) -> bytes:
    process = subprocess.run(
        ["git", *arguments], input=stdin, env=os.environ | environment, capture_output=True, check=False
    )
    if process.returncode:
        raise FlawlineError(f"`git {arguments[0]}` failed: {process.stderr.decode(errors='replace').strip()}")
    return process.stdout
