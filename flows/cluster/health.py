"""Watches a cluster that may vanish, freeze or run out of workers. Dask itself would wait for ever."""

import time
from collections.abc import Callable
from typing import Any, cast

import dask.config
from dask.utils import parse_timedelta
from distributed import Client

from polyfuse.core.errors import RunError
from polyfuse.flows.cluster.failures import RESUME

_IMPORT_SECONDS = 120  # A worker's first call imports numba and Zarr, perhaps from a network disk.


def patience() -> float:
    """Return the seconds for which a cluster may be silent, or have no worker."""
    return float(parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))


class Health:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._scheduler = cast(Any, client.scheduler)
        self.address: str = self._scheduler.address
        self._patience = patience()
        self._checked = self._last_worked = time.monotonic()

    def ask(self, question: Callable[..., Any], *arguments: Any, seconds: float | None = None) -> Any:
        """Call one of the client's methods, with a limit on the wait."""
        seconds = seconds or self._patience
        if self._client.status != "running":
            raise self._lost()
        try:
            return self._client.sync(question, *arguments, callback_timeout=seconds)
        except TimeoutError:
            raise RunError(
                f"The cluster at {self.address} has not answered for {seconds:g} s. {RESUME}"
            ) from None
        except OSError:
            raise self._lost() from None

    def workers(self) -> list[dict[str, Any]]:
        """Describe the workers that take tasks. One that is short of memory pauses, and takes none."""
        found = self.ask(lambda: self._scheduler.identity(n_workers=-1))["workers"].values()
        return [worker for worker in found if worker["status"] == "running"]

    def check(self, *, now: bool = False) -> None:
        """Raise if the cluster can no longer finish a job. It is asked only every few seconds."""
        if self._client.status != "running":
            raise self._lost()
        asked = time.monotonic()
        if not now and asked - self._checked < self._patience / 10:
            return
        watched = asked - self._checked < self._patience / 2  # Else the job was busy by itself meanwhile.
        if self.workers() or not watched:
            self._last_worked = asked
        elif asked - self._last_worked > self._patience:
            raise RunError(
                f"The cluster at {self.address} has had no working workers for {self._patience:g} s: they "
                f"have died, or have paused for lack of memory. {RESUME}"
            )
        self._checked = time.monotonic()

    def wait_for_workers(self, count: int) -> list[dict[str, Any]]:
        deadline = time.monotonic() + self._patience
        demand = None
        while len(found := self.workers()) < count:
            # An adaptive cluster starts workers only when there is a task.
            demand = demand or self._client.submit(int, pure=False)
            if time.monotonic() > deadline:
                has = f"only {len(found)} of {count}" if found else "no"
                raise RunError(
                    f"The cluster at {self.address} has {has} workers after {self._patience:g} s. Start "
                    "some, or raise DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT to wait longer."
                )
            time.sleep(0.2)
        return found

    def on_workers(self, function: Callable[[], Any]) -> dict[str, Any]:
        """Return each worker's result or exception, by its address."""
        return dict(
            self.ask(
                lambda: self._client.run(function, on_error="return"),
                seconds=max(self._patience, _IMPORT_SECONDS),
            )
        )

    def on_scheduler(self, function: Callable[[], Any]) -> Any:
        return self.ask(self._client.run_on_scheduler, function, seconds=max(self._patience, _IMPORT_SECONDS))

    def _lost(self) -> RunError:
        return RunError(f"The connection to the scheduler at {self.address} was lost. {RESUME}")
