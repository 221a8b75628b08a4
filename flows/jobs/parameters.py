"""A job's signature as a pydantic model, which checks what the command line, a form or a caller gives."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from pydantic import BaseModel, ValidationError, create_model
from pydantic.fields import FieldInfo

from polyfuse.core.errors import InputError
from polyfuse.flows.cluster.failures import without_credentials
from polyfuse.storage.option_groups import Group

Job = Callable[..., dict[str, Any]]


def job_named(name: str) -> Job:
    job: Job = getattr(import_module(f"polyfuse.flows.jobs.{name}"), name)
    return job


@cache
def model_of(job: Job) -> type[BaseModel]:
    fields: dict[str, Any] = {
        name: (parameter.annotation, ... if parameter.default is parameter.empty else parameter.default)
        for name, parameter in inspect.signature(job).parameters.items()
    }
    return create_model("Parameters", **fields)


@dataclass(frozen=True)
class Option:
    """A parameter as users meet it: a flag, or a field of a form."""

    name: str
    field: FieldInfo
    group: Group
    parent: str | None = None  # The parameter that gathers it with others, as `reading` does.


def options_of(model: type[BaseModel]) -> list[Option]:
    """Return the options in the order to show them: by group, with the required ones first."""

    def found(model: Any, unmarked: Group, parent: str | None = None) -> Iterator[Option]:
        for name, field in model.model_fields.items():
            if hasattr(field.annotation, "model_fields"):
                yield from found(field.annotation, Group.COLUMNS, name)
            elif field.description:
                marks = (mark for mark in field.metadata if isinstance(mark, Group))
                yield Option(
                    name, field, Group.USUAL if field.is_required() else next(marks, unmarked), parent
                )

    def place(option: Option) -> tuple[int, bool, bool]:
        leads = option.field.is_required() or option.name == "data"
        return list(Group).index(option.group), not leads, not option.parent

    return sorted(found(model, Group.METHOD), key=place)


def gathered(given: dict[Option, Any]) -> dict[str, Any]:
    """Return the values of options as a job's parameters."""
    parameters: dict[str, Any] = {}
    for option, value in given.items():
        (parameters.setdefault(option.parent, {}) if option.parent else parameters)[option.name] = value
    return parameters


def validated(model: type[BaseModel], given: dict[str, Any]) -> dict[str, Any]:
    """Return every parameter in its own type."""
    for name, value in given.items():
        if recordable(value) != recordable(value, str):
            raise InputError(f"The URI given as {name} holds credentials. Pass them in the environment.")
    try:
        return dict(model(**given))
    except ValidationError as error:
        first = error.errors()[0]
        name = [str(part) for part in first["loc"] if str(part).isidentifier()][-1]
        if first["type"] == "missing":
            raise InputError(f"`{name}` needs a value.") from None
        cause = first["msg"].removeprefix("Value error, ").rstrip(".")
        raise InputError(f"{name.replace('_', '-')} cannot be {first['input']!r}: {cause}.") from None


def recordable(value: Any, clean: Callable[[str], str] = without_credentials) -> Any:
    """Return a parameter as JSON's types, fit for a log. Of a Dask client, which holds keys, the address."""
    if isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, dict):
        return {key: recordable(item, clean) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [recordable(item, clean) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    return clean(str(getattr(getattr(value, "scheduler", None), "address", value)))
