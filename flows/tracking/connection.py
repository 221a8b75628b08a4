"""Finds the Prefect server for a run: the one that is named, or else an embedded one."""

import atexit
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any
from uuid import UUID

import httpx
from prefect.settings import get_current_settings, temporary_settings

from polyfuse.core.errors import InputError, RunError
from polyfuse.core.interfaces.progress import stage
from polyfuse.flows.cluster.failures import without_credentials
from polyfuse.flows.tracking.server import Server, running

_RECORD_SECONDS = 10

_embedded: dict[Any, Any] = {}  # The settings that reach the embedded server, while it runs.


def new_password() -> str:
    return f"polyfuse:{secrets.token_urlsafe(18)}"


def named_server() -> str | None:
    """Return the server that the command line uses. A profile may name one for other work, such as Cloud."""
    return os.environ.get("PREFECT_API_URL") or None


def settings_for(server: Server, password: str) -> dict[Any, Any]:
    """Return the settings that reach a server of our own, and send it no key that is meant for another."""
    return {
        "api.url": f"{server.url}/api",
        "api.auth_string": password,
        "api.key": None,
        "ui_url": server.url,
    }


@contextmanager
def connected(*, from_python: bool = False) -> Iterator[None]:
    """A flow called from Python follows Prefect's settings, as all flows do.

    Its embedded server stays up for later calls, until this process ends.
    """
    if url := get_current_settings().api.url if from_python else named_server():
        if url != _embedded.get("api.url"):
            require_server()
        yield
        return
    with ExitStack() as stack:
        if not _embedded:
            _start_embedded(stack)
            if from_python:
                atexit.register(stack.pop_all().close)
        with temporary_settings(_embedded):
            try:
                yield
            finally:
                _flush()


@stage("Starting the Prefect server")
def _start_embedded(stack: ExitStack) -> None:
    password = new_password()
    server = stack.enter_context(running(password))
    import_module("prefect.flow_engine")  # It takes seconds, and so does the server.
    server.wait_until_ready()
    _embedded.update(settings_for(server, password))
    stack.callback(_embedded.clear)


def require_server() -> None:
    """Say at once, and in one sentence, why the configured server cannot be used."""
    from prefect.client.orchestration import get_client

    url = without_credentials(str(get_current_settings().api.url))
    try:
        with get_client(sync_client=True) as client:
            client.hello()
    except httpx.HTTPStatusError as error:
        if error.response.status_code in (401, 403):
            raise InputError(
                f"The Prefect server at {url} refused the password. Set PREFECT_API_AUTH_STRING."
            ) from None
        raise RunError(f"{url} is not a Prefect API: it answered {error.response.status_code}.") from None
    except (httpx.HTTPError, httpx.InvalidURL, RuntimeError):
        raise RunError(
            f"Cannot reach the Prefect server at {url}. Start it, or unset PREFECT_API_URL."
        ) from None


def is_embedded() -> bool:
    return bool(_embedded)


def await_record(task: UUID | None) -> None:
    """A server learns of tasks through a queue, which an embedded one would take to its grave."""
    from prefect.client.orchestration import get_client
    from prefect.exceptions import ObjectNotFound

    if task is None or not _embedded:
        return
    deadline = time.monotonic() + _RECORD_SECONDS
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            with suppress(ObjectNotFound):
                if (state := client.read_task_run(task).state) and state.is_final():
                    return
            time.sleep(0.1)


def _flush() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=_RECORD_SECONDS, at_exit=False)
    EventsWorker.drain_all(timeout=_RECORD_SECONDS, at_exit=False)
