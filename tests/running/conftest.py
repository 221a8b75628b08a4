import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from running.processes import Process, write_features
from simulated import noisy_labels

from polyfuse.flows.cli import main


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """A small job's store and arguments, and the run that a local cluster makes of them."""
    folder = tmp_path_factory.mktemp("small")
    file, store, run = write_features(folder / "data.csv"), folder / "store", folder / "run"
    options = ["--members", "8", "--replicates", "6", "--rules", "vote,bins,smoothed-bins"]
    assert main(["ingest", "features", str(file), "-o", str(store)]) == 0
    assert main(["evaluate", str(store), "-o", str(run), *options]) == 0
    return SimpleNamespace(file=file, store=store, options=options, run=run)


@pytest.fixture(scope="session")
def endless(tmp_path_factory):
    """The arguments of a job that takes minutes, for tests that stop it."""
    folder = tmp_path_factory.mktemp("endless")
    file = write_features(folder / "data.csv", n_rows=4000)
    assert main(["ingest", "features", str(file), "-o", str(folder / "store")]) == 0
    options = ["--members", "200", "--replicates", "5000", "--rules", "vote,bins,smoothed-bins"]
    return SimpleNamespace(store=folder / "store", arguments=["evaluate", folder / "store", *options])


@pytest.fixture(scope="session")
def tall(tmp_path_factory):
    """A job with several row blocks, whose counter tables merge across tasks, and its local run."""
    folder = tmp_path_factory.mktemp("tall")
    labels, truth = noisy_labels(np.random.default_rng(0), 200_000, [0.7] * 6)
    np.savez(folder / "data.npz", labels, label=truth)
    arguments = ["evaluate", str(folder / "store"), "--replicates", "4", "--rules", "vote,bins"]
    assert main(["ingest", "outputs", str(folder / "data.npz"), "-o", str(folder / "store")]) == 0
    assert main([*arguments, "-o", str(folder / "run")]) == 0
    return SimpleNamespace(arguments=arguments, run=folder / "run")


@pytest.fixture
def private_disk(tmp_path):
    """A disk of 4 MB that only one shell script sees."""
    path = tmp_path / "disk"
    path.mkdir()
    mount = f"mount -t tmpfs -o size=8m none {path}"
    alone = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*alone, mount], capture_output=True).returncode:
        pytest.skip("this system gives no private mounts")
    return SimpleNamespace(
        path=path,
        shell=lambda script, **settings: Process(*alone, f"{mount} || exit 99\n{script}", **settings),
    )
