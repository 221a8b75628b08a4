"""Rank fusion, min-max fusion and the EER with its DET curve, beside their peers.

bob.measure's own dependencies do not build; `pip install --no-deps bob.measure` adds its row.
"""

import runpy
import tempfile
import warnings
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import numpy as np
import ranx
from efusor.borda import borda as efusor_borda
from harness import HEADER, POLYFUSE, process_seconds, row, seconds
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata
from score_analysis import Scores

from polyfuse.core import Det, borda, min_max_sum, reciprocal_rank

PROBES, MEMBERS, IDENTITIES = 1000, 4, 1000
SHAPE = f"{PROBES:,} probes x {IDENTITIES:,} identities x {MEMBERS}"
POINTS = 300


def numpy_reciprocal_rank(scores):
    points = np.empty(scores.shape)
    np.put_along_axis(points, np.argsort(-scores), 1 / (61.0 + np.arange(IDENTITIES)), axis=2)
    return points.sum(1)


def numpy_min_max(scores):
    low = scores.min(2, keepdims=True)
    return ((scores - low) / (scores.max(2, keepdims=True) - low)).sum(1)


def numpy_eer(mated, non_mated):
    mated, non_mated = np.sort(mated), np.sort(non_mated)
    fmr, fnmr = 1 - np.searchsorted(non_mated, mated) / len(non_mated), np.arange(len(mated)) / len(mated)
    closest = np.argmin(np.abs(fmr - fnmr))
    return (fmr[closest] + fnmr[closest]) / 2


def score_analysis_eer(mated, non_mated):
    scores = Scores(mated, non_mated)
    scores.cm(np.linspace(non_mated.min(), mated.max(), POINTS))
    return scores.eer()[1]


def bob_eer(bob, mated, non_mated):
    mated, non_mated = np.sort(mated), np.sort(non_mated)
    bob["roc_for_far"](non_mated, mated, np.geomspace(1e-6, 1, POINTS), True)
    return np.mean(bob["farfrr"](non_mated, mated, bob["eer_threshold"](non_mated, mated, True)))


def ranks(rng):
    scores = rng.random((PROBES, MEMBERS, IDENTITIES))
    tied = np.ceil(scores * 300)
    # efusor gives ties points of its own making, so with ties the answer is checked against SciPy.
    assert_array_equal(borda(scores), efusor_borda(scores) + MEMBERS)
    ours, points = seconds(lambda: borda(tied))
    plain, expected = seconds(lambda: rankdata(tied, axis=2).sum(1))
    assert_array_equal(points, expected)
    row(f"Borda with ties, {SHAPE}", ours, "efusor", seconds(lambda: efusor_borda(tied))[0], 3)
    row("the same", ours, "SciPy `rankdata`", plain, 2)

    names = [f"{number:04}" for number in range(IDENTITIES)]
    runs = [
        ranx.Run({names[probe]: dict(zip(names, line, strict=True)) for probe, line in enumerate(member)})
        for member in scores.swapaxes(0, 1).tolist()
    ]
    for job, rule, plainly, options in (
        ("Reciprocal rank", reciprocal_rank, numpy_reciprocal_rank, {"norm": None, "method": "rrf"}),
        ("Min-max sum", min_max_sum, numpy_min_max, {"norm": "min-max", "method": "sum"}),
    ):
        ours, fused = seconds(lambda rule=rule: rule(scores))
        theirs, expected = seconds(lambda plainly=plainly: plainly(scores))
        assert_allclose(fused, expected, atol=1e-9)
        row(f"{job}, {SHAPE}", ours, "NumPy", theirs, 2)
        ranx.fuse([ranx.Run({"q": {"a": 1.0, "b": 0.0}})] * 2, **options)  # It compiles on first use.
        theirs, run = seconds(lambda options=options: ranx.fuse(runs, **options))
        assert_allclose(fused[0], [run[names[0]][name] for name in names], atol=1e-8)
        row("the same", ours, "ranx", theirs, 2)


def error_rates(rng):
    peers = {"NumPy": numpy_eer, "score-analysis": score_analysis_eer}
    try:
        bob = runpy.run_path(str(distribution("bob.measure").locate_file("bob/measure/_library.py")))
        peers["bob.measure"] = lambda *scores: bob_eer(bob, *scores)
    except PackageNotFoundError:
        pass
    for n_mated in (100_000, 5_000_000):
        scores = rng.normal(3, 1, n_mated), rng.normal(size=10_000_000 - n_mated)
        ours, eer = seconds(lambda scores=scores: Det(*scores).eer)
        job = f"EER with DET, 10M scores, {n_mated:,} mated"
        for name, peer in peers.items():
            theirs, expected = seconds(lambda peer=peer, scores=scores: peer(*scores))
            assert abs(eer - expected) < 2e-5, (name, eer, expected)
            row(job, ours, name, theirs, 2)
            job = "the same"


def whole_runs(rng):
    """Time the command line from files to report, in wall seconds. No peer does the same job."""
    print("\n| `evaluate` with every rule | Wall, s |\n|---|---|")
    for subjects, members in ((500, 4), (300, 40), (3000, 4)):
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, f"m{member}.npy") for member in range(members)]
            for path in files:
                np.save(
                    path, np.exp(rng.normal(size=(subjects, subjects)) + rng.uniform(1, 3) * np.eye(subjects))
                )
            command = [
                *POLYFUSE,
                "evaluate",
                *files,
                "--kind",
                "scores",
                "-o",
                Path(folder, "run"),
                "--overwrite",
            ]
            print(
                f"| {subjects:,} x {subjects:,} x {members} | {process_seconds(command, 2):.1f} |", flush=True
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # The peers' compiler warnings.
    print(HEADER)
    error_rates(np.random.default_rng(0))
    ranks(np.random.default_rng(1))
    whole_runs(np.random.default_rng(2))
