"""A job's parameters as the arguments of its command."""

import argparse
from collections.abc import Sequence
from typing import Any, get_args, get_origin

from polyfuse.flows.jobs.parameters import Job, Option, gathered, model_of, options_of, validated
from polyfuse.storage.option_groups import Group


def parsed(
    parser: argparse.ArgumentParser, job: Job, arguments: Sequence[str], *, trackable: bool
) -> tuple[dict[str, Any], bool]:
    """Return the job's parameters, and whether --track was given."""
    model = model_of(job)
    options = options_of(model)
    headings = {group: parser.add_argument_group(group.value) for group in Group}
    actions = {option: _add(headings[option.group], option) for option in options}
    if trackable:
        headings[Group.RUNNING].add_argument(
            "--track", action="store_true", help="Run as a Prefect flow, on an embedded server if need be."
        )
    needed = [action for option, action in actions.items() if action.required or not action.option_strings]
    parser.usage = " ".join(["%(prog)s", *map(_in_usage, needed), "[options]"])
    given = vars(parser.parse_intermixed_args(arguments))
    values = {option: given[action.dest] for option, action in actions.items() if action.dest in given}
    return validated(model, gathered(values)), given.get("track", False)


def _add(heading: Any, option: Option) -> argparse.Action:
    """Required parameters and the data are positional, except the output."""
    name, field = option.name, option.field
    many, flags = get_origin(field.annotation) is list, ["--" + name.replace("_", "-")]
    settings: dict[str, Any] = {"help": _help(option).replace("%", "%%"), "default": argparse.SUPPRESS}
    if name == "output":
        flags.insert(0, "-o")
        settings |= {"required": field.is_required(), "metavar": "OUTPUT"}
    elif field.is_required() or name == "data":
        flags = [name]
        settings |= {
            "metavar": name.upper(),
            "nargs": "*" if not field.is_required() else "+" if many else None,
        }
    elif field.annotation is bool:
        settings["action"] = argparse.BooleanOptionalAction if field.default else "store_true"
    else:
        settings |= {"metavar": name.upper(), "action": "append" if many else "store"}
    if option.parent:
        settings["dest"] = f"{option.parent}.{name}"
    action: argparse.Action = heading.add_argument(*flags, **settings)
    return action


def _help(option: Option) -> str:
    field, text = option.field, str(option.field.description)
    if choices := _choices(field.annotation):
        text += f" Choices: {', '.join(choices)}."
    if not field.is_required() and field.default not in (None, []) and field.annotation is not bool:
        default = ",".join(map(str, field.default)) if isinstance(field.default, list) else field.default
        text += f" Default: {default}."
    return text


def _choices(annotation: Any) -> list[str]:
    if isinstance(annotation, str):
        return [annotation]
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _in_usage(action: argparse.Action) -> str:
    words = " ".join([*action.option_strings[:1], str(action.metavar)])
    return {"+": "{}...", "*": "[{}...]"}.get(str(action.nargs), "{}").format(words)
