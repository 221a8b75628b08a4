"""Whole jobs with default options, beside release 0.1.0 and beside AutoGluon's ensemble selection.

    python benchmarks/default_jobs.py commands [RELEASE]    # RELEASE is the path of its `polyfuse` program
    python benchmarks/default_jobs.py selection
    python benchmarks/default_jobs.py one-sample
    python benchmarks/default_jobs.py quality               # Needs POLYFUSE_DATA

Commands are timed in CPU seconds over all threads, start-up included, with kernels compiled.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import HEADER, POLYFUSE, row, seconds
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

import polyfuse

AUTOGLUON = {"accuracy": "accuracy", "auc": "roc_auc", "log-loss": "log_loss"}


def probabilities(n_rows, n_members, n_classes, seed=0):
    """Members of unlike strength, which share part of their errors."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(n_classes, size=n_rows)
    signal = np.eye(n_classes, dtype=np.float32)[truth][:, None] * rng.uniform(0.5, 2, (n_members, 1))
    shared = rng.standard_normal((n_rows, 1, n_classes), np.float32)
    odds = np.exp(signal + 0.7 * shared + rng.standard_normal(signal.shape, np.float32), dtype=np.float32)
    return odds / odds.sum(2, keepdims=True), truth


def write_probabilities(path, n_rows, n_members):
    values, truth = probabilities(n_rows, n_members, 2)
    pd.DataFrame(values[:, :, 1]).add_prefix("m").assign(label=truth).to_parquet(path)
    return "outputs"


def write_labels(path, n_rows, n_members):
    values, truth = probabilities(n_rows, n_members, 10)
    pd.DataFrame(values.argmax(2)).add_prefix("m").assign(label=truth).to_parquet(path)
    return "outputs"


def write_features(path, n_rows, n_classes, width=64):
    rng, truth = np.random.default_rng(0), np.arange(n_rows) % n_classes
    features = rng.normal(size=(n_classes, width))[truth] + 0.8 * rng.normal(size=(n_rows, width))
    pd.DataFrame(features.astype(np.float32)).add_prefix("f").assign(label=truth).to_parquet(path)
    return "features"


JOBS = {
    "50 members' probabilities, 100,000 rows, 2 classes": (write_probabilities, 100_000, 50, 30),
    "5 members' labels, 200,000 rows, 10 classes": (write_labels, 200_000, 5, 20),
    "30 members' labels, 100,000 rows, 10 classes": (write_labels, 100_000, 30, 20),
    "15,000 rows of 64 features, 3,000 classes": (write_features, 15_000, 3000, 10),
}


def evaluated(program, path, kind):
    """Return the command's CPU seconds, the megabytes that it wrote, and its estimate."""
    run, before = path.with_name("run"), resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [*program, "evaluate", path, "--kind", kind, "-o", run, "--overwrite"]
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    size = sum(file.stat().st_size for file in run.rglob("*") if file.is_file()) / 1e6
    estimate = json.loads((run / "summary.json").read_text())["estimate"]
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, size, estimate


def commands(release=None):
    print("| `evaluate` on | CPU s | MB | Estimate | Release: CPU s | MB | Estimate | Ratio | Target |")
    print("|---" * 9 + "|")
    for job, (write, n_rows, size, target) in JOBS.items():
        found = []
        for program in (POLYFUSE, *([[release]] if release else ())):
            with tempfile.TemporaryDirectory() as folder:
                path, is_ours = Path(folder) / "data.parquet", program is POLYFUSE
                if not is_ours:  # A small run compiles its kernels. Ours is run twice.
                    evaluated(program, path, write(path, 2000, min(size, 400)))
                kind = write(path, n_rows, size)
                found.append(min(evaluated(program, path, kind) for _ in range(1 + is_ours)))
        cells = [f"{time:.1f} | {size:.0f} | {estimate:.1%}" for time, size, estimate in found]
        print(f"| {job} | {' | '.join(cells)} | {found[-1][0] / found[0][0]:.1f}x | {target}x |", flush=True)


def selected(values, truth, new, metric):
    """Return AutoGluon's probabilities for `new`, from 25 rounds on `values`."""
    from autogluon.core.metrics import get_metric
    from autogluon.core.models.greedy_ensemble.ensemble_selection import EnsembleSelection

    binary = values.shape[2] == 2
    kind = "binary" if binary else "multiclass"
    old, new = (list(own[:, :, 1].T if binary else own.transpose(1, 0, 2)) for own in (values, new))
    found = (
        EnsembleSelection(25, kind, get_metric(AUTOGLUON[metric], kind)).fit(old, truth).predict_proba(new)
    )
    return np.column_stack([1 - found, found]) if binary else found


def five_folds(values, truth, metric):
    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(truth, truth)
    return [selected(values[fit], truth[fit], values[test], metric) for fit, test in folds]


def selection():
    print(HEADER)
    for shape, metric, target in (
        ((100_000, 50, 2), "log-loss", 2),
        ((100_000, 50, 2), "auc", 10),
        ((20_000, 30, 10), "log-loss", 10),
    ):
        values, truth = probabilities(*shape)
        ours = partial(polyfuse.evaluate, values, truth, rules="greedy-weights", folds=5, metric=metric)
        theirs = seconds(partial(five_folds, values, truth, metric), 0.2)[0]
        job = (
            f"Five folds of greedy weights, {metric}: {shape[1]} members, {shape[0]:,} rows, {shape[2]} "
            "classes"
        )
        row(job, seconds(ours)[0], "AutoGluon", theirs, target)


def one_sample():
    print(HEADER)
    values, truth = probabilities(5000, 6, 2)
    table = pd.DataFrame(values[:, :, 1]).add_prefix("m")
    peer = partial(LogisticRegression().fit(table.to_numpy(), truth).predict_proba, table.to_numpy()[:1])
    for given, rule in (
        (table, "log-stacking"),
        (table, "greedy-weights"),
        (table > 0.5, "naive-bayes"),
        (table > 0.5, "smoothed-bins"),
    ):
        given = given if rule in ("log-stacking", "greedy-weights") else given.astype(int)
        with tempfile.TemporaryDirectory() as run:
            polyfuse.evaluate(given, truth, rules=rule).save(run)
            ours = partial(polyfuse.load(run).decide, given.iloc[0].to_dict())
        times = [seconds(lambda call=call: [call() for _ in range(1000)], 0.5)[0] for call in (ours, peer)]
        row(f"1,000 single samples through {rule}", times[0], "`LogisticRegression`", times[1], 1)


def real_probabilities(folder):
    for name, path in (("mammography", "mammography/fit.csv"), ("electricity", "electricity/past.csv")):
        table = pd.read_csv(folder / path).drop(columns=["id", "time"], errors="ignore")
        truth, positive = table.pop("label").to_numpy(), table.to_numpy()
        yield name, np.stack([1 - positive, positive], axis=2), truth
    truth = pd.read_csv(folder / "mfeat-predictions/truth.csv", index_col="id").iloc[:, 0]
    models = [
        pd.read_csv(path, index_col="id") for path in sorted((folder / "mfeat-predictions/models").iterdir())
    ]
    values = np.stack([model.loc[truth.index, sorted(model)] for model in models], axis=1)
    yield "mfeat", values / values.sum(2, keepdims=True), np.unique(truth, return_inverse=True)[1]


def quality(n_halves=6):
    """Both sides are fitted on one half of the rows, and scored on the other."""
    scorers = {
        "accuracy": lambda truth, shares: np.mean(shares.argmax(1) == truth),
        "auc": lambda truth, shares: metrics.roc_auc_score(truth, shares[:, 1]),
        "log-loss": lambda truth, shares: metrics.log_loss(truth, shares / shares.sum(1, keepdims=True)),
    }
    print(
        "| Data | Metric | polyfuse | AutoGluon | Difference, and its spread over the halves |\n"
        + "|---" * 5
        + "|"
    )
    for name, values, truth in real_probabilities(Path(os.environ["POLYFUSE_DATA"])):
        for metric in (metric for metric in scorers if metric != "auc" or values.shape[2] == 2):
            found = []
            for seed in range(n_halves // 2):
                for fit, test in StratifiedKFold(2, shuffle=True, random_state=seed).split(truth, truth):
                    fuser = polyfuse.evaluate(values[fit], truth[fit], metric=metric, no_time=True).fuser
                    both = (
                        fuser.predict_proba(values[test]),
                        selected(values[fit], truth[fit], values[test], metric),
                    )
                    found.append([scorers[metric](truth[test], shares) for shares in both])
            (ours, theirs), differences = np.mean(found, 0), -np.diff(found)
            print(
                f"| {name} | {metric} | {ours:.4f} | {theirs:.4f} | {ours - theirs:+.4f} ± "
                f"{differences.std(ddof=1):.4f} |",
                flush=True,
            )


if __name__ == "__main__":
    {"commands": commands, "selection": selection, "one-sample": one_sample, "quality": quality}[sys.argv[1]](
        *sys.argv[2:]
    )
