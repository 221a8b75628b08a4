"""Users' text, made safe to show."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence

# Control characters, the marks that reverse the order of text, and what UTF-8 or XML cannot hold.
_HARMFUL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    r"""Spell out the characters that could move a cursor, start a line or reorder one.

    >>> print(printable("né\x1b[2J\n"))
    né\x1b[2J\n
    """
    return _HARMFUL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def shortened(names: Sequence[str], fits: Callable[[str], bool]) -> list[str]:
    """Cut names until they fit, keeping what tells them apart.

    >>> names = ["resnet50-seed-7", "model-with-adam-tuned", "model-with-lion-tuned"]
    >>> shortened(names, lambda name: len(name) < 12)
    ['resne…eed-7', 'mo…adam…ned', 'mo…lion…ned']
    """
    short = [name if fits(name) else _cut(name, fits) for name in names]
    for alike in _alike(short):
        group = [names[at] for at in alike]
        start, end = _shared(group), _shared([name[::-1] for name in group])
        for at, name in zip(alike, group, strict=True):
            short[at] = name if fits(name) else _cut(name, fits, middle=name[start : len(name) - end])
    for alike in _alike(short):
        for at in alike:
            short[at] = _cut(f"{names[at]} ({at + 1})", fits)
    return short


def _alike(names: list[str]) -> list[list[int]]:
    places = defaultdict(list)
    for at, name in enumerate(names):
        places[name].append(at)
    return [group for group in places.values() if len(group) > 1]


def _shared(names: list[str]) -> int:
    """Count the letters with which all the names begin."""
    agreed = [len(set(letters)) == 1 for letters in zip(*names, strict=False)]
    return [*agreed, False].index(False)


def _cut(name: str, fits: Callable[[str], bool], middle: str = "") -> str:
    """Keep as much as fits of both ends and, before them, of `middle`."""

    def ends(text: str, kept: int, between: str = "…") -> str:
        return (
            text if kept >= len(text) else text[: kept // 2] + between + text[len(text) - (kept + 1) // 2 :]
        )

    def keeping(kept: int) -> str:
        inner = min(len(middle), kept * 2 // 3)
        return ends(name, kept - inner, f"…{ends(middle, inner)}…" if middle else "…")

    return keeping(bisect_left(range(1, len(name) + 1), True, key=lambda kept: not fits(keeping(kept))))


def with_keywords(message: str) -> str:
    """A reader names an option as a flag. Python has a keyword for it.

    >>> with_keywords("Pass --reject-label, or --no-header.")
    'Pass `reject_label`, or `header=False`.'
    """
    message = message.replace(" --no-header", " `header=False`")
    return re.sub(r"(?<![^ (])--([a-z][a-z-]+)", lambda flag: f"`{flag[1].replace('-', '_')}`", message)


def with_flags(message: str) -> str:
    """The core names an option as `keep`, which suits Python and a form. A terminal shows the flag.

    >>> with_flags("Pass `reject_label`.")
    'Pass --reject-label.'
    """
    return re.sub(r"(?<![^ (])`([a-z_]+)`", lambda option: "--" + option[1].replace("_", "-"), message)
