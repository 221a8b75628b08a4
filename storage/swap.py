"""Replaces a folder's parts by new ones, in steps that anyone can finish if the writer is killed.

New parts wait in `.partial/products/KEY`. The *mark* is the file that makes an output count as finished.
"""

from collections.abc import Sequence

from polyfuse.core.errors import InputError, listing
from polyfuse.storage.claim import lock
from polyfuse.storage.folder import WORK, Folder

KEY = "key"  # Names the folder of the new parts.
PRODUCTS = "products"
_CLEARING = "clearing"  # Lists the earlier output's parts, until they are gone.


def swap(folder: Folder, key: str, mark: str, content: bytes, old: Sequence[str]) -> None:
    """Put flushed parts in the place of the `old` ones. The caller holds the folder's lock."""
    work = folder / WORK
    if taken := {mark, *(work / PRODUCTS / key).names()} & {*folder.names()} - {*old}:
        raise InputError(
            f"{folder} holds {listing(sorted(taken))}, which no earlier output there wrote and this one "
            "would replace. Move that away, and run the same command again."
        )
    (work / PRODUCTS / key).flush()
    (work / PRODUCTS).flush()
    work.put(KEY, key.encode(), flush=True)
    work.put(_CLEARING, "\n".join(old).encode(), flush=True)
    folder.flush()
    # From here on the new output counts as finished.
    folder.put(f"{WORK}/{mark}", content, flush=True, like=mark)
    finish_swap(folder, mark)


def recover(folder: Folder, mark: str) -> None:
    """Complete the swap of a writer that was killed in the middle of it."""
    if (folder / WORK).get(mark) is not None:
        with lock(folder):
            finish_swap(folder, mark)


def finish_swap(folder: Folder, mark: str) -> None:
    """Complete a swap, if one is under way. Wherever this is cut short, calling it again completes it."""
    work = folder / WORK
    if work.get(mark) is None:
        return
    if (key := (work.get(KEY) or b"").decode()) in (work / PRODUCTS).names():
        products = work / PRODUCTS / key
        if (listed := work.get(_CLEARING)) is not None:
            old = {*listed.decode().splitlines(), *products.names()} & {*folder.names()}
            for name in (mark, *sorted(old - {mark})):
                folder.remove(name)
            folder.flush()
            work.remove(_CLEARING)
            work.flush()
        for name in products.names():
            products.move(name, folder)
    work.move(mark, folder)
    folder.flush()
    folder.remove(WORK)
