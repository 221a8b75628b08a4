"""The errors that users see as one message, with no traceback."""

from collections.abc import Iterable
from itertools import islice


class InputError(ValueError):
    """The data or an option is wrong. The message names the cause and what to change."""


class RunError(RuntimeError):
    """The input is fine, but the cluster, the disk or a server failed."""


def listing(values: Iterable[object], most: int = 5) -> str:
    """Quote the first few values for a message.

    >>> listing("abc", most=2)
    "'a', 'b', ..."
    """
    first = [repr(str(value)) for value in islice(values, most + 1)]
    return ", ".join(first if len(first) <= most else [*first[:most], "..."])


def counted(count: int, noun: str) -> str:
    """Put a count before its noun, for a message.

    >>> counted(1, "probe"), counted(1200, "class")
    ('1 probe', '1,200 classes')
    """
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("s", "ch")) else "s")
