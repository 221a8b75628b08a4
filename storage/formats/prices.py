"""Small tables of costs, such as what each kind of error costs."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from polyfuse.core.errors import InputError, listing
from polyfuse.storage.formats.tables import open_table
from polyfuse.storage.in_memory import InMemory
from polyfuse.storage.reading import Reading


def read_prices(given: Any, name: str, keys: Sequence[str]) -> dict[Any, float]:
    """Return the column `cost` by the key columns, from a file, a table in memory, or a dict by key."""
    if getattr(given, "ndim", None) == 1 and hasattr(given, "to_dict"):  # A pandas Series, by its index.
        given = given.to_dict()
    if isinstance(given, Mapping) and "cost" not in given:
        rows = ((*(key if isinstance(key, tuple) else [key]), cost) for key, cost in given.items())
        given = [dict(zip((*keys, "cost"), row, strict=False)) for row in rows]
    source = Path(given).expanduser() if isinstance(given, str | os.PathLike) else InMemory(name, given)
    table, prices = open_table(source, Reading()), dict[Any, float]()
    for block in table.blocks(list(map(table.column, keys)), [table.column("cost")]):
        for *cells, cost in zip(
            *(column.to_pylist() for column in block.text), block.numbers[:, 0].tolist(), strict=True
        ):
            if not all(cells) or not 0 <= cost < 1e30:
                raise InputError(
                    f"{table}: the cost of {listing(cells)} must be named, and be a number from 0 upwards."
                )
            if prices.setdefault(tuple(cells) if keys[1:] else cells[0], float(cost)) != cost:
                raise InputError(f"{table} has two costs for {listing(cells)}.")
    if not prices:
        raise InputError(f"{table} lists no cost.")
    return prices
