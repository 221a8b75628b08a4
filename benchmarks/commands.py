"""What a small job costs through each interface: start-up, first-run compilation, and single samples."""

import os
import tempfile
from pathlib import Path

import numpy as np
from fusion import clusters, noisy_labels
from harness import POLYFUSE, process_seconds, seconds
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import NearestCentroid

from polyfuse.core import BinsFusion, FusedClassifier, RuleFusion


def commands(work):
    features, truth = clusters(1000, 64, 10)
    header = ",".join([*(f"f{column}" for column in range(64)), "label"])
    for name, size in (("table.csv", 1000), ("one.csv", 1)):
        np.savetxt(
            work / name, np.column_stack([features, truth])[:size], "%g", ",", header=header, comments=""
        )
    os.chdir(work)
    print("| Command, on 1,000 rows x 64 features | First run, s | Later, s |\n|---|---|---|")
    for command in (
        "--help",
        "ingest features table.csv -o store --overwrite",
        "inspect store",
        "diversity store -o run --overwrite",
        "identify store one.csv -o run --overwrite",
        "evaluate store -o run --overwrite --track",
        "evaluate store -o run --overwrite",
        "apply run one.csv -o decisions.csv --overwrite",
    ):
        with tempfile.TemporaryDirectory() as empty:
            os.environ.update(NUMBA_CACHE_DIR=empty, PREFECT_HOME=empty)
            first, later = (process_seconds([*POLYFUSE, *command.split()], repeats) for repeats in (1, 2))
        print(f"| `{command.replace(' --overwrite', '')}` | {first:.2f} | {later:.2f} |", flush=True)


def estimators():
    labels, truth = noisy_labels(10_000, 30, 10)
    features, classes = clusters(10_000, 64, 10)
    rules = "vote", "naive-bayes", "logistic-stacking"
    cases = [
        *(
            (fusion, labels, truth)
            for fusion in (BinsFusion(), BinsFusion(smoothed=False), *map(RuleFusion, rules))
        ),
        (FusedClassifier([GaussianNB(), NearestCentroid()]), features, classes),
    ]
    print("\n| Estimator, 10,000 samples | Fit, ms | Predict all, ms | Predict one, ms |\n|---|---|---|---|")
    for estimator, inputs, target in cases:
        calls = (estimator.fit, inputs, target), (estimator.predict, inputs), (estimator.predict, inputs[:1])
        times = [seconds(lambda call=call: call[0](*call[1:]), 0.3)[0] for call in calls]
        print(f"| `{estimator}` |", " | ".join(f"{1000 * time:.3g}" for time in times), "|")


if __name__ == "__main__":
    estimators()
    with tempfile.TemporaryDirectory() as folder:
        commands(Path(folder))
