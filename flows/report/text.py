"""Users' text, made safe to show."""

import re

# Control characters, the marks that reverse the order of text, and what UTF-8 or XML cannot hold.
_HARMFUL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    r"""Spell out the characters that could move a cursor, start a line or reorder one.

    >>> print(printable("né\x1b[2J\n"))
    né\x1b[2J\n
    """
    return _HARMFUL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def shortened(text: str, most: int) -> str:
    """Cut out the middle: long names often differ only at their ends.

    >>> shortened("resnet50-seed-7", 8)
    'resn…d-7'
    """
    return text if len(text) <= most else f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"


def with_flags(message: str) -> str:
    """The core names an option as `keep`, which suits Python and a form. A terminal shows the flag.

    >>> with_flags("Pass `reject_label`.")
    'Pass --reject-label.'
    """
    return re.sub(r"(?<![^ (])`([a-z_]+)`", lambda option: "--" + option[1].replace("_", "-"), message)
