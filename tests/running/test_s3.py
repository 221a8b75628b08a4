"""Stores and runs on a local S3 server."""

import json
import os
import pickle
import signal
import sys
import threading

import boto3
import numpy as np
import pytest
from running.processes import Process, assert_same_run, free_port, tls_cluster, write_features

from polyfuse.core.errors import InputError, RunError
from polyfuse.flows.cluster.failures import explained
from polyfuse.storage import claim
from polyfuse.storage.decisions import write_decisions
from polyfuse.storage.folder import Folder, _bucket
from polyfuse.storage.run import read_summary, write_run
from polyfuse.storage.store import Store

pytestmark = pytest.mark.servers

SECRETS = ("dummy-key-id", "dummy-secret-key", "dummy-session-token")
SMALL = ("--members", 8, "--replicates", 6, "--rules", "vote,smoothed-bins")
HOLD = """
import sys, time
from polyfuse.storage import claim
from polyfuse.storage.folder import Folder
from polyfuse.storage.run import write_run
claim.LEASE_SECONDS = 2
with write_run(Folder.at(sys.argv[1]), overwrite=True) as run:
    print("held", flush=True)
    while Folder.at(sys.argv[2]).get("go") is None:
        time.sleep(0.05)
    run.publish({"writer": "first"}, "")
"""


@pytest.fixture(scope="module")
def s3():
    """Give this process and its children dummy keys for a local server, and return a client of it."""
    port = free_port()
    with (
        Process("moto_server", "-H", "127.0.0.1", "-p", port) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
        for name, value in {
            **dict(zip(names, SECRETS, strict=True)),
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(name, value)
        server.until(lambda: "Running on" in server.err)
        client = boto3.client("s3")
        client.create_bucket(Bucket="lab")
        yield client
    _bucket.cache_clear()


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    with tls_cluster(tmp_path_factory.mktemp("tls"), workers=1) as started:
        yield started


def download(s3, prefix, folder):
    for entry in s3.list_objects_v2(Bucket="lab", Prefix=f"{prefix}/")["Contents"]:
        path = folder / entry["Key"].removeprefix(f"{prefix}/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(s3.get_object(Bucket="lab", Key=entry["Key"])["Body"].read())
    return folder


def test_a_cluster_runs_from_s3_to_s3_with_the_local_result_and_no_credentials_in_it(
    s3, cluster, polyfuse, tmp_path
):
    data = write_features(tmp_path / "data.csv")
    polyfuse("evaluate", data, "-o", tmp_path / "local", *SMALL)
    polyfuse("ingest", "features", data, "-o", "s3://lab/store")
    with cluster.polyfuse("evaluate", "s3://lab/store", "-o", "s3://lab/run", *SMALL) as job:
        printed = job.finish().out + job.err + cluster.script.err
    fetched = download(s3, "run", tmp_path / "fetched")
    assert_same_run(tmp_path / "local", fetched)
    assert sorted(path.name for path in fetched.iterdir()) == sorted(Folder.at(tmp_path / "local").names())

    store = Store.open("s3://lab/store")
    store.read("truth")
    written = [path.read_bytes() for path in fetched.rglob("*") if path.is_file()]
    for content in [printed.encode(), pickle.dumps(store), *written]:
        assert not any(secret.encode() in content for secret in SECRETS)

    for source, name in (("s3://lab/run", "remote.csv"), (tmp_path / "local", "local.csv")):
        polyfuse("apply", source, "s3://lab/store", "-o", tmp_path / name)
    assert (tmp_path / "remote.csv").read_text() == (tmp_path / "local.csv").read_text()


def test_a_cluster_changes_a_gallery_on_s3_as_one_machine_does_on_disk(cluster, polyfuse, tmp_path):
    people = np.random.default_rng(0).normal(size=(30, 1, 16)) + np.random.default_rng(1).normal(
        0, 0.3, (30, 3, 16)
    )
    for name, role, users, shots in [
        ("old", "label", range(20), [0, 1]),
        ("new", "label", range(15, 30), [0]),
        ("claims", "claim", range(30), [2]),
    ]:
        rows = [[user, *people[user, shot]] for user in users for shot in shots]
        header = ",".join([role, *(f"f{at}" for at in range(16))])
        np.savetxt(tmp_path / f"{name}.csv", rows, "%.6g", ",", header=header, comments="")
    old, new, claims = (tmp_path / f"{name}.csv" for name in ("old", "new", "claims"))

    def commands(run, answers):
        yield "identify", old, old, "--rules", "robust-windows", "-o", run
        yield "enrol", run, new, "--remove", 3
        yield "verify", run, claims, "--fmr", 0.01, "-o", answers

    for command in commands(tmp_path / "run", tmp_path / "local.csv"):
        polyfuse(*command)
    with cluster.configured():
        for command in commands("s3://lab/gallery", tmp_path / "remote.csv"):
            polyfuse(*command, "--scheduler", cluster.address)
    assert (tmp_path / "remote.csv").read_text() == (tmp_path / "local.csv").read_text()
    assert (tmp_path / "local.csv").read_text().count("not enrolled") == 1


def test_a_run_on_s3_is_replaced_only_when_asked(s3):
    folder = Folder.at("s3://lab/replaced")
    s3.put_object(Bucket="lab", Key="replaced/", Body=b"")  # As the console's "Create folder" does.
    for number, overwrite in ((1, False), (2, True)):
        with write_run(folder, overwrite=overwrite) as writing:
            writing.resume(str(number))
            writing.results.folder.put(f"part-{number}", b"")
            writing.publish({"number": number}, "")
    with pytest.raises(InputError, match="already exists"), write_run(folder, overwrite=False):
        pass
    assert read_summary(folder)["number"] == 2
    assert folder.names() == ["report.html", "results.zarr", "summary.json"]
    assert (folder / "results.zarr").names() == ["part-2", "zarr.json"]


def test_a_store_writes_nothing_outside_its_own_folder(s3, polyfuse, tmp_path):
    s3.create_bucket(Bucket="tidy")
    polyfuse("ingest", "features", write_features(tmp_path / "data.csv"), "-o", "s3://tidy/team a/é/store")
    keys = [entry["Key"] for entry in s3.list_objects_v2(Bucket="tidy")["Contents"]]
    assert [key for key in keys if not key.startswith("team a/é/store/")] == []
    assert Store.open("s3://tidy/team a/é/store").read("truth").tolist() == [0, 1, 2, 3] * 75


def test_of_writers_that_start_together_one_gets_the_output(s3):
    start, refused, writers = threading.Barrier(4), threading.Semaphore(0), []

    def write():
        start.wait()
        try:
            with claim.lock(Folder.at("s3://lab/raced")):
                writers.append(all(refused.acquire(timeout=60) for _ in range(3)))
        except InputError:
            refused.release()

    threads = [threading.Thread(target=write) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert writers == [True]
    assert Folder.at("s3://lab/raced").names() == []


def test_a_silent_writer_loses_the_output_and_cannot_touch_it_when_it_wakes(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(claim, "LEASE_SECONDS", 2)
    folder = Folder.at("s3://lab/taken-over")
    with Process(sys.executable, "-c", HOLD, folder, tmp_path) as first:
        first.until(lambda: "held" in first.out)
        first.popen.send_signal(signal.SIGSTOP)
        with write_run(folder, overwrite=False) as second:
            second.publish({"writer": "second"}, "")
        (tmp_path / "go").touch()
        first.popen.send_signal(signal.SIGCONT)
        assert "another has taken over" in first.finish(1).err
    assert json.loads(folder.get("summary.json"))["writer"] == "second"
    with write_run(folder, overwrite=True):  # What the first left behind is no finished run.
        assert read_summary(folder)["writer"] == "second"


def test_without_keys_s3_is_refused_before_any_request(s3):
    script = """
import obstore.store, sys
obstore.store.S3Store = None  # Had the guard failed, no request could be made.
from polyfuse.flows.cli import main
sys.exit(main(["inspect", "s3://lab/store"]))
"""
    with Process(sys.executable, "-c", script, AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None) as job:
        job.fail(2, "no credentials", "AWS_ACCESS_KEY_ID")


def test_a_missing_bucket_is_named(s3, tmp_path):
    with Process(
        "polyfuse", "ingest", "features", write_features(tmp_path / "a.csv"), "-o", "s3://absent/a"
    ) as job:
        job.fail(1, "NoSuchBucket", "absent")


def test_a_servers_complaint_is_cut_to_its_code():
    answer = (
        "Generic S3 error: Error performing GET http://127.0.0.1/lab/a in 2ms - Server returned non-2xx "
        "status code: 403 Forbidden: <?xml?><Error><Code>SignatureDoesNotMatch</Code>"
        "<Token>dummy-session-token</Token>"
    )
    with pytest.raises(RunError, match="SignatureDoesNotMatch") as caught, explained():
        raise OSError(answer)
    assert "dummy" not in str(caught.value)
    assert caught.value.__suppress_context__


@pytest.mark.parametrize("ending", ["csv", "csv.gz", "parquet", "zarr"])
def test_decisions_on_s3_replace_only_decisions(s3, polyfuse, released, ending):
    def apply(key, *options, **expected):
        command = ["apply", released / "runs/outputs-mean", released / "new/outputs", "-o", f"s3://lab/{key}"]
        return polyfuse(*command, *options, **expected).err

    theirs = f"{ending}/theirs.{ending}" + ("/zarr.json" if ending == "zarr" else "")
    s3.put_object(Bucket="lab", Key=theirs, Body=b"id,label\n")
    assert "replaces only" in apply(f"{ending}/theirs.{ending}", "--overwrite", status=2)
    assert s3.get_object(Bucket="lab", Key=theirs)["Body"].read() == b"id,label\n"
    apply(f"{ending}/ours.{ending}")
    assert "pass --overwrite" in apply(f"{ending}/ours.{ending}", status=2)
    apply(f"{ending}/ours.{ending}", "--overwrite")
    assert Folder.at(f"s3://lab/{ending}").names() == [f"ours.{ending}", f"theirs.{ending}"]


def test_an_input_on_s3_is_no_output(s3, polyfuse, released):
    store = "s3://lab/guarded/new.zarr"
    polyfuse("ingest", "outputs", released / "new/outputs", "-o", store)
    for output, cause in {store: "is an input", f"{store}/a/out.csv": "inside"}.items():
        command = ["apply", released / "runs/outputs-mean", store, "-o", output, "--overwrite"]
        assert cause in polyfuse(*command, status=2).err
    assert Store.open(store).n_rows == 60


def test_large_decisions_go_up_in_parts(s3):
    write_decisions("s3://lab/large.csv", [{"id": np.arange(10**6)}], overwrite=False)
    uploaded = s3.get_object(Bucket="lab", Key="large.csv")
    assert uploaded["ETag"].endswith('-2"')  # The number of parts.
    assert uploaded["Body"].read().split() == [b"id", *(b"%d" % number for number in range(10**6))]
