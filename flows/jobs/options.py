"""Parameters that several jobs share. Each description is both the `--help` text and the Prefect form's."""

import os
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema

from polyfuse.storage.option_groups import Group


def _as_text(value: Any) -> Any:
    """In a form's text box, Enter adds a line end."""
    return os.fspath(value).strip("\r\n") if isinstance(value, str | os.PathLike) else value


def _as_list(value: Any) -> Any:
    return [_as_text(item) for item in (value if isinstance(value, list | tuple) else [value])]


def _split_commas(value: Any) -> Any:
    if value is None:
        return None
    items = [value] if isinstance(value, str) else value
    return [part.strip() for item in items for part in str(item).split(",")]


CommaSeparated = BeforeValidator(_split_commas)  # Lets a list be written "a,b".
Location = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]  # Takes a Path too.
Names = Annotated[list[str], BeforeValidator(lambda value: list(map(str, _as_list(value))))]
Locations = Annotated[list[str], BeforeValidator(_as_list), Field(min_length=1)]

Data = Annotated[Locations, Field(description="A store (a path or an s3:// URI), or plain files.")]
Output = Annotated[Location, Field(description="Where the result goes: a path or an s3:// URI."), Group.USUAL]
DecisionsFile = Annotated[Location, Field(description="The decisions: a .csv, .csv.gz, .parquet or .zarr.")]
Overwrite = Annotated[bool, Field(description="Replace the output if it exists."), Group.USUAL]
Seed = Annotated[int, Field(ge=0, description="The same seed gives the same result on any cluster.")]
Workers = Annotated[
    int | None,
    Field(
        ge=1,
        le=10_000,
        description="Threads of the local cluster (default: one per core). With a scheduler: how many of its "
        "workers to wait for.",
    ),
    Group.RUNNING,
]
Scheduler = Annotated[
    Any,  # In Python it may also be a `distributed.Client`.
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "null"}]}),
    Field(description="The address of a Dask scheduler (default: start a local cluster)."),
    Group.RUNNING,
]
Members = Annotated[
    int, Field(ge=1, le=10_000, description="Partial classifiers to build from features."), Group.FEATURES
]
Subspace = Annotated[
    int | None,
    Field(ge=1, description="Features per partial classifier (default: a quarter of the view, 4 to 32)."),
    Group.FEATURES,
]
