"""Starts a local Dask cluster, or joins one."""

import datetime
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import dask.config
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security
from distributed.system import MEMORY_LIMIT
from distributed.utils import silence_logging_cmgr
from threadpoolctl import threadpool_limits

from polyfuse.core.errors import InputError, RunError
from polyfuse.flows.cluster.executor import Executor
from polyfuse.flows.cluster.health import Health, patience
from polyfuse.flows.cluster.workers import software

_TASK_SHARE = 3  # Of a thread's memory, a task gets one part in so many; results in flight need the rest.
_LOCAL = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    # The only worker shares this process: if it were paused or dropped, the job would wait for ever.
    "distributed.worker.memory.pause": False,
    "distributed.scheduler.worker-ttl": None,
}


@contextmanager
def connect(scheduler: str | Client | None = None, workers: int | None = None) -> Iterator[Executor]:
    """`workers` is the local cluster's number of threads, or how many of a scheduler's workers to await."""
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        executor = _join(scheduler, workers or 1, stack) if scheduler else _start(workers or CPU_COUNT, stack)
        stack.callback(executor.cancel)
        yield executor


def _start(threads: int, stack: ExitStack) -> Executor:
    """Threads start at once and kernels release the GIL. TLS keeps other local users from running code."""
    stack.enter_context(dask.config.set(_LOCAL))
    cluster = LocalCluster(
        n_workers=1,
        threads_per_worker=threads,
        processes=False,
        host="127.0.0.1",
        protocol="tls://",
        security=_throwaway_certificate(),
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
    )
    stack.enter_context(cluster)
    stack.callback(_abandon_running_tasks, cluster)
    client = stack.enter_context(Client(cluster, set_as_default=False, direct_to_workers=True))
    return Executor(
        client, scheduler="local", threads=threads, task_bytes=MEMORY_LIMIT // threads // _TASK_SHARE
    )


def _abandon_running_tasks(cluster: LocalCluster) -> None:
    """Closing the cluster would wait for them, and Ctrl-C should not."""
    for worker in cluster.workers.values():
        cluster.sync(worker.close, executor_wait=False)


def _throwaway_certificate() -> Security:
    """Like `Security.temporary`, whose RSA key takes up to 0.3 s to make."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=polyfuse")
    now = datetime.datetime.now(datetime.UTC)
    validity = now - datetime.timedelta(days=1), now + datetime.timedelta(days=365)
    signed = x509.CertificateBuilder(name, name, key.public_key(), 1, *validity).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    certificate = signed.public_bytes(pem).decode()
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()
    roles = ("client", "scheduler", "worker")
    return Security(
        require_encryption=True,
        tls_ca_file=certificate,
        **{f"tls_{role}_cert": certificate for role in roles},
        **{f"tls_{role}_key": secret for role in roles},
    )


def _join(scheduler: str | Client, workers: int, stack: ExitStack) -> Executor:
    if isinstance(scheduler, Client):
        client = scheduler
        if client.status != "running":
            raise InputError("The Dask client is closed.")
    else:
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))  # Health says what went wrong.
        client = _dial(scheduler)
        stack.callback(_hang_up, client)
    health = Health(client)
    found = health.wait_for_workers(workers)
    _check_software(health)
    return Executor(
        client,
        scheduler=health.address,
        threads=sum(worker["nthreads"] for worker in found),
        task_bytes=min((worker["memory_limit"] or MEMORY_LIMIT) // worker["nthreads"] for worker in found)
        // _TASK_SHARE,
        health=health,
    )


def _dial(address: str) -> Client:
    security = Security()
    try:
        certified = security.get_connection_args("client")["ssl_context"] is not None
    except OSError as error:
        raise InputError(f"The TLS files that Dask's settings name cannot be read ({error}).") from None
    if address.startswith("tls://") and not certified:
        raise InputError(
            f"{address} needs a certificate. Set DASK_DISTRIBUTED__COMM__TLS__CA_FILE, "
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT and DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY."
        )
    try:
        return Client(address, security=security, set_as_default=False, timeout=patience())
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{address} is not a scheduler's address, such as tls://HOST:8786 ({error})."
        ) from None
    except (OSError, RuntimeError) as error:
        raise RunError(
            f"Cannot connect to the scheduler at {address} ({error.__cause__ or error}). Check that it is "
            "running, and that it accepts this certificate."
        ) from None


def _hang_up(client: Client) -> None:
    with suppress(OSError):  # A frozen scheduler does not answer this either.
        client.close(timeout=2)


def _check_software(health: Health) -> None:
    expected = software()

    # These two are local functions, so they travel whole and run even where polyfuse is absent.
    def installed() -> bool:
        from importlib.util import find_spec

        return find_spec("polyfuse") is not None

    def prepare() -> None:
        from threadpoolctl import threadpool_limits

        from polyfuse.flows.cluster.workers import require_software

        require_software(expected)
        threadpool_limits(1)

    if not health.on_scheduler(installed):
        raise RunError("polyfuse is not installed on the scheduler, which needs it to read tasks.")
    for address, error in health.on_workers(prepare).items():
        if isinstance(error, RunError):
            raise RunError(f"{address}: {error}")
        if error is not None:
            raise RunError(f"Worker {address} cannot run polyfuse ({error}). Install it on every machine.")
