"""Stops a writer at each of its changes to a folder in turn."""

import itertools

import pytest

from polyfuse.storage.folder import Folder


class Stopped(BaseException):
    pass


def is_stopped(write, stop, *, killed=True):
    """Call `write`, fail its change number `stop`, and tell whether it came that far."""
    steps = itertools.count()

    def stopping(change):
        def step(*arguments, **options):
            # A killed process makes no further change, not even to tidy up.
            if (number := next(steps)) == stop or (killed and number > stop):
                raise Stopped
            return change(*arguments, **options)

        return step

    with pytest.MonkeyPatch.context() as patch:
        for name in ("put", "remove", "move"):
            patch.setattr(Folder, name, stopping(getattr(Folder, name)))
        try:
            write()
        except Stopped:
            return True
    return False
