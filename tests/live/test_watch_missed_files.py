"""Every file of a watched directory is either inspected or counted as skipped."""

import threading
from functools import partial

import pytest
from PIL import Image
from watch_scene import ScriptedModel, belt, until, write_frames

from flawline.live.file_sequence import FileSequence
from flawline.live.folder import Folder
from flawline.live.frames import Feed, Frame, SkippedFrames, Trouble
from flawline.live.settings import Camera
from flawline.runtime.decode import decode


def write_image(path):
    Image.fromarray(belt(size=(64, 64))).save(path)


class SteppedDirectory:
    """Reads a directory's source on the test's thread, so that the test decides what happens between reads."""

    def __init__(self, path):
        camera = Camera(source=str(path), settle_seconds=0.001)
        self._items = Folder(camera, partial(decode, colour=False), threading.Event(), once=False).frames()
        self.inspected_count = self.skipped_count = 0

    def read_frame(self):
        """Returns the path of the next inspected file."""
        while isinstance(item := next(self._items), SkippedFrames):
            self.skipped_count += item.frame_count
        assert isinstance(item, Frame)
        self.inspected_count += 1
        return item.file


@pytest.mark.parametrize("pattern", ["{}.png", "{:06}_cam1.bmp", "cam2_20260301_{:04}.jpg"])
@pytest.mark.parametrize("files_per_inspection", [3, 9])
def test_a_camera_that_keeps_its_newest_files(tmp_path, pattern, files_per_inspection):
    directory, kept_count, total = SteppedDirectory(tmp_path), 5, 36
    for number in range(total):
        (tmp_path / pattern.format(number - kept_count)).unlink(missing_ok=True)  # frees an inode for reuse
        write_image(tmp_path / pattern.format(number))
        if number % files_per_inspection == 2:
            directory.read_frame()
    while not directory.read_frame().endswith(pattern.format(total - 1)):
        pass
    assert directory.skipped_count == total - directory.inspected_count > 0


@pytest.mark.parametrize("suffix", ["png", "bmp"])
def test_files_that_are_overwritten_in_place_are_skipped(tmp_path, suffix):
    directory = SteppedDirectory(tmp_path)
    for _ in range(2):
        for name in "abc":
            write_image(tmp_path / f"{name}.{suffix}")
        directory.read_frame()
    assert directory.skipped_count == 2


def test_renamed_and_completed_files_are_not_skipped(tmp_path):
    directory = SteppedDirectory(tmp_path)
    for name in ("1.bmp", "2.bmp", "draft.bmp", "empty.bmp", "preallocated.bmp"):
        write_image(tmp_path / name)
    contents = {path: path.read_bytes() for path in tmp_path.glob("[a-z]*")}
    for name, size in (("draft", 3000), ("empty", 0), ("preallocated", 2000)):
        content = contents[path := tmp_path / f"{name}.bmp"]
        path.write_bytes(content[:size].ljust(len(content) if name == "preallocated" else 0, b"\0"))
    directory.read_frame()
    for path, content in contents.items():
        path.write_bytes(content)
    for old, new in (("1", "inspected"), ("2", "3"), ("draft", "4"), ("empty", "5")):
        (tmp_path / f"{old}.bmp").rename(tmp_path / f"{new}.bmp")
    directory.read_frame()
    (tmp_path / "inspected.bmp").unlink()
    while not directory.read_frame().endswith("preallocated.bmp"):
        pass
    assert (directory.inspected_count, directory.skipped_count) == (5, 0)


@pytest.mark.parametrize(
    ("numbers", "interval", "keeps_files", "expected"),
    [
        ([1, 2, 3, 4, 9], 0.1, False, 4),
        ([1, 2, 3, 4, 9], 3.0, False, 4),
        ([1, 2, 3, 4, 9, 5], 0.1, True, 0),  # written out of order
        ([7, 8, 9, 0, 1], 0.1, False, 0),  # the counter wraps
        ([120057, 120058, 120059, 120100], 1.0, False, 0),  # hours, minutes and seconds
        ([1000, 1040, 1081, 1120], 0.04, False, 0),  # milliseconds
    ],
)
def test_only_a_counter_shows_unlisted_files(numbers, interval, keeps_files, expected):
    sequence, names, count = FileSequence(), [f"{number}.png" for number in numbers], 0
    for index, name in enumerate(names):
        count += sequence.count_unlisted({name: index * interval}, names if keeps_files else [name])
    assert count == expected


@pytest.mark.parametrize("has_later_frame", [False, True])
def test_skipped_files_are_a_fault_and_in_the_summary(start, tmp_path, has_later_frame):
    scan, has_deleted = write_frames(tmp_path / "scan", [belt() for _ in range(6)]), threading.Event()

    class DeletingModel(ScriptedModel):
        def inspect(self, image):
            for number in (4, 5):  # The source reads at most two files ahead of the inspection.
                (scan / f"{number}.png").unlink(missing_ok=True)
            if has_later_frame and not has_deleted.is_set():
                write_frames(scan, [belt()], 6)
            has_deleted.set()
            return super().inspect(image)

    run = start(scan, model=DeletingModel(), once=True).finish()
    assert (run.summary[0]["inspected"], run.summary[0]["skipped"]) == (4 + has_later_frame, 2)
    assert run.labels("fault") == ["behind"] and "4.png" in run.lines("fault")[0]["note"]


def test_a_feed_that_drops_frames_loses_no_count_and_no_trouble():
    troubles, is_read = [Trouble("unreadable", "a"), Trouble("lost", "b")], threading.Event()

    def generate_items():
        yield Frame(belt(), 0, 0)
        until(is_read.is_set)
        yield from (Frame(belt(), 1, 0, skipped=2), *troubles, Frame(belt(), 2, 0, skipped=4))
        is_read.clear()

    items = iter(Feed(generate_items(), threading.Event(), skip=True))
    next(items)
    is_read.set()
    until(lambda: not is_read.is_set())
    *delivered_troubles, frame = items
    assert delivered_troubles == troubles and frame.skipped == 7
