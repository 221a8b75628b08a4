"""Starts a local Dask cluster, or joins one."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT
from threadpoolctl import threadpool_limits

from polyfuse.flows.executor import Executor

_NO_WEB_PAGES = {"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []}


@contextmanager
def connect(scheduler: str | Client | None = None, workers: int | None = None) -> Iterator[Executor]:
    with ExitStack() as stack:
        if isinstance(scheduler, Client):
            client = scheduler
        elif scheduler:
            client = stack.enter_context(Client(scheduler, set_as_default=False))
        else:
            stack.enter_context(dask.config.set(_NO_WEB_PAGES))
            stack.enter_context(threadpool_limits(1))
            client = stack.enter_context(
                Client(stack.enter_context(_local_cluster(workers)), set_as_default=False)
            )
        found = client.scheduler_info(n_workers=-1)["workers"].values()
        yield Executor(
            client,
            scheduler=client.scheduler.address if scheduler else "local",
            threads=sum(worker["nthreads"] for worker in found),
            task_bytes=min((worker["memory_limit"] or MEMORY_LIMIT) // worker["nthreads"] for worker in found)
            // 3,
        )


def _local_cluster(workers: int | None) -> LocalCluster:
    """Threads start at once and kernels release the GIL. TLS keeps other local users from running code."""
    return LocalCluster(
        n_workers=1,
        threads_per_worker=workers or CPU_COUNT,
        processes=False,
        host="127.0.0.1",
        protocol="tls://",
        security=True,
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
    )
