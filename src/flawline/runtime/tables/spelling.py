"""One spelling for values that differ only by case, spaces or the form of a number."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from decimal import Decimal

from flawline.support.errors import FlawlineError, some

# What R, pandas, databases and spreadsheets write for no value. "None" and "Na" are class names.
MISSING = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N"}
MISSING |= {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\u200b\u200e\u200f\u2060\ufeff]")
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d{0,17})([.,]\d{1,18})?|[.,]\d{1,18}|\d[.,]\d{1,18}[eE][+-]?\d\d?)")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_MAGNIFICATION = re.compile(r"[x\u00d7]?([\d.,]+)(k?)[x\u00d7]?")


def tidy(text: str) -> str:
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", text)).split())


def key(text: str) -> str:
    """Equal for texts that differ only by case, spaces, full-width forms or a last full stop."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold().replace(" ", "").removesuffix(".")


def number(text: str) -> str | None:
    """The shortest form of a number. None for other text, and for ids with leading zeros."""
    return f"{Decimal(text.replace(',', '.')).normalize() + 0:f}" if _NUMBER.fullmatch(text) else None


def unify(values: Sequence[str], what: str, notes: list[str]) -> list[str]:
    """Give each value the commonest of its spellings, and each number its shortest form."""
    counts = Counter(values)
    spellings = defaultdict(list)
    for value in sorted(counts, key=lambda value: (-counts[value], tidy(value))):
        spellings[number(key(value)) or key(value)].append(value)
    chosen: dict[str, str] = {}
    for same in spellings.values():
        name = number(key(same[0])) or tidy(same[0])
        chosen |= dict.fromkeys(same, name)
        if len(forms := sorted({tidy(value) for value in same})) > 1:
            notes.append(f"In {what}, {some(map(repr, forms))} are all read as {name!r}.")
    return [chosen[value] for value in values]


def categories(cells: Sequence[str], origins: Sequence[str], column: str, notes: list[str]) -> list[str]:
    """A column of labels, groups or folds; "" where there is no value."""
    if marks := MISSING.intersection(cells):
        notes.append(f"In column '{column}', {some(map(repr, sorted(marks)))} is read as no value.")
    values = ["" if cell in marks else cell for cell in cells]
    _refuse_ambiguous(values, origins, column)
    values = unify(values, f"column '{column}'", notes)
    filled = Counter(filter(None, values))
    words = sorted(value for value in filled if not number(value) and not value.isdecimal())
    if 0 < 5 * sum(filled[word] for word in words) <= filled.total():
        notes.append(
            f"Column '{column}' holds numbers, apart from {some(map(repr, words))}. Check for typos."
        )
    return values


def magnifications(
    cells: Sequence[str], origins: Sequence[str], column: str, notes: list[str]
) -> list[float]:
    """Numbers such as 500, 1964X, x500 or 1.5kX; NaN where there is none."""
    matches = [_MAGNIFICATION.fullmatch(key(cell)) for cell in cells]
    digits = [match[1] if match else "" for match in matches]
    _refuse_ambiguous(digits, origins, column)
    values = []
    for text, match in zip(digits, matches, strict=True):
        value = float(number(text) or math.nan)
        in_thousands = match and match[2]  # The k of 1.5kX.
        values.append((value * 1000 if in_thousands else value) or math.nan)
    if odd := {cell for cell, value in zip(cells, values, strict=True) if cell and math.isnan(value)}:
        notes.append(f"In column '{column}', these are read as unknown: {some(map(repr, sorted(odd)))}.")
    return values


def _refuse_ambiguous(values: Sequence[str], origins: Sequence[str], column: str) -> None:
    numbers = {value for value in set(values) if number(value)}
    if doubtful := _doubtful(numbers):
        origin, value = next(pair for pair in zip(origins, values, strict=True) if pair[1] in doubtful)
        raise FlawlineError(
            f"{origin}: '{value}' in column '{column}' could be {re.sub('[.,]', '', value)} or "
            f"{number(value)}. Write numbers without thousands separators or trailing zeros."
        )


def _doubtful(numbers: Collection[str]) -> set[str]:
    """Those like 1,100 whose separator nothing else in the column shows to be a decimal mark."""
    marks = {value: match[1] for value in numbers if (match := _MAYBE_THOUSANDS.fullmatch(value))}
    plain = [value for value in numbers if value not in marks]
    decimal = {mark for mark in ".," if any(mark in value for value in plain)}

    def is_doubtful(value: str, mark: str) -> bool:
        if mark in decimal:
            return False
        # A point is decimal by default, but nothing pads 1.100 with zeros while it writes 900 bare.
        padded = bool(plain) and value.endswith("0")
        return mark == "," or "," in decimal or padded

    return {value for value, mark in marks.items() if is_doubtful(value, mark)}
