"""The one file that each of a label file's names stands for."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from flawline.data.readers.tree import Tree
from flawline.runtime.files import is_image
from flawline.runtime.names import Finder
from flawline.support.errors import FlawlineError, some


class Locator(Finder):
    def __init__(self, trees: Sequence[Tree], *, masks: bool = False) -> None:
        """It searches among the trees' images, or with `masks` among all their pictures."""
        self.trees = trees
        by_root = {tree.root: tree for tree in trees}
        super().__init__(
            [tree.root for tree in trees],
            lambda root: by_root[root].pictures if masks else by_root[root].images,
        )

    def find(
        self, names: Sequence[str], origins: Sequence[str], subset: str = "", near: Path | None = None
    ) -> list[Path]:
        """A file for each name; for a missing one, where it would be expected."""
        found = [self.one(name, origin, subset, near) for name, origin in zip(names, origins, strict=True)]
        usual = Counter((file.parent, file.suffix) for file in found if file).most_common(1)
        folder, suffix = usual[0][0] if usual else (self.trees[0].root, "")
        return [file or self._expected(name, folder, suffix) for name, file in zip(names, found, strict=True)]

    def one(self, name: str, origin: str, subset: str, near: Path | None = None) -> Path | None:
        found = self.matches(name, near)
        if len(found) > 1 and subset:
            found = [file for file in found if self.trees[0].subset(file) == subset] or found
        if len(found) > 1:
            raise FlawlineError(
                f"{origin}: '{name}' could be any of {some(found, 3)}. Give its folder and extension."
            )
        return found[0] if found else None

    def _expected(self, name: str, folder: Path, suffix: str) -> Path:
        name = name.replace("\\", "/") + ("" if is_image(name) else suffix)
        return (self.trees[0].root if "/" in name else folder) / name
