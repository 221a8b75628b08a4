"""A job's signature as a pydantic model, which checks what the command line, a form or a caller gives."""

import inspect
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from pydantic import BaseModel, ValidationError, create_model

from polyfuse.core.errors import InputError
from polyfuse.flows.cluster.failures import without_credentials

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
