"""From the name that a table or label file gives an image to the file on disk, for training and `predict` alike."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

Parts = tuple[str, ...]

_ELSEWHERE = re.compile(r"/|\.\./|[A-Za-z][A-Za-z0-9+]*:/")  # another machine's folders, or a URL
# Label Studio's address for a local file, or for an upload, whose name it tidies and gives a random start.
_STUDIO = re.compile(r"local-files/\?d=(?P<local>.+)|(^|/)upload/(\d+/)?[0-9a-f]{8}(-|__)(?P<upload>[^/]+)$")
_WHOLE_NUMBER = re.compile(r"0*(\d+?)([.,]0+)?")


class Finder:
    """Tries a name as a path, then matches its end regardless of case, extension and leading zeros."""

    def __init__(self, roots: Sequence[Path], files_in: Callable[[Path], Iterable[Path]]) -> None:
        """`files_in` lists a root's files. It is only called once a name turns out not to be a path."""
        self._roots, self._files_in = roots, files_in

    def matches(self, name: str, near: Path | None = None) -> list[Path]:
        name = name.replace("\\", "/")
        for folder in filter(None, [near, *self._roots]):
            if os.path.isfile(folder / name):
                return [folder / name]
        parts = _fold(PurePosixPath(name).parts)
        if len(parts) == 3 and parts[0] == "images" and parts[1].isdecimal() and near:
            name = "/" + name  # Label Studio's images/<project>/ is not a folder of its export
        if not parts:
            return []
        spellings = [parts]
        if digits := _WHOLE_NUMBER.fullmatch(parts[-1]):
            spellings.append((*parts[:-1], f"#/{digits[1]}"))
        for spelling in spellings:
            for start in range(len(spelling)):
                # Dropping a relative path's folders could turn a missing a/1.jpg into b/1.jpg.
                index = self._endings if not start or _ELSEWHERE.match(name) else self._wholes
                if found := index.get(spelling[start:]):
                    return found
        if not (studio := _STUDIO.search(name)):
            return []
        if studio["local"]:
            return self.matches("/" + unquote(studio["local"]))
        return self._uploads.get(_as_uploaded(unquote(studio["upload"])), [])

    @cached_property
    def _wholes(self) -> dict[Parts, list[Path]]:
        index = defaultdict(list)
        seen: set[str] = set()
        for root in reversed(self._roots):  # a later folder may lie inside the first
            for file in self._files_in(root):
                if (absolute := os.path.abspath(file)) not in seen:
                    seen.add(absolute)
                    *folders, name, stem = _fold((*file.parts[len(root.parts) :], file.stem))
                    for spelling in (name, stem, *([f"#/{int(stem)}"] if stem.isdecimal() else [])):
                        index[(*folders, spelling)].append(file)
        return index

    @cached_property
    def _uploads(self) -> dict[str, list[Path]]:
        index: dict[str, list[Path]] = defaultdict(list)
        for parts, files in self._wholes.items():
            index[_as_uploaded(parts[-1])] += files
        return index

    @cached_property
    def _endings(self) -> dict[Parts, list[Path]]:
        index: dict[Parts, list[Path]] = defaultdict(list)
        for parts, files in self._wholes.items():
            for start in range(len(parts)):
                index[parts[start:]] += files
        return index


def _as_uploaded(name: str) -> str:
    return re.sub(r"[^-\w.]", "", _fold((name,))[0].replace(" ", "_"))


def _fold(parts: Parts) -> Parts:
    """macOS stores accents decomposed, Windows ignores case, and table cells have their spaces tidied."""
    return tuple(" ".join(unicodedata.normalize("NFC", part).casefold().split()) for part in parts)
