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
