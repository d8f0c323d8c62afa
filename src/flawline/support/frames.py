"""A frame of a video has a path of its own, such as `belt.mp4#t=12.480`, which serves wherever an image's does."""

import os
import re

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".mpg", ".mpeg", ".ts", ".mts"}
    | {".m2ts", ".3gp", ".mxf"}
)
_FRAME = re.compile(r"(?s)(.+)#t=(\d+\.\d{3})")


def is_video(path: str | os.PathLike[str]) -> bool:
    return os.path.splitext(path)[1].lower() in VIDEO_SUFFIXES


def frame_path(video: str | os.PathLike[str], seconds: float) -> str:
    return f"{os.fspath(video)}#t={seconds:.3f}"


def split_frame(path: str | os.PathLike[str]) -> tuple[str, float | None]:
    """The file, and the seconds from its start. An image has None."""
    text = os.fspath(path)
    match = _FRAME.fullmatch(text)
    return (match[1], float(match[2])) if match and is_video(match[1]) else (text, None)


def file_of(path: str | os.PathLike[str]) -> str:
    """The file on disk that holds an image or a frame."""
    return split_frame(path)[0]


def is_frame(path: str | os.PathLike[str]) -> bool:
    return split_frame(path)[1] is not None
