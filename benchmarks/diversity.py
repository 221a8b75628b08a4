"""Pairwise diversity beside praznik (R), SciPy and NumPy. Needs Rscript, with praznik, on PATH."""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import HEADER, row, seconds
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist, squareform

from polyfuse.core import conditional_mutual_information, redundancy
from polyfuse.core.diversity import agreement

# Only the call is timed: making R's factors, which polyfuse's time includes, is left out.
PRAZNIK = """
given <- commandArgs(TRUE)
table <- matrix(readBin(given[1], "integer", file.size(given[1]) / 4), nrow = as.integer(given[3]))
columns <- lapply(as.data.frame(table), factor)
members <- as.data.frame(columns[-1])
times <- c()
while (sum(times) < 1.5) times <- c(times, system.time(
  found <- praznik::cmiMatrix(members, columns[[1]], zeroDiag = FALSE, threads = 1))[["user.self"]])
writeBin(c(min(times), found), given[2])
"""
SHAPES = [  # Rows, members, classes, accuracy, what else, and the target.
    (100_000, 100, 2, 0.8, "", 50),
    (100_000, 100, 10, 0.8, "", 20),
    (100_000, 100, 100, 0.8, "", 30),
    (100_000, 100, 2, 0.5, "", 5),
    (100_000, 100, 10, 0.15, "", 5),
    (100_000, 40, 20, 0.1, "", 5),
    (100_000, 40, 40, 0.4, "", 5),
    (50_000, 30, 100, 0.05, "", 5),
    (50_000, 30, 1000, 0.7, "", 5),
    (20_000, 25, 1000, 0.1, "", 5),
    (100_000, 50, 50, 0.7, "skewed", 5),
    (100_000, 100, 10, 0.8, "string labels", 5),
    (100_000, 100, 10, 0.8, "string labels in a DataFrame", 5),
    (100_000, 100, 10, 0.8, "30% missing", 5),
    (100_000, 20, 10, 0.8, "", 5),
    (1_000_000, 5, 10, 0.8, "", 5),
    (2_000, 1000, 10, 0.8, "", 5),
    (2_000, 100, 10, 0.7, "", 5),
]


def ensemble(n_rows, n_members, n_classes, accuracy, *, skewed=False):
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(1, n_classes + 1) ** (1.5 * skewed)
    truth = rng.choice(n_classes, n_rows, p=shares / shares.sum())
    errors = rng.integers(1, n_classes, (n_rows, n_members)) * (rng.random((n_rows, n_members)) > accuracy)
    return (truth[:, None] + errors) % n_classes, truth


def praznik(outputs, truth):
    with tempfile.TemporaryDirectory() as folder:
        source, target, script = (Path(folder, name) for name in ("labels", "found", "cmi.R"))
        np.vstack([truth, outputs.T]).astype(np.int32).tofile(source)
        script.write_text(PRAZNIK)
        subprocess.run(["Rscript", script, source, target, str(len(truth))], check=True)
        found = np.fromfile(target)
    return found[0], found[1:].reshape(outputs.shape[1], -1)


def compare_information(n_rows, n_members, n_classes, accuracy, twist, target):
    outputs, truth = ensemble(n_rows, n_members, n_classes, accuracy, skewed=twist == "skewed")
    if twist == "30% missing":
        gaps = np.random.default_rng(1).random(outputs.shape) < 0.3
        # praznik takes no gaps. It is timed with them as one more label, and checks one pair's complete rows.
        theirs, _ = praznik(np.where(gaps, -1, outputs), truth)
        complete = ~gaps[:, :2].any(axis=1)
        _, expected = praznik(outputs[complete, :2], truth[complete])
        outputs, checked = np.where(gaps, np.nan, outputs), (0, 1)
    else:
        (theirs, expected), checked = praznik(outputs, truth), ...
    if twist.startswith("string labels"):
        names = np.array([f"class {code}" for code in range(n_classes)])
        outputs, truth = names[outputs], names[truth]
    if twist.endswith("DataFrame"):
        outputs = pd.DataFrame(outputs)
    ours, found = seconds(partial(conditional_mutual_information, outputs, truth), budget=0.7)
    assert_allclose(found[checked], expected[checked], rtol=0, atol=1e-10)
    corrected, _ = seconds(partial(redundancy, outputs, truth), budget=0.7)
    job = f"All-pairs CMI, M={n_members:,}, n={n_rows:,}, K={n_classes:,}, {accuracy:.0%} right"
    job += f", {twist}" if twist else ""
    cost = f"{corrected / ours:.1f}x as long{', missed 3x' if corrected > 3 * ours else ''}"
    row(f"{job} (`redundancy`: {cost})", ours, "praznik", theirs, target)


def with_scipy(outputs, truth):
    wrong = np.ascontiguousarray((outputs != truth[:, None]).T)
    return 1 - squareform(pdist(wrong, "yule")), 1 - squareform(pdist(wrong, "russellrao"))


def with_numpy(outputs, truth):
    wrong = (outputs != truth[:, None]).astype(np.float32)
    neither = (wrong.T @ wrong).astype(np.float64)
    one = neither.diagonal() - neither
    alike, unlike = (len(truth) - neither - one - one.T) * neither, one * one.T
    return (alike - unlike) / (alike + unlike), neither / len(truth)


def compare_agreement():
    outputs, truth = ensemble(100_000, 100, 10, 0.8)
    ours, found = seconds(partial(agreement, outputs, truth))
    pairs = np.triu_indices(100, 1)
    for peer, work, target in (("SciPy `pdist`", with_scipy, 200), ("NumPy", with_numpy, 3)):
        theirs, expected = seconds(partial(work, outputs, truth))
        for name, matrix in zip(("q", "double_fault"), expected, strict=True):
            assert_allclose(found[name][pairs], matrix[pairs], rtol=0, atol=1e-10)
        row("All-pairs Q and double fault, M=100, n=100,000", ours, peer, theirs, target)


if __name__ == "__main__":
    if not shutil.which("Rscript"):
        sys.exit("Rscript is not on PATH. Install r-praznik from conda-forge.")
    print(HEADER)
    compare_agreement()
    for shape in SHAPES:
        compare_information(*shape)
