"""`polyfuse evaluate` as a whole process: beside scikit-learn scripts, as rows grow, and on other shapes.

    python benchmarks/evaluation.py [peers] [growth] [shapes] [memory]

`peers` also times mfeat-predictions if POLYFUSE_DATA is set. `memory` needs 9 GB in the temporary folder.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from fusion import clusters, noisy_labels
from harness import HEADER, POLYFUSE, process_seconds, row, small_workers, usage

from polyfuse.core.codes import MISSING, code_dtype
from polyfuse.core.reduction import slices
from polyfuse.flows.jobs.evaluate import evaluate
from polyfuse.storage.folder import Folder
from polyfuse.storage.run import read_summary
from polyfuse.storage.store import write_store

PAPER = ["vote", "bins", "smoothed-bins"]
VOTING_SCRIPT = """
import sys
import numpy as np
from joblib import Parallel, delayed
from scipy.stats import mode
from sklearn.neighbors import NearestCentroid

table = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
X, y = table[:, :-1], table[:, -1].astype(int)
subsets = [np.random.default_rng(member).choice(256, 16, replace=False) for member in range(100)]

def replicate(seed):
    bag = np.random.default_rng(seed).integers(len(y), size=len(y))
    out = np.setdiff1d(np.arange(len(y)), bag)
    train, test = X[bag], X[out]
    votes = [NearestCentroid().fit(train[:, s], y[bag]).predict(test[:, s]) for s in subsets]
    return (mode(votes).mode == y[out]).mean()

print(np.mean(Parallel(n_jobs=2)(delayed(replicate)(seed) for seed in range(200))))
"""
STACKING_SCRIPT = """
import sys
from pathlib import Path
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

y = pd.read_csv(f"{sys.argv[1]}/truth.csv", index_col="id")["label"]
X = pd.concat([pd.read_csv(path, index_col="id") for path in Path(sys.argv[1], "models").iterdir()], axis=1)
print(cross_val_score(LogisticRegression(), X.loc[y.index].to_numpy(), y, cv=5).mean())
"""


def write_features(folder, n_rows, width, n_classes):
    rng = np.random.default_rng(0)
    centres = (4.8 / width**0.5 * rng.normal(size=(n_classes, width))).astype(np.float32)
    truth = rng.integers(n_classes, size=n_rows, dtype=code_dtype(n_classes))
    with write_store(Folder.at(folder), overwrite=True) as writer:
        for rows in slices(n_rows, 2**22 // width):
            block = centres[truth[rows]] + 3.5 * rng.random((rows.stop - rows.start, width), np.float32)
            writer.append("features_0", block, ["sample", "feature_0"])
        writer.put("feature_0", np.arange(width).astype(str), ["feature_0"])
        writer.put("truth", truth, ["sample"])
        writer.put("class", np.arange(n_classes), ["class"])
        writer.publish("features", views=[{"name": "view", "width": width}])
    return folder


def write_outputs(folder, n_rows, n_members, n_classes, accuracy=0.8, missing=0.0, skewed=False):
    labels, truth = noisy_labels(n_rows, n_members, n_classes, accuracy)
    if skewed:  # Nine samples in ten move to class 0.
        shift = truth * (np.arange(n_rows) % 10 > 0)
        labels, truth = (labels - shift[:, None]) % n_classes, truth - shift
    labels[np.random.default_rng(1).random(labels.shape, np.float32) < missing] = MISSING
    with write_store(Folder.at(folder), overwrite=True) as writer:
        writer.put("labels", labels.astype(code_dtype(n_classes)), ["sample", "member"])
        writer.put("truth", truth.astype(code_dtype(n_classes)), ["sample"])
        writer.put("class", np.char.add("class ", np.arange(n_classes).astype(str)), ["class"])
        writer.put("other_label", np.empty(0, str), ["other_label"])
        writer.put("member", np.arange(n_members).astype(str), ["member"])
        writer.put("polarity", np.ones(n_members, np.int8), ["member"])
        writer.publish("outputs", has_missing=missing > 0)
    return folder


def command(work, *arguments):
    return [*POLYFUSE, "evaluate", *arguments, "-o", work / "run", "--overwrite"]


def peers(work):
    print(HEADER)
    features, truth = clusters(2000, 256, 10)
    header = ",".join([*(f"f{column}" for column in range(256)), "label"])
    np.savetxt(
        work / "table.csv", np.column_stack([features, truth]), "%.6g", ",", header=header, comments=""
    )
    ours = command(work, work / "table.csv", "--subspace", 16, "--rules", ",".join(PAPER))
    theirs = process_seconds([sys.executable, "-c", VOTING_SCRIPT, work / "table.csv"], repeats=1)
    for job, options in {"as many as the verdict needs": [], "200": ["--replicates", 200]}.items():
        row(f"Replicates: {job}", process_seconds([*ours, *options]), "scikit-learn, 200", theirs, 5)
    if data := os.environ.get("POLYFUSE_DATA"):
        folder = Path(data, "mfeat-predictions")
        files = folder / "models", "--kind", "outputs", "--truth", folder / "truth.csv"
        full, three = (
            process_seconds(command(work, *files, *rules)) for rules in ([], ["--rules", ",".join(PAPER)])
        )
        stacking = process_seconds([sys.executable, "-c", STACKING_SCRIPT, folder])
        print(
            f"\nmfeat-predictions: all rules {full:.1f} s, three rules {three:.1f} s, "
            f"scikit-learn's stacking {stacking:.1f} s."
        )
        print(
            f"All rules take {full / max(three, stacking):.1f}x the longer of the other two; the limit is 3x."
        )


def growth(work):
    print("| Input, 10 replicates | Rules | 100k rows, s | 1M rows, s | Ratio | Ratio without start-up |")
    print("|---|---|---|---|---|---|")
    for title, write, shape in (
        ("64 features", write_features, (64, 10)),
        ("100 members", write_outputs, (100, 10)),
    ):
        rules = ",".join(PAPER + ["rank-bins", "smoothed-rank-bins"] * (write is write_features))
        start, small, large = (
            process_seconds(
                command(work, write(work / "store", n_rows, *shape), "--replicates", 10, "--rules", rules), 1
            )
            for n_rows in (100, 100_000, 1_000_000)
        )
        print(
            f"| {title} | {rules} | {small:.1f} | {large:.1f} | {large / small:.1f} | "
            f"{(large - start) / (small - start):.1f} |"
        )


SHAPES = {
    "5 members, 2 classes, 500 rows": (write_outputs, 500, 5, 2),
    "5 members, 10 classes, 200k rows": (write_outputs, 200_000, 5, 10),
    "30 weak members, 10 classes, 10k rows": (write_outputs, 10_000, 30, 10, 0.2),
    "30 members, skewed classes, 10k rows": (write_outputs, 10_000, 30, 10, 0.8, 0, True),
    "30 members, 30% missing, 10k rows": (write_outputs, 10_000, 30, 10, 0.8, 0.3),
    "1,000 members, 10 classes, 5k rows": (write_outputs, 5000, 1000, 10),
    "20 members, 1,000 classes, 10k rows": (write_outputs, 10_000, 20, 1000),
    "64 features, 100 classes, 3k rows": (write_features, 3000, 64, 100),
    "256 features, 1,000 classes, 5k rows": (write_features, 5000, 256, 1000),
}


def shapes(work):
    print(
        "| Input | Default `evaluate`, s | With three rules, s | `apply`, s | "
        "Recommended |\n|---|---|---|---|---|"
    )
    for title, (write, *shape) in SHAPES.items():
        store = write(work / "store", *shape)
        three, full = (
            process_seconds(command(work, store, *rules), 1) for rules in (["--rules", ",".join(PAPER)], [])
        )
        applying = process_seconds(
            [*POLYFUSE, "apply", work / "run", store, "-o", work / "out.csv", "--overwrite"], 1
        )
        rule = read_summary(Folder.at(work / "run"))["recommended"]
        print(f"| {title} | {full:.1f} | {three:.1f} | {applying:.1f} | {rule} |", flush=True)


def memory(work):
    print(
        "| Input, 10 replicates, three rules | Wall, s | Tasks | A worker's peak "
        "so far, MB |\n|---|---|---|---|"
    )
    stores = {
        "1,000 members, 1,000 classes, 20k rows": (write_outputs, 20_000, 1000, 1000),
        "256 features, 1,000 classes, 50k rows": (write_features, 50_000, 256, 1000),
        "1,024 features, 10 classes, 2M rows (8.2 GB)": (write_features, 2_000_000, 1024, 10),
    }
    with small_workers() as client:
        for title, (write, *shape) in stores.items():
            store, workers, start = write(work / "store", *shape), client.run(usage), time.perf_counter()
            summary = evaluate(
                [str(store)], str(work / "run"), PAPER, replicates=10, overwrite=True, scheduler=client
            )
            wall, after = time.perf_counter() - start, client.run(usage)
            assert after.keys() == workers.keys(), "a worker was restarted"
            peak = max(megabytes for _, megabytes in after.values())
            print(f"| {title} | {wall:.0f} | {summary['execution']['tasks']:,} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    for part in (peers, growth, shapes, memory):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))
            print()
