"""The classes that a source brings to a task that has no defects of its own to name them."""

from flawline.config.data import Data
from flawline.config.task import Source, Task
from flawline.data.class_names import is_normal
from flawline.data.inputs import read
from flawline.data.tables import raw_classes


def borrowed_classes(task: Task) -> list[str]:
    """None for a task that began with labelled defects: its source must be mapped to those."""
    return source_classes(task.source) if task.data.open_ended else []


def source_classes(source: Source) -> list[str]:
    """What the source's defects are mapped to, or their own names where they are not mapped."""
    names: set[str] = set()
    for path in source.paths:
        dataset = read(Data(path=path))
        names |= raw_classes(dataset.frame, dataset.heads[0]) - set(source.drop)
    mapped = {source.map.get(name, name) for name in names}
    return sorted(name for name in mapped if not is_normal(name))
