"""Times polyfuse beside its peers, in one run, and prints a Markdown row for each comparison."""

import logging
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from threadpoolctl import threadpool_limits

POLYFUSE = [sys.executable, "-m", "polyfuse.flows"]
HEADER = "| Job | polyfuse, s | Peer | Peer, s | Ratio | Target |\n|---|---|---|---|---|---|"


def seconds(work, budget=1.5):
    """Return the least CPU time of `work` on one thread, and its result.

    It runs until the budget is spent, so a first call that compiles does not count.
    """
    times = []
    with threadpool_limits(1):
        while sum(times[1:]) < budget and len(times) < 200:
            start = time.process_time()
            result = work()
            times.append(time.process_time() - start)
            if times[0] > 20 * budget:  # So slow that warming up cannot matter.
                break
    return min(times), result


def process_seconds(command, repeats=3):
    """Return the least wall time of a whole process."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run([str(word) for word in command], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return min(times)


@contextmanager
def small_workers(n_workers=2):
    """Yield a client of one-thread worker processes that may use 1 GB each."""
    from distributed import Client, LocalCluster

    loopback = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    secure = {
        "host": "127.0.0.1",
        "protocol": "tls://",
        "security": True,
        "scheduler_kwargs": {"dashboard": False},
    }
    size = {"n_workers": n_workers, "threads_per_worker": 1, "memory_limit": "1GB"}
    with (
        LocalCluster(**size, **secure, **loopback, silence_logs=logging.ERROR) as cluster,
        Client(cluster) as client,
    ):
        yield client


def usage():
    """Return this process's CPU seconds and peak megabytes."""
    status = Path("/proc/self/status").read_text()
    return time.process_time(), int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def row(job, ours, peer, theirs, target):
    ratio = theirs / ours
    outcome = f"{target:g}x" if ratio >= target else f"{target:g}x, missed"
    print(f"| {job} | {ours:.3g} | {peer} | {theirs:.3g} | {ratio:,.1f}x | {outcome} |", flush=True)
