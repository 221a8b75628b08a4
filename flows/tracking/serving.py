"""Offers every flow as a deployment, and runs what the UI and the schedules ask for."""

import asyncio
import os
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prefect.settings import get_current_settings, temporary_settings

import polyfuse.flows
from polyfuse.core.errors import RunError
from polyfuse.flows.tracking.connection import named_server, new_password, require_server, settings_for
from polyfuse.flows.tracking.processes import Undertaker, hand_down
from polyfuse.flows.tracking.server import Server, running

if TYPE_CHECKING:
    from prefect.runner import Runner

_POLL_SECONDS = 2


def serve_flows(port: int, scheduler: str | None, limit: int) -> None:
    settings = get_current_settings()
    secret = settings.server.api.auth_string
    password = secret.get_secret_value() if secret else ""
    with ExitStack() as stack, suppress(KeyboardInterrupt):  # Ctrl-C is how it is meant to end.
        server, hint = None, ""
        reach: dict[Any, Any]
        if url := named_server():
            reach = {"api.auth_string": password} if password and not settings.api.auth_string else {}
            page = settings.ui_url or url
        else:
            password, hint = (password, "") if password else _kept_password(settings.home)
            server = stack.enter_context(running(password, port=port, ui=True))
            reach = settings_for(server, password)
            page = server.url
        stack.enter_context(temporary_settings(reach))
        flows = [getattr(polyfuse.flows, name) for name in polyfuse.flows.FLOWS]
        if server:
            server.wait_until_ready()
        require_server()
        from prefect.runner import Runner

        from polyfuse.flows.tracking.deployments import deploy

        os.environ["PYTHONSAFEPATH"] = "1"  # A run must not import a stray numpy.py from this folder.
        hand_down(scheduler)
        runner = Runner("polyfuse", query_seconds=_POLL_SECONDS, limit=limit)
        undertaker = Undertaker()
        if server:
            undertaker.after_restart()
        for flow in flows:
            deploy(flow, runner)
        print(f"Serving {', '.join(polyfuse.flows.FLOWS)} at {page}", *filter(None, [hint]), sep="\n")
        print(f"Relative paths start from {Path.cwd()}. Ctrl-C stops.", flush=True)
        asyncio.run(_run_until_stopped(runner, server, undertaker))


def _kept_password(home: Path) -> tuple[str, str]:
    """Return a password that lasts from one start to the next, and what to tell the user about it."""
    path = home / "polyfuse-password"
    if not path.exists() or not path.read_text().strip():
        path.touch(mode=0o600)
        path.write_text(new_password() + "\n")
    password = path.read_text().strip()
    # Output that does not go to a terminal goes to a log.
    return password, f"Log in with {password}" if sys.stdout.isatty() else f"The password is in {path}"


async def _run_until_stopped(runner: "Runner", server: Server | None, undertaker: Undertaker) -> None:
    """On Ctrl-C the runner cancels its runs and pauses the schedules, while the server is still up."""
    # The loop calls it between two steps. A plain handler could exit in the middle of one of their imports.
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, runner.handle_sigterm)
    serving = asyncio.ensure_future(runner.start())
    while not serving.done():
        await asyncio.wait([serving], timeout=1)
        if server and server.process.poll() is not None:
            raise RunError("The Prefect server has stopped.")
        await asyncio.to_thread(undertaker.look)
    serving.result()
