"""An even sample of the frames of videos. None is decoded here, so hours of video take moments."""

import math
from collections.abc import Sequence
from pathlib import Path

import av

from flawline.data.readers.dataset import note_images
from flawline.runtime.video import Video, opened
from flawline.support.frames import frame_path

MOST_FRAMES = 320  # From all of a task's videos together. Each video gives at least one.
# A frame is decoded from the key frame before it, with all those between. This bounds that work for a sample.
MOST_DECODED_PIXELS = 4_000_000_000
_FAULTS = (av.FFmpegError, ValueError, OSError)


def sample(videos: Sequence[Path], notes: list[str]) -> list[Path]:
    """The frames' paths. A video that cannot be read stands as its first frame, which validation then names."""
    lengths, faults = {}, {}
    for file in videos:
        try:
            lengths[file] = opened(str(file)).duration()
        except _FAULTS as error:
            faults[file] = error
    # A power of two, so that most frames keep their place in the sample when another video is added.
    interval = 2.0 ** math.ceil(math.log2(max(sum(lengths.values()), 1) / MOST_FRAMES))
    times = {file: [0.0] for file in videos}
    for file, length in lengths.items():
        try:
            times[file] = _times(opened(str(file)), length, interval)
        except _FAULTS as error:
            faults[file] = error
    frames = [Path(frame_path(file, seconds)) for file in videos for seconds in times[file]]
    if whole := len(videos) - len(faults):
        minutes, seconds = divmod(round(sum(lengths.values())), 60)
        notes.append(
            f"{len(frames) - len(faults):,} frames are taken evenly from {whole:,} video{'s' * (whole > 1)} "
            f"of {minutes:,} min {seconds} s. Those of a stopped belt will be dropped."
        )
    reasons = [f"{file} ({getattr(error, 'strerror', None) or error})" for file, error in faults.items()]
    note_images(notes, "Videos cannot be read", reasons, most=10)
    return frames


def _times(video: Video, length: float, interval: float) -> list[float]:
    """Each is its even place in time, or an earlier frame if that place is too far past a key frame."""
    step = max(1, round(interval * video.rate))
    pixels = max(1, video.stream.width * video.stream.height)
    reach = max(2, MOST_DECODED_PIXELS // (MOST_FRAMES * pixels))  # in frames
    numbers: list[int] = []
    for wanted in range(0, max(1, round(length * video.rate)), step):
        number = wanted
        if step > reach:
            key = round(video.key_time(wanted / video.rate) * video.rate)
            decoded_up_to = max([key, *numbers[-1:]])
            number = min(wanted, decoded_up_to + reach)
        numbers.append(number)
    return [number / video.rate for number in numbers]
