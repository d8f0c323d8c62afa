from collections.abc import Iterable


class FlawlineError(Exception):
    """A fault that the user can mend. Commands print it as one message, with no traceback."""


def some(items: Iterable[object], most: int = 10) -> str:
    """The first few items, for a message that must stay readable however many there are."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
