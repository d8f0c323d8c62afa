"""What a class's name says: whether it is the normal class, and how bad a defect it is."""

import re
from collections.abc import Collection

DEFECT = "defect"  # The class of a mark that nothing names.

_SOUND = re.compile(
    r"perfect|good|ok(ay)?|normal|nominal|clean|healthy|intact|sound|pass(ed)?|accept(ed|able)?|conforming"
    r"|background|negative|none|flawless|faultless|pristine|gut|i ?o|bon|bueno|良品|正常|合格"
    r"|(no|non|not|un|without) ?(defect|damage|fault|flaw|anomal|crack|scratch|finding|error|corro|rust)\w*"
    r"|(\w+ )*free|(defect|damage|fault|flaw|crack)free"
)
# Words that leave the meaning alone, as in good_images, ok_front or MT_Good.
_FILLER = re.compile(
    r"(image|img|picture|photo|sample|part|piece|product|surface|belt|tile|weld|board|case)s?"
    r"|class|data|set|train|test|front|back|top|bottom|side|(?!no|ng|un|in|ab|ko|ok|io)[a-z]{2}"
)
_CLASS_NUMBER = re.compile(r"(class|type|kind|cat|category|label|grade|level|c)?[ _-]*\d\d?", re.IGNORECASE)
# Patterns for whole words, most severe first: as a prefix, "rip" would match "ripple".
_PENETRATING = ["tear(s|ing)?|torn", "rip(s|ped|ping)?", "holes?", "puncture[sd]?", "cuts?"]
_SUPERFICIAL = [
    "crack(s|ed|ing)?",
    "impacts?",
    "scratch(es|ed)?",
    "dents?|patch(es)?|spots?|stains?|wear|worn",
]
_DEFECT = re.compile(
    r"\b(tear|rip|hole|punctur|cut|crack|impact|scratch"
    r"|defect|damage|fault|flaw|anomal|abnormal|reject|fail|bad\b|n ?ok\b|ng\b|ko\b"
    r"|blowhole|break|broken|bent|bubble|burr|chip|contamin|corro|craz|dent|fray|inclusion|knot|patch"
    r"|pit(s|ted|ting)?\b|por(e|os)|rust|spall|spot|stain|wear|worn)"
)


def is_normal(name: str) -> bool:
    """Whether a class or folder of this name holds sound images: good, MT_Free, no_defect and their like."""
    words = _words(name)
    telling = [word for word in words if not _FILLER.fullmatch(word)]
    return bool(_SOUND.fullmatch(" ".join(words)) or _SOUND.fullmatch(" ".join(telling)))


def is_defect(name: str) -> bool:
    """Whether the name is a usual one for a defect. Many defects have other names."""
    return bool(_DEFECT.search(" ".join(_words(name)))) and not is_normal(name)


def are_numbered(names: Collection[str]) -> bool:
    """Whether the names count things off, as kos01 and kos02 or dates do. class1 and class2 do not."""
    patterns = {re.sub(r"\d+", "#", name.casefold()) for name in names}
    alike = len(names) > 1 and len(patterns) == 1 and "#" in patterns.pop()
    class_numbers = len(names) <= 20 and all(map(_CLASS_NUMBER.fullmatch, names))
    return alike and not class_numbers and not any(map(is_defect, names))


def severity_rank(name: str) -> int:
    """Lower is worse. Names that say nothing come last."""
    words = _words(name)
    for rank, pattern in enumerate([*_PENETRATING, *_SUPERFICIAL]):
        if any(re.fullmatch(pattern, word) for word in words):
            return rank
    return len(_PENETRATING) + len(_SUPERFICIAL)


def is_superficial(name: str) -> bool:
    """Whether `name` is a known term for surface damage. False for an unknown name."""
    return 0 <= severity_rank(name) - len(_PENETRATING) < len(_SUPERFICIAL)


def _words(name: str) -> list[str]:
    """In lower case, without digits. A capital after a small letter starts a word."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.casefold())
