"""A Prefect server of our own: on loopback, behind a password, and gone when its parent goes.

Run as a module, this is the server's process.
"""

import gc
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from prefect.settings import get_current_settings

from polyfuse.core.errors import InputError, RunError
from polyfuse.flows.tracking.database import adopt_released_database, database_settings
from polyfuse.flows.tracking.retrying import Retrying

HOST = "127.0.0.1"
_READY = "ready"
_SHUTDOWN_SECONDS = 5


@dataclass(frozen=True)
class Server:
    url: str
    process: "subprocess.Popen[str]"

    def wait_until_ready(self) -> None:
        if not any(line.strip() == _READY for line in self.process.stdout or ()):
            raise RunError("The Prefect server could not start.")


@contextmanager
def running(password: str, *, port: int = 0, ui: bool = False) -> Iterator[Server]:
    """Without `ui`, the server only records runs: it has no pages, and starts no scheduled run."""
    try:
        # Bound here and handed over, so that nobody else can take the port and be sent the password.
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(f"Port {port} is not free ({error.strerror}). Choose another with --port.") from None
    with listener:
        bypass = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
        if HOST not in bypass.split(","):  # A proxy must not see the password.
            os.environ["no_proxy"] = f"{HOST},{bypass}".rstrip(",")
        url = f"http://{HOST}:{listener.getsockname()[1]}"
        settings = {
            **database_settings(get_current_settings().home),
            "PREFECT_API_URL": f"{url}/api",
            "PREFECT_SERVER_API_AUTH_STRING": password,
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": url,
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_ENABLED": str(ui),
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT__SERVER_FINAL": "1",
            "PREFECT__SERVER_EPHEMERAL": "" if ui else "1",
        }
        defaults = {
            "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",  # A new schedule starts soon.
            # Prefect would unpack its pages among the installed packages, which may be read-only.
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(get_current_settings().home / "ui"),
        }
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            env={**defaults, **os.environ, **settings},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # After Ctrl-C it must still record how the run ended.
        )
    try:
        yield Server(url, process)
    finally:
        process.communicate()  # Closes its input, which tells it to stop, and waits.


def _serve(listener: socket.socket) -> None:
    starting, stop = threading.Event(), threading.Event()

    def watch_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # Returns when the parent closes the pipe, or dies.
        stop.set()
        if not starting.is_set():  # Later, a migration of the database may be under way.
            os._exit(0)

    threading.Thread(target=watch_parent, daemon=True).start()
    gc.disable()  # Imports make millions of objects that never die.
    import uvicorn
    from filelock import FileLock
    from prefect.server.api.server import create_app

    from polyfuse.flows.tracking.reports import WithReports

    # Two first starts at once would collide in the migration.
    first_in_line = FileLock(get_current_settings().home / "polyfuse-start.lock")

    class Uvicorn(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            with first_in_line:
                starting.set()
                adopt_released_database(get_current_settings().home)
                await super().startup(sockets)
            gc.freeze()
            gc.enable()
            with suppress(BrokenPipeError):
                print(_READY, flush=True)

        async def on_tick(self, counter: int) -> bool:
            if stop.is_set():
                threading.Timer(_SHUTDOWN_SECONDS, os._exit, [0]).start()
            return stop.is_set() or await super().on_tick(counter)

    app = WithReports(Retrying(create_app()))
    config = uvicorn.Config(app, log_level="critical", lifespan="on", timeout_graceful_shutdown=1)
    Uvicorn(config).run([listener])
    os._exit(0)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
