"""The command line. A command's options come from its job's signature, which loads only when it is named."""

import argparse
import gc
import os
import signal
import sys
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Any, NoReturn, cast

import polyfuse.flows
from polyfuse.core.errors import InputError, RunError
from polyfuse.flows.cluster.failures import RESUME, explained
from polyfuse.flows.report.escaping import printable, with_flags

COMMANDS = {
    "ingest": "Read features, outputs, scores or images into a store.",
    "inspect": "Describe a store and check every chunk.",
    "diversity": "Measure which members are redundant.",
    "evaluate": "Compare fusion rules on held-out data, and save the best fuser.",
    "identify": "Enrol a gallery and search it for each probe.",
    "enrol": "Add users or templates to a saved gallery, or remove them.",
    "verify": "Decide whether each probe is the user that it claims to be.",
    "apply": "Run a saved fuser or gallery on new data.",
    "demo": "Evaluate scikit-learn's digits.",
    "serve": "Start a Prefect server and offer every flow in its UI.",
}


def program() -> NoReturn:
    """Run `main` with the settings that only the owner of a process may choose."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Dask's threads are the only parallelism.
    # A failure gets one message here; Prefect's own lines stay in the flow run's log.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    gc.set_threshold(200_000)  # Imports make a million objects that never die.
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")  # A name may not fit the encoding.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = main()
    if status:  # Python would wait for abandoned tasks and for a frozen scheduler.
        sys.stdout.flush()
        os._exit(status)
    gc.freeze()  # Spares the last collection, which takes longer than a small job.
    sys.exit(0)


def main(arguments: Sequence[str] | None = None) -> int:
    """Return 0 on success, 2 for bad input, 1 if a machine failed, and 130 if interrupted."""
    arguments = sys.argv[1:] if arguments is None else arguments
    command = _top_parser().parse_args(arguments[:1]).command
    try:
        with explained():
            _run(command, arguments[1:])
    except InputError as error:
        return _fail(with_flags(str(error)), 2)
    except (RunError, OSError) as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail(f"Interrupted. {RESUME}", 130)
    return 0


def _fail(message: str, status: int) -> int:
    print(f"polyfuse: {printable(message)}", file=sys.stderr, flush=True)
    return status


class _Version(argparse.Action):
    """Looks the version up only when asked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print("polyfuse", version("polyfuse"))
        parser.exit()


def _top_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="polyfuse", description="Fuse classifiers and biometric matchers.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _run(command: str, arguments: Sequence[str]) -> None:
    from polyfuse.flows.cli.arguments import parsed
    from polyfuse.flows.jobs.parameters import job_named
    from polyfuse.flows.report.observer import observed_by
    from polyfuse.flows.report.terminal import TerminalObserver

    job, is_flow = job_named(command), command in polyfuse.flows.FLOWS
    parser = argparse.ArgumentParser(f"polyfuse {command}", description=COMMANDS[command], allow_abbrev=False)
    values, tracked = parsed(parser, job, arguments, trackable=is_flow)
    with TerminalObserver() as terminal, observed_by(terminal):
        if not (tracked or (is_flow and os.environ.get("PREFECT_API_URL"))):
            job(**values)
            return
        from polyfuse.flows.tracking.connection import connected

        with connected():
            getattr(polyfuse.flows, command)(**values)
