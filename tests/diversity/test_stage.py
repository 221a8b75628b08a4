import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from twins import diversity as twin

from polyfuse.core import InputError, conditional_mutual_information, redundancy
from polyfuse.core.codes import MISSING, REJECTED, code_dtype
from polyfuse.core.diversity import agreement, pairs
from polyfuse.core.diversity.entropy import fixed_point_scale
from polyfuse.core.diversity.groups import cluster
from polyfuse.core.diversity.measures import agreement_from, information_from, redundancy_from
from polyfuse.core.diversity.survey import constant_members, duplicate_members
from polyfuse.core.interfaces.runner import Runner
from polyfuse.storage.checkpoints import Checkpoints
from polyfuse.storage.folder import Folder
from polyfuse.storage.store import write_store


class OneByOne(Runner):
    """Runs a plan in this thread, and notes the most memory that any task took."""

    def __init__(self, task_bytes, threads=1):
        self.task_bytes, self.threads, self.peak, self.functions = task_bytes, threads, 0, set()

    def submit(self, function, *arguments):
        self.functions.update(getattr(each, "__name__", None) for each in (function, *arguments))
        tracemalloc.reset_peak()
        before, _ = tracemalloc.get_traced_memory()
        result = function(*arguments)
        self.peak = max(self.peak, tracemalloc.get_traced_memory()[1] - before)
        return result


def skewed(n_rows, n_members, n_classes):
    """Classes of very different sizes, with gaps, rejections, unlabelled rows and a class without samples."""
    rng = np.random.default_rng(0)
    truth = np.minimum(rng.geometric(0.45, n_rows), n_classes - 1)
    labels = rng.integers(MISSING, n_classes + 1, (n_rows, n_members), code_dtype(n_classes + 1))
    labels = np.where(rng.random(labels.shape) < 0.6, truth[:, None].astype(labels.dtype), labels)
    truth[::17] = MISSING
    return labels, truth.astype(labels.dtype)


def stored(folder, labels, truth, n_classes):
    with write_store(Folder.at(folder)) as writer:
        writer.put("labels", labels, ["sample", "member"])
        writer.put("truth", truth, ["sample"])
        writer.put("class", np.arange(n_classes), ["class"])
        return writer.publish("outputs")


@pytest.mark.parametrize(
    ("n_members", "n_classes", "task_bytes", "threads", "route"),
    [
        (6, 4, 10**9, 1, "_whole_classes"),
        (6, 4, 200_000, 3, "_finish_table"),
        (6, 150, 400_000, 1, "_whole_classes"),
        (9, 20, 200_000, 1, "_finish_table"),
        (260, 3, 10**9, 64, "_whole_classes"),
    ],
)
def test_every_plan_gives_the_bits_of_the_plain_functions(
    tmp_path, n_members, n_classes, task_bytes, threads, route
):
    labels, truth = skewed(9000, n_members, n_classes)
    executor = OneByOne(task_bytes, threads)
    store = stored(tmp_path / "store", labels, truth, n_classes)
    counts, _ = pairs.count_all_pairs(store, Checkpoints(Folder.at(tmp_path / "scratch")), executor)
    assert route in executor.functions
    plain = [np.where(codes == MISSING, np.nan, codes) for codes in (labels, truth)]
    assert_array_equal(
        information_from(counts["sums"], fixed_point_scale(9000)), conditional_mutual_information(*plain)
    )
    assert_array_equal(redundancy_from(counts["sums"]), redundancy(*plain))
    np.testing.assert_equal(agreement_from(counts["outcomes"]), agreement(*plain))


@pytest.mark.parametrize("n_classes", [3, 30])
def test_no_task_takes_more_memory_than_it_may(tmp_path, n_classes):
    labels, truth = skewed(500_000, 40, n_classes)
    pairs.count_all_pairs(
        stored(tmp_path / "warm", labels[:9], truth[:9], n_classes),
        Checkpoints(Folder.at(tmp_path)),
        OneByOne(10**9),
    )
    store, executor = stored(tmp_path / "store", labels, truth, n_classes), OneByOne(50_000_000)
    tracemalloc.start()
    try:
        pairs.count_all_pairs(store, Checkpoints(Folder.at(tmp_path / "scratch")), executor)
    finally:
        tracemalloc.stop()
    assert 5_000_000 < executor.peak < executor.task_bytes


def test_a_class_that_cannot_fit_is_refused_with_figures(tmp_path):
    labels, truth = skewed(30_000, 2, 300)
    store = stored(tmp_path / "store", labels, truth, 300)
    with pytest.raises(
        InputError, match=r"needs 0\.\d MB for one pair of members, and a task may use 0\.4 MB"
    ):
        pairs.count_all_pairs(store, Checkpoints(Folder.at(tmp_path / "scratch")), OneByOne(400_000))


def test_an_interrupted_run_counts_only_what_was_unfinished(tmp_path, monkeypatch):
    labels, truth = skewed(9000, 6, 9)
    store = stored(tmp_path / "store", labels, truth, 9)
    scratch = Checkpoints(Folder.at(tmp_path / "scratch"))
    whole, _ = pairs.count_all_pairs(store, scratch, OneByOne(200_000))
    max(scratch.folder.local.glob("*/[0-9]*.npz")).unlink()
    reads, read = [], pairs._Source.read
    monkeypatch.setattr(pairs._Source, "read", lambda *arguments: reads.append(1) or read(*arguments))
    resumed, _ = pairs.count_all_pairs(store, scratch, OneByOne(200_000))
    np.testing.assert_equal(resumed, whole)
    assert len(reads) == 1


def test_duplicates_and_constants_must_hold_in_every_block(tmp_path):
    labels, truth = skewed(9000, 8, 3)
    labels[:, 1] = labels[:, 2] = labels[:, 0]
    labels[-1, 2] = labels[-1, 0] - 1 if labels[-1, 0] > 0 else 1
    labels[:, 3:7] = [1, 1, REJECTED, MISSING]
    labels[::2, 3], labels[-1, 4] = MISSING, 2
    _, surveys = pairs.count_all_pairs(
        stored(tmp_path / "store", labels, truth, 3), Checkpoints(Folder.at(tmp_path)), OneByOne(200_000)
    )
    assert len(surveys["fingerprint"]) > 1
    assert duplicate_members(surveys) == [[0, 1]]
    assert constant_members(surveys).tolist() == [3, 5, 6]


@pytest.mark.parametrize("seed", range(5))
def test_groups_are_those_of_average_linkage(seed):
    similarity = np.corrcoef(np.random.default_rng(seed).normal(size=(40, 4)))
    order, groups = cluster(similarity, 0.5)
    assert sorted(groups) == twin.average_linkage_groups(similarity, 0.5)
    assert sorted(order) == list(range(40))
    assert all(np.ptp([order.index(member) for member in group]) == len(group) - 1 for group in groups)


def test_the_command_names_redundant_members(tmp_path, polyfuse):
    rng = np.random.default_rng(0)
    names = np.array(["cat", "dog", "fox"], object)
    truth = names[rng.integers(3, size=300)]
    table = pd.DataFrame(
        {name: np.where(rng.random(300) < 0.6, truth, rng.choice(names, 300)) for name in "ab"}
    )
    table = table.assign(copy=table.a, near=np.where(np.arange(300) < 20, truth, table.a), stuck="cat")
    table.loc[::10, "b"] = None
    table.assign(label=truth).to_csv(tmp_path / "outputs.csv", index=False)
    run = polyfuse("diversity", tmp_path / "outputs.csv", "--kind", "outputs", "-o", tmp_path / "run")
    found = run.summary["diversity"]
    assert (found["groups"], found["duplicates"], found["constant"]) == (
        [["near", "a", "copy"]],
        [["a", "copy"]],
        ["stuck"],
    )
    assert found["accuracy"]["b"] == pytest.approx((table.b == truth).sum() / 270)
    assert run.out.startswith("3 of 5 members repeat others, in 1 group led by near.")
    results = xarray.open_zarr(tmp_path / "run/results.zarr", consolidated=False)
    assert results.member.values.tolist() == list(table)
    rows = table.astype(object).where(table.notna(), None).values.tolist()
    assert_allclose(results.cmi, twin.all_pairs(twin.information, rows, truth), rtol=0, atol=1e-12)
    assert_allclose(results.redundancy, twin.all_pairs(twin.redundancy, rows, truth), rtol=0, atol=2e-4)


@pytest.mark.dask
def test_features_give_the_same_matrices_in_one_task_as_in_many(tmp_path, polyfuse, monkeypatch):
    rng = np.random.default_rng(0)
    truth = np.minimum(rng.geometric(0.3, 3000), 6)
    table = pd.DataFrame(rng.normal(size=(3000, 12)) + truth[:, None]).add_prefix("x").assign(label=truth)
    table.to_csv(tmp_path / "features.csv", index=False)
    command = "diversity", tmp_path / "features.csv", "--members", 8, "--subspace", 3
    one = polyfuse(*command, "--workers", 1, "-o", tmp_path / "one").summary
    monkeypatch.setattr(pairs, "_BLOCK_BYTES", 2**14)
    monkeypatch.setattr("polyfuse.core.diversity.plan._LEAST_WORK", 1)
    many = polyfuse(*command, "--workers", 3, "-o", tmp_path / "many").summary
    assert many["execution"]["tasks"] > one["execution"]["tasks"] + 20
    assert many["diversity"] == one["diversity"]
    assert len(one["diversity"]["accuracy"]) == 8


def test_matchers_of_one_trait_are_the_most_redundant(real_data, tmp_path, polyfuse):
    files = sorted((real_data / "bssr1").glob("*.csv"))
    run = polyfuse("diversity", *files, "--kind", "scores", "--probes", "columns", "-o", tmp_path / "run")
    closest = [pair["members"] for pair in run.summary["diversity"]["closest_pairs"][:2]]
    assert closest == [["face-C", "face-G"], ["finger-left", "finger-right"]]


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("a,label\nx,x\ny,y\n", 2, "two members or more"),
        ("a,b\nx,x\ny,y\n", 2, "--label"),
        ("a,b,label\nx,x,x\ny,x,y\n", 0, "cannot be measured"),
        ("a,b,label\nx,x,x\ny,x,x\nx,y,x\ny,y,x\n", 0, "None of the 2 members"),
    ],
)
def test_too_little_data_gets_a_plain_answer(tmp_path, polyfuse, text, status, message):
    (tmp_path / "outputs.csv").write_text(text)
    run = polyfuse(
        "diversity", tmp_path / "outputs.csv", "--kind", "outputs", "-o", tmp_path / "run", status=status
    )
    assert message in run.out + run.err


@pytest.mark.dask
def test_too_many_members_for_this_machine_are_refused(tmp_path, polyfuse, monkeypatch):
    monkeypatch.setattr("polyfuse.flows.cluster.executor.MEMORY_LIMIT", 10**9)
    (tmp_path / "features.csv").write_text("a,b,label\n1,2,x\n3,4,y\n")
    run = polyfuse(
        "diversity", tmp_path / "features.csv", "--members", 5000, "-o", tmp_path / "run", status=2
    )
    assert "need 5.0 GB" in run.err
    assert "at most 1,581 members" in run.err
