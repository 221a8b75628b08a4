"""Times polyfuse beside its peers, in one run, and prints a Markdown row for each comparison."""

import subprocess
import sys
import time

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


def row(job, ours, peer, theirs, target):
    ratio = theirs / ours
    outcome = f"{target:g}x" if ratio >= target else f"{target:g}x, missed"
    print(f"| {job} | {ours:.3g} | {peer} | {theirs:.3g} | {ratio:,.1f}x | {outcome} |", flush=True)
