"""How `evaluate` scales: two workers against one, where the time goes, and a projection to large clusters.

    python benchmarks/cluster.py [SECONDS]

The job is sized to take about SECONDS (60) on two one-thread workers, which need two idle cores.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import dask.config
import numpy as np
import yaml
from distributed import Client, SchedulerPlugin

from polyfuse.flows.cluster.health import Health
from polyfuse.flows.jobs.evaluate import evaluate
from polyfuse.flows.jobs.ingest import ingest
from polyfuse.flows.report.observer import Observer, observed_by
from polyfuse.storage.arrays import Arrays

ROWS, FEATURES, CLASSES, MEMBERS = 262_144, 64, 10, 100
RULES = ["vote", "bins", "smoothed-bins"]
COMPUTE_STAGE = "Fitting and scoring each split"
PROJECTED = (100, 1000)


class Ledger(SchedulerPlugin):
    """Adds up what tasks took, on the scheduler."""

    name = "ledger"

    def start(self, scheduler):
        self.scheduler, self.totals, self.chains = scheduler, Counter(), {}

    def transition(self, key, start, finish, *_, startstops=(), **__):
        if (start, finish) == ("processing", "memory"):
            inputs = self.scheduler.tasks[key].dependencies
            seconds = sum(step["stop"] - step["start"] for step in startstops if step["action"] == "compute")
            self.chains[key] = seconds + max((self.chains.get(task.key, 0) for task in inputs), default=0)
            self.totals.update(tasks=1, work=seconds, passed=sum(task.get_nbytes() for task in inputs))

    def take(self):
        taken = {**self.totals, "chain": max(self.chains.values(), default=0)}
        self.totals, self.chains = Counter(), {}
        return taken


def meter_storage(dask_worker):
    """Make a worker count the time and the bytes of its reads and writes."""
    dask_worker.meter = meter = Counter()
    read, write = Arrays.read, Arrays.write

    def timed_read(*arguments):
        start = time.perf_counter()
        values = read(*arguments)
        meter.update(storage=time.perf_counter() - start, read=values.nbytes)
        return values

    def timed_write(*arguments):
        start = time.perf_counter()
        write(*arguments)
        meter.update(storage=time.perf_counter() - start)

    Arrays.read, Arrays.write = timed_read, timed_write


def counters(client):
    """Return the running totals of the workers, the scheduler and this process."""
    total = Counter(scheduler=client.run_on_scheduler(time.process_time), flow=time.process_time())
    workers = client.run(
        lambda dask_worker: {**dask_worker.meter, "moved": dask_worker.transfer_outgoing_bytes_total}
    )
    for worker in workers.values():
        total.update(worker)
    return total


class Stages(Observer):
    """Notes each outermost stage's wall time and what the ledger took during it."""

    def __init__(self, client):
        self.client, self.stages, self.depth = client, {}, 0

    def run_stage(self, title, work):
        start = time.perf_counter()
        self.depth += 1
        result = work()
        self.depth -= 1
        if not self.depth:
            stage = self.stages.setdefault(title, Counter())
            stage.update(wall=time.perf_counter() - start)
            stage.update(
                self.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.plugins["ledger"].take())
            )
        return result


@dataclass
class Measured:
    wall: float
    stages: dict
    totals: Counter
    rules: dict


def measure(client, folder, replicates):
    stages, before, start = Stages(client), counters(client), time.perf_counter()
    with observed_by(stages):
        settings = {"rules": RULES, "members": MEMBERS, "replicates": replicates, "scheduler": client}
        summary = evaluate([str(folder / "store")], str(folder / "run"), overwrite=True, **settings)
    wall = time.perf_counter() - start
    totals = sum(stages.stages.values(), counters(client) - before)
    return Measured(wall, stages.stages, totals, summary["rules"])


@contextmanager
def cluster(folder, workers):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    settings = {**os.environ, "PATH": path, "PORT": str(port), "WORKERS": str(workers), "MEMORY": "4GiB"}
    command = [Path(__file__).parents[1] / "deploy/cluster.sh", folder / "tls"]
    with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as script:
        try:
            script.stdout.readline()
            dask.config.update(dask.config.config, yaml.safe_load((folder / "tls/dask.yaml").read_text()))
            with Client(f"tls://127.0.0.1:{port}", set_as_default=False) as client:
                client.wait_for_workers(workers)
                client.register_plugin(Ledger())
                client.run(meter_storage)
                measure(client, folder, 2)  # Loads or compiles the kernels.
                yield client
        finally:
            script.terminate()


def make_store(folder):
    rng = np.random.default_rng(0)
    truth = rng.integers(CLASSES, size=ROWS)
    features = 0.5 * rng.normal(size=(CLASSES, FEATURES))[truth] + rng.normal(size=(ROWS, FEATURES))
    np.savez(folder / "data.npz", features=features.astype(np.float32), label=truth)
    ingest("features", [str(folder / "data.npz")], str(folder / "store"))


def planned_for(client, folder, replicates, workers):
    """Run, on the workers at hand, the tasks that a larger cluster would be given."""
    present = Health.wait_for_workers
    with patch.object(Health, "wait_for_workers", lambda *given: present(*given)[:1] * workers):
        return measure(client, folder, replicates)


def project(run, workers, growth):
    """Return the seconds of the job with `growth` times the replicates, and what limits its main stage.

    A stage takes the longest of: its work shared evenly, its longest chain of tasks, and the time that the
    scheduler or the flow spends on its tasks. What happens outside stages is taken as measured.
    """
    per_task = max(run.totals["scheduler"], run.totals["flow"]) / run.totals["tasks"]
    seconds = run.wall - run.totals["wall"]
    for title, stage in run.stages.items():
        times = growth if title in (COMPUTE_STAGE, "Comparing the rules", "Calibrating confidence") else 1
        limits = {
            "work": times * stage["work"] / workers,
            "the longest chain": stage["chain"] * (1 if title == COMPUTE_STAGE else times),
            "scheduling": times * stage["tasks"] * per_task,
        }
        seconds += max(limits.values())
        if title == COMPUTE_STAGE:
            limit = max(limits, key=limits.get)
    return seconds, limit


def print_table(columns, rows):
    for cells in (columns, ["---"] * len(columns), *rows):
        print("|", " | ".join(map(str, cells)), "|")
    print(flush=True)


def print_measured(one, two):
    def cells(run, workers):
        totals, available = run.totals, workers * run.wall
        return {
            "Whole job, s": f"{run.wall:.1f}",
            "Compute stage, s": f"{run.stages[COMPUTE_STAGE]['wall']:.1f}",
            "Tasks": f"{totals['tasks']:,}",
            "Reading and writing, share of the workers' time": f"{totals['storage'] / available:.1%}",
            "Orchestration and idling, share of the workers' time": f"{1 - totals['work'] / available:.1%}",
            "Read from stores, MB": f"{totals['read'] / 1e6:,.0f}",
            "Moved between workers, MB": f"{totals['moved'] / 1e6:,.0f}",
            "Scheduler CPU, s": f"{totals['scheduler']:.2f}",
            "Flow CPU, s": f"{totals['flow']:.2f}",
        }

    first, second = cells(one, 1), cells(two, 2)
    print_table(
        ["Measured", "One worker", "Two workers"], [[name, first[name], second[name]] for name in first]
    )
    ratio = one.stages[COMPUTE_STAGE]["wall"] / two.stages[COMPUTE_STAGE]["wall"]
    share = 1 - (two.totals["work"] - two.totals["storage"]) / (2 * two.wall)
    rows = [
        ["Two workers against one, compute stage", f"{ratio:.2f}x", "1.7x" + ", missed" * (ratio < 1.7)],
        ["Orchestration and reading, two workers", f"{share:.1%}", "under 20%" + ", missed" * (share >= 0.2)],
    ]
    print_table(["Figure", "Measured", "Target"], rows)


def print_projected(plans, two, replicates):
    """With replicates for every worker, tasks take whole splits, as they do on two workers."""
    rows = []
    for workers, spread in plans.items():
        whole = replace(spread, stages=spread.stages | {COMPUTE_STAGE: two.stages[COMPUTE_STAGE]})
        for growth, run in ((1, spread), (10_000 // replicates, whole)):
            seconds, limit = project(run, workers, growth)
            alone = project(run, 1, growth)[0]
            stage = run.stages[COMPUTE_STAGE]
            others = spread.totals - spread.stages[COMPUTE_STAGE]
            tasks, passed = (others[name] + growth * stage[name] for name in ("tasks", "passed"))
            figures = (workers, growth * replicates, tasks, passed / 1e9, seconds, alone / seconds)
            rows.append([*(f"{figure:,.0f}" for figure in figures), limit])
    columns = ["Workers", "Replicates", "Tasks", "Moved at most, GB", "Seconds", "Speed-up", "Limited by"]
    print("A projection, not a measurement. Tasks keep their size; the network and the store keep up.\n")
    print_table(columns, rows)


def main(seconds):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_store(folder)
        with cluster(folder, 2) as client:
            trial = measure(client, folder, 8)
            compute = trial.stages[COMPUTE_STAGE]["wall"]
            replicates = 4 * max(round((seconds - trial.wall + compute) / (compute / 8) / 4), 1)
            two = measure(client, folder, replicates)
            plans = {workers: planned_for(client, folder, replicates, workers) for workers in PROJECTED}
        with cluster(folder, 1) as client:
            one = measure(client, folder, replicates)
    if any(run.rules != two.rules for run in (one, *plans.values())):
        sys.exit("The plans gave different results.")
    print(f"{ROWS:,} rows, {FEATURES} features, {MEMBERS} members, {replicates} replicates of {RULES}\n")
    print_measured(one, two)
    print_projected(plans, two, replicates)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 60)
