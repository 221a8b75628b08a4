"""The command line. A command's options come from its job's signature, which loads only when it is named."""

import argparse
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, get_args, get_origin

from polyfuse.core.errors import InputError, RunError

COMMANDS = {
    "ingest": "Read features, outputs, scores or images into a store.",
    "inspect": "Describe a store and check every chunk.",
    "diversity": "Measure which members are redundant.",
    "evaluate": "Compare fusion rules on held-out data, and save the best fuser.",
    "identify": "Enrol a gallery and search it for each probe.",
    "apply": "Run a saved fuser or gallery on new data.",
    "demo": "Evaluate scikit-learn's digits.",
    "serve": "Start a Prefect server and offer every flow in its UI.",
}
_UNTRACKED = ("inspect", "serve")


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    command = _top_parser().parse_args(arguments[:1]).command
    try:
        _run(command, arguments[1:])
    except InputError as error:
        return _fail(str(error), 2)
    except (RunError, OSError) as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail("Interrupted. Run the same command again to resume.", 130)
    return 0


def _fail(message: str, status: int) -> int:
    from polyfuse.flows.report.terminal import printable

    print(f"polyfuse: {printable(message)}", file=sys.stderr)
    return status


def _top_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="polyfuse", description="Fuse classifiers and biometric matchers.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _run(command: str, arguments: Sequence[str]) -> None:
    from polyfuse.flows.report.terminal import TerminalObserver
    from polyfuse.flows.stages import observed_by

    job = getattr(import_module(f"polyfuse.flows.jobs.{command}"), command)
    parser = argparse.ArgumentParser(
        prog=f"polyfuse {command}", description=COMMANDS[command], allow_abbrev=False
    )
    model = _parameters_of(job)
    _add_options(parser, model)
    if command not in _UNTRACKED:
        parser.add_argument(
            "--track", action="store_true", help="Run as a Prefect flow on an embedded server."
        )
    given = vars(parser.parse_intermixed_args(arguments))
    if given.pop("track", False) or (command not in _UNTRACKED and os.environ.get("PREFECT_API_URL")):
        job = getattr(import_module("polyfuse.flows"), command)
    values = _validate(model, given)
    with TerminalObserver() as terminal, observed_by(terminal):
        job(**values)


def _parameters_of(job: Callable[..., Any]) -> Any:
    from pydantic import create_model

    fields: dict[str, Any] = {
        name: (parameter.annotation, ... if parameter.default is parameter.empty else parameter.default)
        for name, parameter in inspect.signature(job).parameters.items()
    }
    return create_model("Parameters", **fields)


def _add_options(parser: Any, model: Any, prefix: str = "") -> None:
    """Required parameters are positional, except the output. A nested model's fields become options too."""
    for name, field in model.model_fields.items():
        if hasattr(field.annotation, "model_fields"):
            _add_options(parser.add_argument_group(f"{name} plain files"), field.annotation, f"{name}.")
            continue
        text, choices = field.description or "", _choices(field.annotation)
        if choices:
            text += f" Choices: {', '.join(choices)}."
        if not field.is_required() and field.default not in (None, []) and field.annotation is not bool:
            text += f" Default: {field.default}."
        settings: dict[str, Any] = {"help": text.replace("%", "%%"), "default": argparse.SUPPRESS}
        many, flag = get_origin(field.annotation) is list, "--" + name.replace("_", "-")
        if name == "output":
            parser.add_argument("-o", flag, required=field.is_required(), **settings)
        elif field.is_required():
            parser.add_argument(name, metavar=name.upper(), nargs="+" if many else None, **settings)
        elif field.annotation is bool:
            action = argparse.BooleanOptionalAction if field.default else "store_true"
            parser.add_argument(flag, dest=prefix + name, action=action, **settings)
        else:
            action = "append" if many else "store"
            parser.add_argument(flag, dest=prefix + name, metavar=name.upper(), action=action, **settings)


def _choices(annotation: Any) -> list[str]:
    if isinstance(annotation, str):
        return [annotation]
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _validate(model: Any, given: dict[str, Any]) -> dict[str, Any]:
    from pydantic import ValidationError

    nested: dict[str, Any] = {}
    for key, value in given.items():
        parent, _, name = key.rpartition(".")
        (nested.setdefault(parent, {}) if parent else nested)[name] = value
    try:
        return dict(model(**nested))
    except ValidationError as error:
        first = error.errors()[0]
        name = [part for part in first["loc"] if isinstance(part, str)][-1].replace("_", "-")
        raise InputError(f"{name} cannot be {first['input']!r}: {first['msg']}.") from None
