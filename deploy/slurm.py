"""Evaluate a store on workers that Slurm starts. It needs `pip install dask-jobqueue`.

The store, the run and this Python must be on a disk that every node has.
"""

import argparse
from pathlib import Path

import dask.config
from dask_jobqueue import SLURMCluster
from distributed import Client

from polyfuse.flows import evaluate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("store")
parser.add_argument("run")
parser.add_argument("--interface", default="ib0", help="the network between the nodes")
parser.add_argument("--jobs", type=int, default=4)
parser.add_argument("--cores", type=int, default=16, help="of each job")
parser.add_argument("--memory", default="64GiB", help="of each job")
given = parser.parse_args()

dask.config.set({"distributed.scheduler.http.routes": []})
keys = Path.home() / ".polyfuse-keys"
keys.mkdir(mode=0o700, exist_ok=True)

with (
    SLURMCluster(
        n_workers=given.jobs,
        cores=given.cores,
        processes=1,  # Kernels release the GIL, so threads do as well, and share their memory.
        memory=given.memory,
        walltime="02:00:00",
        interface=given.interface,
        security=True,  # Without TLS, anyone on the cluster could run code as you.
        shared_temp_directory=str(keys),
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        job_script_prologue=["export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES=[]"],
    ) as cluster,
    Client(cluster) as client,
):
    client.wait_for_workers(given.jobs)  # The queue may take hours; a flow waits 30 s.
    print(evaluate(given.store, given.run, scheduler=client)["verdict"])
