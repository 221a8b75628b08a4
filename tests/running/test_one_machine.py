"""A default run and a tracked one: what they open, and how they fail."""

import json
import re
import select
import shutil
import socket
import sqlite3
import sys
from contextlib import closing, suppress

import httpx
import psutil
import pytest
from distributed import Client
from running.processes import Process, assert_same_run, free_port, until

from polyfuse.flows.tracking.database import adopt_released_database

pytestmark = pytest.mark.servers

# As on a machine where nobody has turned telemetry off.
UNPREPARED = {"DO_NOT_TRACK": None, "PREFECT_SERVER_ANALYTICS_ENABLED": None}


def listening(job):
    links = []
    for process in job.family():
        with suppress(psutil.NoSuchProcess):
            links += [link.laddr for link in process.net_connections() if link.status == "LISTEN"]
    return set(links)


def is_computing(folder):
    return (folder / ".partial/key").exists()


def recorded(home, query):
    with closing(sqlite3.connect(home / "polyfuse.db")) as database:
        return database.execute(query).fetchall()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("prefect")


def test_two_first_tracked_runs_at_once_are_both_recorded(small, home, tmp_path):
    def tracked(data, name):
        return Process(
            "polyfuse", "evaluate", data, "-o", tmp_path / name, *small.options, "--track", PREFECT_HOME=home
        )

    with tracked(small.store, "good") as good, tracked(tmp_path / "absent.csv", "bad") as bad:
        bad.fail(2, "absent.csv")
        assert good.finish().err == ""
    assert_same_run(small.run, tmp_path / "good")
    summary = json.loads((tmp_path / "good/summary.json").read_text())
    assert summary["verdict"] in good.out
    flow_run = summary["execution"]["flow_run_id"]
    states = dict(recorded(home, "SELECT state_type, id FROM flow_run"))
    assert (states.keys(), states["COMPLETED"]) == ({"COMPLETED", "FAILED"}, flow_run)
    stages = recorded(home, f"SELECT state_type FROM task_run WHERE flow_run_id = '{flow_run}'")
    assert 2 <= len(stages) < 12
    assert set(stages) == {("COMPLETED",)}
    assert ("evaluate-verdict",) in recorded(home, "SELECT key FROM artifact")
    assert all('"pickle"' not in path.read_text() for path in home.glob("storage/*"))


@pytest.mark.parametrize("options", [[], ["--track"]], ids=["default", "tracked"])
def test_a_run_contacts_nothing_beyond_loopback(small, home, tmp_path, options):
    if not shutil.which("strace"):
        pytest.skip("strace is not on PATH")
    trace = tmp_path / "trace"
    watch = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-s0",
        "-etrace=bind,connect,sendto,sendmsg,sendmmsg",
        "-o",
        trace,
    ]
    command = ["polyfuse", "evaluate", small.file, "-o", tmp_path / "run", *small.options, *options]
    with Process(*watch, *command, PREFECT_HOME=home) as job:
        job.finish()
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', trace.read_text()))
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::1"}
    assert "htons(53)" not in trace.read_text()  # A local resolver would pass a question on.


def test_prefects_telemetry_is_off_before_prefect_is_imported():
    script = """
import os, sys
class Stop:
    def find_spec(self, name, *_):
        if name == "prefect":
            print(os.environ["DO_NOT_TRACK"], os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"])
            sys.exit(0)
sys.meta_path.insert(0, Stop())
"""
    for use in (
        "from polyfuse.flows import evaluate",
        "from polyfuse.flows.cli import main; main(['serve'])",
    ):
        with Process(sys.executable, "-c", script + use, **UNPREPARED) as process:
            assert process.finish().out == "1 false\n"


@pytest.mark.parametrize("options", [[], ["--track"]], ids=["default", "tracked"])
def test_no_port_serves_a_stranger_and_control_c_ends_everything(small, endless, home, tmp_path, options):
    folder = shutil.copytree(small.run, tmp_path / "run")
    with Process(
        "polyfuse", *endless.arguments, "-o", folder, "--overwrite", *options, PREFECT_HOME=home
    ) as job:
        job.until(lambda: is_computing(folder))
        ports = listening(job)
        assert {address.ip for address in ports} == {"127.0.0.1"}
        answers = set()
        for _, port in ports:
            try:
                for page in ("json/identity.json", "metrics", "api/admin/settings"):
                    answers.add(httpx.get(f"http://127.0.0.1:{port}/{page}", timeout=60).status_code)
            except httpx.TransportError:  # Not HTTP, so Dask's own port.
                with pytest.raises(OSError):
                    Client(f"tcp://127.0.0.1:{port}", set_as_default=False, timeout=0.5)
        assert answers == ({401, 404} if options else {404})

        with Process("polyfuse", "evaluate", small.store, "-o", folder, "--overwrite") as rival:
            rival.fail(2, "Another run is writing")
        job.press_control_c()
        job.fail(130, "Interrupted")
    assert_same_run(small.run, folder)
    if options:
        assert ("RUNNING",) not in recorded(home, "SELECT state_type FROM flow_run")


def test_a_killed_tracked_run_leaves_no_server_and_no_lock(small, endless, home, tmp_path, polyfuse):
    with Process("polyfuse", *endless.arguments, "-o", tmp_path, "--track", PREFECT_HOME=home) as job:
        job.until(lambda: is_computing(tmp_path))
        assert len(job.family()) == 2
        job.popen.kill()
        until(lambda: not job.family())
    polyfuse("evaluate", small.store, "-o", tmp_path, *small.options)
    assert_same_run(small.run, tmp_path)


@pytest.mark.parametrize("free", ["0", "80k"])
def test_a_full_disk_costs_nothing(small, tmp_path, private_disk, free):
    """The disk fills at the start of the run, or in the middle."""
    disk, job = private_disk.path, f"polyfuse evaluate {small.store} {' '.join(small.options)} --overwrite"
    script = f"""
        cp -r {small.run} {disk}/run && head -c {free} /dev/zero > {disk}/spare
        cat /dev/zero > {disk}/filler 2>/dev/null; rm {disk}/spare
        {job} -o {disk}/run; status=$?
        cp -r {disk}/run {tmp_path}/during && rm {disk}/filler
        {job} -o {disk}/run >/dev/null && cp -r {disk}/run {tmp_path}/after && exit $status
    """
    with private_disk.shell(script) as shell:
        shell.fail(1, "The disk is full")
    assert_same_run(small.run, tmp_path / "during")
    assert_same_run(small.run, tmp_path / "after")


def test_a_prefect_server_that_is_down_is_named(small, tmp_path):
    url = f"http://127.0.0.1:{free_port()}/api"
    with Process(
        "polyfuse", "evaluate", small.store, "-o", tmp_path, PREFECT_API_URL=url, PREFECT_HOME=tmp_path
    ) as job:
        job.fail(1, "Cannot reach", url)


def test_tracking_leaves_the_users_own_prefect_alone(small, tmp_path):
    """Their profile names a server, with a key, and their database has a flow of their own."""
    with closing(sqlite3.connect(tmp_path / "prefect.db")) as database:
        database.executescript("CREATE TABLE flow (name); INSERT INTO flow VALUES ('payroll')")
    before = (tmp_path / "prefect.db").read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as theirs:
        (tmp_path / "profiles.toml").write_text(
            f'active = "work"\n[profiles.work]\nPREFECT_API_KEY = "dummy"\n'
            f'PREFECT_API_URL = "http://127.0.0.1:{theirs.getsockname()[1]}/api"\n'
            f'PREFECT_API_DATABASE_CONNECTION_URL = "sqlite+aiosqlite:///{tmp_path}/prefect.db"\n'
        )
        command = ["polyfuse", "ingest", "features", small.file, "-o", tmp_path / "store", "--track"]
        with Process(*command, PREFECT_HOME=tmp_path) as job:
            job.finish()
        assert select.select([theirs], [], [], 0)[0] == []  # Nobody has connected.
    assert (tmp_path / "prefect.db").read_bytes() == before
    assert recorded(tmp_path, "SELECT state_type FROM flow_run") == [("COMPLETED",)]


def test_the_runs_that_the_release_recorded_are_kept(tmp_path):
    with closing(sqlite3.connect(tmp_path / "prefect.db")) as database:
        database.executescript("CREATE TABLE flow (name); INSERT INTO flow VALUES ('evaluate')")
    adopt_released_database(tmp_path)
    assert recorded(tmp_path, "SELECT name FROM flow") == [("evaluate",)]
