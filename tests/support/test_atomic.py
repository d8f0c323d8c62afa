"""What reaches the disk before a power failure."""

import os
from pathlib import Path

import pytest

from flawline.support import atomic
from flawline.support.checkpoint import Checkpoint
from flawline.support.layout import CACHE


def test_a_write_syncs_the_file_and_its_directories_except_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, calls, fsync = Path("models/belt/in-use.onnx"), [], os.fsync

    def record_fsync(descriptor):
        calls.append((os.fstat(descriptor).st_ino, path.exists()))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record_fsync)
    atomic.write(CACHE / "entry", "content")
    assert not calls
    atomic.write(path, "content")
    assert calls == [(path.stat().st_ino, False), *((parent.stat().st_ino, True) for parent in path.parents)]


@pytest.mark.parametrize("fraction", [0, 0.01, 0.5])
@pytest.mark.parametrize("padding", [b"", b"\0"])
def test_a_truncated_checkpoint_is_ignored(tmp_path, fraction, padding):
    checkpoint = Checkpoint(tmp_path / "checkpoint", "key")
    checkpoint.save({"step": 1})
    content = checkpoint.path.read_bytes()
    size = int(fraction * len(content))
    checkpoint.path.write_bytes(content[:size] + padding * (len(content) - size))
    assert checkpoint.load() is None
