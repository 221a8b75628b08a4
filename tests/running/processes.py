"""Real processes for tests. Every wait is for a condition, with a limit that only a hang reaches."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import dask.config
import numpy as np
import psutil
import xarray
import yaml
from distributed import Client, Security

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
LIMIT = 300


def until(condition):
    start = time.monotonic()
    while not (found := condition()):
        waited = time.monotonic() - start
        assert waited < LIMIT, "the condition never held"
        time.sleep(min(0.05 + waited / 10, 0.5))  # Asking often would take the time from what is waited for.
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Process:
    """A command in a process group of its own, as a shell starts it. It remembers its descendants."""

    def __init__(self, *command, cwd=None, **environment):
        self._out, self._err = (tempfile.TemporaryFile("a+") for _ in range(2))  # noqa: SIM115
        settings = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **environment}
        self.popen = psutil.Popen(
            [str(word) for word in command],
            cwd=cwd,
            env={name: str(value) for name, value in settings.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=self._out,
            stderr=self._err,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
        )
        self._family = {psutil.Process(self.popen.pid)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.popen.wait()

    @property
    def out(self):
        return os.pread(self._out.fileno(), 2**24, 0).decode()

    @property
    def err(self):
        return os.pread(self._err.fileno(), 2**24, 0).decode()

    def family(self):
        """Return the process and all that it has been seen to start, if they still run."""
        with suppress(psutil.NoSuchProcess):
            self._family.update(self.popen.children(recursive=True))
        return [process for process in self._family if is_alive(process)]

    def until(self, condition):
        """Wait for something that must happen while this process runs."""

        def check():
            self.family()
            ended = self.popen.poll() is not None
            found = condition()
            assert found or not ended, f"it ended early:\n{self.out}\n{self.err}"
            return found

        return until(check)

    def press_control_c(self):
        os.killpg(self.popen.pid, signal.SIGINT)

    def finish(self, status=0):
        """Wait for the end, and check the exit status and that no process is left behind."""
        self.until(lambda: self.popen.poll() is not None)
        assert self.popen.returncode == status, f"{self.out}\n{self.err}"
        assert self.family() == []
        return self

    def fail(self, status, *words):
        """Like `finish`, for a failure: it must be told in one line."""
        line, *more = self.finish(status).err.splitlines()
        assert not more, self.err
        assert line.startswith("polyfuse: ")
        assert all(str(word) in line for word in words), line
        return line


def run(*command, **settings):
    with Process(*command, **settings) as process:
        return process.finish()


def configured_by(path):
    return dask.config.set(dask.config.merge(dask.config.config, yaml.safe_load(path.read_text())))


class Cluster:
    """What `deploy/cluster.sh` has started, and a client to watch it with."""

    def __init__(self, script, address, config, client):
        self.script, self.address, self.config, self.client = script, address, config, client

    def polyfuse(self, *arguments, patience="30s", **environment):
        return Process(
            "polyfuse",
            *arguments,
            "--scheduler",
            self.address,
            **{
                "DASK_CONFIG": self.config,
                "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": patience,
                **environment,
            },
        )

    def configured(self):
        """Give the cluster's certificate to commands that run in this process."""
        return configured_by(self.config)

    def scheduler_process(self):
        return psutil.Process(self.client.run_on_scheduler(os.getpid))

    def n_tasks(self):
        return self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))


@contextmanager
def tls_cluster(folder, workers, **environment):
    port = free_port()
    address, config = f"tls://127.0.0.1:{port}", folder / "dask.yaml"
    with Process(ROOT / "deploy/cluster.sh", folder, PORT=port, WORKERS=workers, **environment) as script:
        script.until(lambda: "Scheduler at" in script.err)
        with configured_by(config):
            security = Security()
        client = Client(address, security=security, set_as_default=False, timeout=LIMIT)
        try:
            script.until(lambda: len(client.nthreads()) == workers)
            yield Cluster(script, address, config, client)
        finally:
            with suppress(OSError):
                client.close(timeout=2)


def write_features(path, n_rows=300, n_features=24, seed=0, shift=0.6):
    rng = np.random.default_rng(seed)
    truth = np.arange(n_rows) % 4
    centres = np.random.default_rng(0).normal(size=(4, n_features)) * shift
    table = np.column_stack([centres[truth] + rng.normal(size=(n_rows, n_features)), truth])
    header = ",".join([*(f"f{column}" for column in range(n_features)), "label"])
    np.savetxt(path, table, fmt="%.4g", delimiter=",", header=header, comments="")
    return path


def write_scores(folder):
    rng = np.random.default_rng(0)
    folder.mkdir()
    for matcher in "abc":
        scores = rng.normal(size=(40, 40)) + 2 * np.eye(40)
        lines = [f"s{probe},s{reference},{score:.4f}" for (probe, reference), score in np.ndenumerate(scores)]
        (folder / f"{matcher}.csv").write_text("\n".join(["probe,reference,score", *lines]))
    return folder


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_same_run(first, second):
    """Compare two runs' figures and arrays exactly."""
    summaries = [json.loads((folder / "summary.json").read_text()) for folder in (first, second)]
    for summary in summaries:
        del summary["execution"]
    assert summaries[0] == summaries[1]
    for name in {path.name for folder in (first, second) for path in folder.glob("*.zarr")}:
        one, other = (
            xarray.open_zarr(folder / name, consolidated=False, chunks=None) for folder in (first, second)
        )
        assert len(one.variables) > 0
        xarray.testing.assert_equal(one, other)
