"""A job's options as the form that Prefect shows: one flat list, in the order of `--help`."""

import re
from inspect import Parameter, Signature
from typing import Annotated, Any

from pydantic import BaseModel, Field, WithJsonSchema

from polyfuse.core.errors import InputError, listing
from polyfuse.flows.cluster.failures import RESUME
from polyfuse.flows.jobs.parameters import Option, gathered, options_of
from polyfuse.storage.option_groups import Group


class Form:
    def __init__(self, model: type[BaseModel]) -> None:
        self._schema = model.model_json_schema()
        self._parents = {option.parent for option in options_of(model)}
        self.fields = {
            f"{option.parent}_{option.name}"
            if option.parent and option.name in model.model_fields
            else option.name: option
            for option in options_of(model)
        }

    @property
    def loose(self) -> list[str]:
        """The fields that the job takes only gathered."""
        return [name for name, option in self.fields.items() if option.parent]

    @property
    def signature(self) -> Signature:
        """Prefect makes a deployment's form from a signature."""
        return Signature([self._parameter(name, option) for name, option in self.fields.items()])

    def _parameter(self, name: str, option: Option) -> Parameter:
        owner = self._schema
        if option.parent:
            owner = owner["$defs"][owner["properties"][option.parent]["$ref"].rpartition("/")[2]]
        schema = dict(owner["properties"][option.name])
        # Offered "None" as a type, the UI hides the field behind a tab, and sends null if it is not touched.
        if len(types := [each for each in schema.get("anyOf", []) if each.get("type") != "null"]) == 1:
            del schema["anyOf"]
            schema |= types[0]
        default = schema.pop("default", None)
        optional = {} if option.field.is_required() or default is not None else {"default_factory": list}
        heading = "" if option.group in (Group.USUAL, Group.METHOD) else f"{option.group.value}: "
        described = Field(description=f"{heading}{option.field.description}", **optional)  # type: ignore[call-overload]
        return Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            default=Parameter.empty if default is None else default,
            annotation=Annotated[Any, WithJsonSchema(schema), described],
        )

    def filled(self, given: dict[str, Any]) -> dict[str, Any]:
        """Return the fields that have a value, whether given loose or gathered as the job takes them."""
        names = {(option.parent, option.name): name for name, option in self.fields.items()}
        loose = [(name, value) for name, value in given.items() if name not in self._parents]
        for parent in filter(None, self._parents):
            inner = dict(given.get(parent) or {}).items()
            loose += [(names.get((parent, name), name), value) for name, value in inner]
        return {name: value for name, value in loose if value not in (None, "")}

    def parameters(self, filled: dict[str, Any]) -> dict[str, Any]:
        if unknown := [name for name in filled if name not in self.fields]:
            raise InputError(f"The form has no field {listing(unknown)}.")
        return gathered({self.fields[name]: value for name, value in filled.items()})

    def worded(self, message: str) -> str:
        """Name fields where a message names flags."""
        names = {option.name: name for name, option in self.fields.items()}

        def field(flag: re.Match[str]) -> str:
            name = (flag[1] or flag[2]).replace("-", "_")
            if name in names:
                return f"`{names[name] if flag[1] else name}`"
            return f"`{name[3:]}` switched off" if name.removeprefix("no_") in names else flag[0]

        message = re.sub(r"(?<![^ (])-o\b", "--output", message)
        message = re.sub(r"(?<![^ (])--([a-z-]+)|^([a-z-]+)(?= cannot be )", field, message)
        return message.replace(RESUME, "Nothing is lost: retry the run to resume.")
