"""Jobs on a TLS scheduler with worker processes, as `deploy/cluster.sh` starts them."""

import json
import os
import shutil
import signal
import ssl
import sys
from importlib.resources import files

import pytest
from distributed import Client, Security, WorkerPlugin
from running.processes import (
    LIMIT,
    ROOT,
    Process,
    assert_same_run,
    free_port,
    run,
    tls_cluster,
    until,
    write_features,
    write_scores,
)

from polyfuse.flows.jobs.evaluate import evaluate

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with tls_cluster(tmp_path_factory.mktemp("tls"), workers=2, MEMORY="1GiB") as started:
        yield started
        started.client.close()
        started.script.family()
        started.script.popen.terminate()
        until(lambda: not started.script.family())


@pytest.fixture
def remotely(cluster, polyfuse):
    """Run a command in this process, and its tasks on the cluster."""
    with cluster.configured():
        yield lambda *arguments: polyfuse(*arguments, "--scheduler", cluster.address)


def execution(folder):
    return json.loads((folder / "summary.json").read_text())["execution"]


def test_separate_workers_give_the_local_result(cluster, small, tmp_path):
    with cluster.polyfuse("evaluate", small.file, "-o", tmp_path, *small.options) as job:
        assert job.finish().err == ""
    assert_same_run(small.run, tmp_path)
    assert execution(tmp_path)["scheduler"] == cluster.address
    assert execution(small.run)["scheduler"] == "local"
    until(lambda: cluster.n_tasks() == 0)


@pytest.mark.parametrize("job", ["every rule", "matchers", "identify", "diversity"])
def test_every_other_job_and_its_fuser_give_the_local_result(remotely, small, polyfuse, tmp_path, job):
    """Only between processes are results pickled, and arrays read-only."""
    probes, scores = write_features(tmp_path / "probes.csv", seed=1), write_scores(tmp_path / "scores")
    arguments, batch = {
        "every rule": (["evaluate", small.store, "--members", 8, "--folds", 3, "--keep", 4], probes),
        "matchers": (["evaluate", scores, "--kind", "scores", "--replicates", 4], scores),
        "identify": (["identify", small.store, probes], probes),
        "diversity": (["diversity", small.store, "--members", 8], None),
    }[job]
    polyfuse(*arguments, "-o", tmp_path / "local")
    remotely(*arguments, "-o", tmp_path / "remote")
    assert_same_run(tmp_path / "local", tmp_path / "remote")
    if batch:
        polyfuse("apply", tmp_path / "local", batch, "-o", tmp_path / "local.csv")
        remotely("apply", tmp_path / "remote", batch, "-o", tmp_path / "remote.csv")
        assert (tmp_path / "remote.csv").read_text() == (tmp_path / "local.csv").read_text()


def test_a_callers_own_client_is_used_and_left_open(cluster, small, tmp_path):
    rules = ["vote", "bins", "smoothed-bins"]
    evaluate(
        [str(small.store)], str(tmp_path), members=8, replicates=6, rules=rules, scheduler=cluster.client
    )
    assert_same_run(small.run, tmp_path)
    assert cluster.client.submit(abs, -1).result(LIMIT) == 1


def test_a_client_without_the_clusters_certificate_is_refused(cluster, small, tmp_path):
    authority = cluster.config.parent / "client/ca.pem"

    class Anonymous(Security):
        def get_connection_args(self, role):
            context = ssl.create_default_context(cafile=authority)
            context.check_hostname = False
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            return {"ssl_context": context}

    for address, security in ((cluster.address, Anonymous()), (cluster.address.replace("tls", "tcp"), None)):
        with pytest.raises((OSError, RuntimeError)):
            Client(address, security=security, set_as_default=False, timeout=1)

    run(ROOT / "deploy/certificates.sh", tmp_path / "other")
    arguments = ("evaluate", small.store, "-o", tmp_path / "run")
    with cluster.polyfuse(*arguments, DASK_CONFIG=None) as job:
        job.fail(2, "needs a certificate")
    with cluster.polyfuse(*arguments, DASK_CONFIG=tmp_path / "other/dask.yaml", patience="2s") as job:
        job.fail(1, "Cannot connect", "certificate")
    assert not (tmp_path / "run").exists()


def test_workers_with_other_code_are_refused_before_any_work(cluster, small, tmp_path):
    for package in ("core", "storage", "flows"):
        shutil.copytree(files(f"polyfuse.{package}"), tmp_path / "edited/polyfuse" / package)
    with (tmp_path / "edited/polyfuse/core/splits.py").open("a") as source:
        source.write("# The same version, and one more line.\n")
    with cluster.polyfuse(
        "evaluate", small.store, "-o", tmp_path / "run", PYTHONPATH=tmp_path / "edited"
    ) as job:
        job.fail(1, "other code: polyfuse")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("private", ["store", "run"])
def test_a_folder_that_workers_cannot_see_is_refused_before_any_work(
    cluster, small, tmp_path, private_disk, private
):
    paths = {"store": small.store, "run": tmp_path / "run", private: private_disk.path / private}
    command = f"polyfuse evaluate {paths['store']} -o {paths['run']} --scheduler {cluster.address}"
    script = f"cp -r {small.store} {private_disk.path}/store && exec {command}"
    with private_disk.shell(script, DASK_CONFIG=cluster.config) as job:
        job.fail(1, "cannot read", paths[private], "every worker")
    assert not (tmp_path / "run").exists()


def test_control_c_takes_the_jobs_tasks_off_the_cluster(cluster, endless, tmp_path):
    with cluster.polyfuse(*endless.arguments, "-o", tmp_path / "run") as job:
        job.until(lambda: cluster.n_tasks() > 2)
        job.press_control_c()
        job.fail(130, "Interrupted")
    until(lambda: cluster.n_tasks() == 0)


def test_a_worker_killed_during_the_merge_changes_nothing(cluster, tall, tmp_path):
    killed = tmp_path / "killed"

    class DieOnce(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if "merge" in key and finish == "executing":
                os.close(os.open(killed, os.O_CREAT | os.O_EXCL))  # Raises from the second time on.
                os.kill(os.getpid(), signal.SIGKILL)

    before = set(cluster.client.run(os.getpid).values())
    cluster.client.register_plugin(DieOnce(), name="die-once")
    try:
        with cluster.polyfuse(*tall.arguments, "-o", tmp_path / "run") as job:
            assert job.finish().err == ""
    finally:
        cluster.client.wait_for_workers(2, LIMIT)
        cluster.client.unregister_worker_plugin("die-once")
    assert len(before - set(cluster.client.run(os.getpid).values())) == 1
    assert_same_run(tall.run, tmp_path / "run")


def test_a_killed_flow_resumes_only_its_own_work_and_gives_the_same_result(cluster, remotely, tall, tmp_path):
    folder, other = tmp_path / "run", tmp_path / "other"
    with cluster.polyfuse(*tall.arguments, "-o", folder) as job:
        flow = job.popen.pid

        class KillAfterFirstBatch(WorkerPlugin):
            def transition(self, *_, **__):
                if any(folder.glob(".partial/scratch/*/splits-*")):
                    os.kill(flow, signal.SIGKILL)  # Its id stays its own until this test has waited for it.

        cluster.client.register_plugin(KillAfterFirstBatch(), name="kill")
        until(lambda: not job.family())
        cluster.client.unregister_worker_plugin("kill")
        job.finish(-signal.SIGKILL)
    until(lambda: cluster.n_tasks() == 0)
    assert not (folder / "summary.json").exists()
    shutil.copytree(folder, other)

    remotely(*tall.arguments, "-o", folder)
    assert_same_run(tall.run, folder)
    remotely(*tall.arguments, "-o", other, "--seed", 1)
    assert execution(folder)["tasks"] < execution(other)["tasks"]


def test_an_address_with_no_scheduler_is_named(small, tmp_path):
    address = f"tcp://127.0.0.1:{free_port()}"
    command = ("polyfuse", "evaluate", small.store, "-o", tmp_path / "run", "--scheduler", address)
    with Process(*command, DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="1s") as job:
        job.fail(1, "Cannot connect", address)
    assert not (tmp_path / "run").exists()


def test_no_workers_then_a_frozen_scheduler_then_a_lost_one(small, endless, tmp_path):
    """One cluster goes through all three. The run that each job would replace must stay whole."""
    folder = shutil.copytree(small.run, tmp_path / "run")

    def job_on(cluster):
        return cluster.polyfuse(*endless.arguments, "-o", folder, "--overwrite", patience="5s")

    with tls_cluster(tmp_path / "tls", workers=0) as cluster:
        scheduler = cluster.scheduler_process()

        def worker():
            return Process(ROOT / "deploy/cluster.sh", tmp_path / "tls", cluster.address, WORKERS=1)

        def start_of(job):
            job.until(lambda: cluster.n_tasks() > 2)

        with job_on(cluster) as job:
            job.fail(1, "no workers after 5 s")

        with worker() as doomed:
            doomed.until(cluster.client.nthreads)
            with job_on(cluster) as job:
                start_of(job)
                doomed.__exit__()
                job.fail(1, "no working workers")

        with worker() as survivor:
            survivor.until(lambda: cluster.client.nthreads() and cluster.n_tasks() == 0)
            with job_on(cluster) as job:
                start_of(job)
                scheduler.suspend()
                job.fail(1, "has not answered for 5 s")
            with job_on(cluster) as job:
                job.fail(1, "Cannot connect")
            scheduler.resume()
            until(lambda: cluster.n_tasks() == 0)
            with job_on(cluster) as job:
                start_of(job)
                scheduler.kill()
                job.fail(1, "was lost", cluster.address)
    assert_same_run(small.run, folder)


def test_the_slurm_example_runs_its_job_script(small, tmp_path):
    """Stand-ins for Slurm's two commands run the script on this machine."""
    pytest.importorskip("dask_jobqueue")
    commands = {
        "sbatch": 'cp "$1" ~/job; setsid bash ~/job >/dev/null 2>&1 & echo $!',
        "scancel": 'kill -- "-$1" || true',
    }
    for name, body in commands.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    options = ("--interface", "lo", "--jobs", 1, "--cores", 1, "--memory", "2GiB")
    settings = {
        "HOME": tmp_path,
        "PREFECT_HOME": tmp_path / "prefect",
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
    }
    with Process(
        sys.executable, ROOT / "deploy/slurm.py", small.store, tmp_path / "run", *options, **settings
    ) as job:
        job.until(lambda: job.popen.poll() is not None)
        assert job.popen.returncode == 0, job.err
    found = execution(tmp_path / "run")
    assert found["scheduler"].startswith("tls://127.0.0.1:")
    assert found["flow_run_id"]
    # The flow was given the Client, which holds the cluster's key.
    recorded = b"".join(path.read_bytes() for path in (tmp_path / "prefect").glob("polyfuse.db*"))
    assert found["scheduler"].encode() in recorded
    assert b"PRIVATE KEY" not in recorded
