"""Checks the verdict's claims on seeded simulations whose truth is known.

    python benchmarks/guarantees.py [SEEDS [WORD ...]]

Each seed runs `evaluate`'s own code in memory, and then scores the fuser that it would save on new data.
With words, only the scenarios whose names hold one of them run.
"""

import sys
from dataclasses import asdict, dataclass, field

import numpy as np
from sklearn.metrics import log_loss, roc_auc_score
from threadpoolctl import threadpool_limits

from polyfuse.core.classifiers.evaluation import evaluate_classifiers
from polyfuse.core.codes import MISSING
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.members.family import View
from polyfuse.core.request import Request

N_NEW = 40_000
QUICK_RULES = ["best-member", "vote", "naive-bayes"]
SCORED_RULES = ["best-member", "mean", "log-stacking"]


@dataclass
class Rows:
    """Labels[sample, member], probabilities[sample, member, class] or features, with their truth."""

    values: np.ndarray
    truth: np.ndarray
    columns: dict = field(default_factory=dict)

    def __getitem__(self, rows):
        return Rows(
            self.values[rows], self.truth[rows], {name: own[rows] for name, own in self.columns.items()}
        )

    @property
    def block(self):
        if self.values.ndim == 3:
            return Outputs.from_scores(self.values, 2)
        return [self.values] if self.values.dtype.kind == "f" else Outputs(self.values.astype(np.int8))

    def dataset(self):
        names, block = np.arange(self.values.shape[1]).astype(str), self.block
        arrays = {
            "truth": self.truth.astype(np.int8),
            "class": np.arange(self.truth.max() + 1),
            **self.columns,
        }
        if "group" in arrays:
            arrays["group_name"] = np.arange(arrays["group"].max() + 1)
        if isinstance(block, list):
            views = [asdict(View("view", len(names)))]
            return Dataset.holding(
                "features", arrays | {"features_0": self.values, "feature_0": names}, views=views
            )
        arrays |= {
            "labels": block.labels,
            "member": names,
            "polarity": np.ones(len(names)),
            "other_label": names[:0],
        }
        arrays |= {} if block.scores is None else {"scores": block.scores}
        gaps = bool((block.labels == MISSING).any())
        return Dataset.holding("outputs", arrays, probabilities=block.scores is not None, has_missing=gaps)


def votes(rng, truth, accuracies, hard=False, n_classes=3):
    """Members err independently, but on `hard` samples all are right only 45% of the time."""
    shape = len(truth), np.shape(accuracies)[-1]
    wrong = rng.random(shape) >= np.where(np.reshape(hard, (-1, 1)), 0.45, accuracies)
    return (truth[:, None] + wrong * rng.integers(1, n_classes, shape)) % n_classes


def voters(rng, size, low=0.55, high=0.95, hard_share=0.1):
    truth = rng.integers(3, size=size + N_NEW)
    rows = Rows(votes(rng, truth, rng.uniform(low, high, 6), rng.random(len(truth)) < hard_share), truth)
    return rows[:size], rows[size:]


def blobs(rng, size, separation=0.45, prior=None):
    truth = rng.choice(3, size + N_NEW // 2, p=prior)
    rows = Rows(separation * rng.normal(size=(3, 16))[truth] + rng.normal(size=(len(truth), 16)), truth)
    return rows[:size], rows[size:]


def forecasters(rng, size, share):
    """Four members' probabilities of a class of this share. They err together, and are overconfident."""
    truth = (rng.random(size + N_NEW) < share).astype(int)
    noise = 0.7 * (rng.normal(size=(len(truth), 1)) + rng.normal(size=(len(truth), 4)))
    positive = 1 / (1 + np.exp(-2 * (rng.uniform(0.8, 2, 4) * (truth[:, None] - 0.7) + noise)))
    rows = Rows(np.stack([1 - positive, positive], axis=2), truth)
    return rows[:size], rows[size:]


def clean(rng, seed):
    """Labels, with and without keep, and features; 100 to 1,000 samples."""
    size = (100, 300, 1000)[seed % 3]
    if seed % 4 == 3:
        return *blobs(rng, size), {"rules": [*QUICK_RULES, "smoothed-bins"]}
    return *voters(rng, size, hard_share=rng.uniform(0, 0.2)), {"keep": 3 if seed % 4 == 2 else None}


def clean_promise(rng, seed):
    """The fuser falls short of the promise, so only a threshold can keep it."""
    return *voters(rng, 3000, 0.7, 0.9, 0.2), {"rules": QUICK_RULES, "promise": "accuracy=0.95"}


def copies(rng, seed):
    """Each of 500 samples stands one to four times, in every other seed with jitter."""
    old, new = blobs(rng, 500)
    old = old[rng.permutation(np.repeat(np.arange(500), rng.integers(1, 5, 500)))]
    old.values += 0.02 * (seed % 2) * rng.normal(size=old.values.shape)
    return old, new, {"rules": ["vote", "smoothed-bins"], "promise": "accuracy=0.8"}


def oversampling(rng, seed):
    """A class of a tenth is repeated until the classes balance, as they do in the new data."""
    old, new = blobs(rng, 800, prior=[0.45, 0.45, 0.1])
    rare, common = np.flatnonzero(old.truth == 2), np.flatnonzero(old.truth != 2)
    old = old[rng.permutation([*common, *rng.choice(rare, len(common) // 2)])]
    new = new[(new.truth == 2) | (rng.random(len(new.truth)) < 0.1 / 0.45)]
    return old, new, {"rules": ["vote", "smoothed-bins"], "promise": "accuracy=0.75"}


def uneven_groups(rng, seed):
    """Of 1,500 subjects, 3% have 30 samples each, and theirs are hard more often."""
    accuracies = rng.uniform(0.8, 0.95, 6)

    def draw(n_groups):
        large = rng.random(n_groups) < 0.03
        groups = np.repeat(np.arange(n_groups), 1 + 29 * large)
        hardness = np.where(large, rng.uniform(0, 0.6, n_groups), 0.02)
        truth = rng.integers(3, size=len(groups))
        return Rows(
            votes(rng, truth, accuracies, rng.random(len(groups)) < hardness[groups]),
            truth,
            {"group": groups},
        )

    return draw(1500), draw(N_NEW), {"rules": QUICK_RULES, "promise": "accuracy=0.92"}


def sparse_members(rng, seed):
    """Each of 12 members answers a third of the samples."""
    truth = rng.integers(3, size=2000 + N_NEW)
    labels = votes(rng, truth, rng.uniform(0.6, 0.9, 12))
    rows = Rows(np.where(rng.random(labels.shape) < 1 / 3, labels, MISSING), truth)
    return rows[:2000], rows[2000:], {"rules": QUICK_RULES, "promise": "accuracy=0.95"}


def drift(rng, seed):
    """Seven members' strengths change from period to period: anew each time, or as a random walk."""
    steps = rng.normal(size=(11, 7))
    strengths = rng.uniform(0.5, 1.5, 7) + (0.25 * steps.cumsum(0) if seed % 2 else 0.6 * steps)
    periods = np.repeat(np.arange(11), [*[400] * 10, N_NEW])
    truth = rng.integers(3, size=len(periods))
    rows = Rows(
        votes(rng, truth, 1 / (1 + np.exp(-strengths[periods]))), truth, {"time": periods.astype(float)}
    )
    return rows[:4000], rows[4000:], {"rules": QUICK_RULES, "promise": "accuracy=0.95"}


def auc(rng, seed):
    return *forecasters(rng, (300, 1000, 3000)[seed % 3], (0.5, 0.1)[seed % 2]), {
        "rules": SCORED_RULES,
        "metric": "auc",
    }


def logarithmic_loss(rng, seed):
    old, new, options = auc(rng, seed)
    return old, new, options | {"metric": "log-loss"}


def recall(rng, seed):
    return *forecasters(rng, 3000, 0.1), {"rules": SCORED_RULES, "promise": "recall=0.9"}


def precision(rng, seed):
    return *forecasters(rng, 3000, 0.3), {"rules": SCORED_RULES, "promise": "precision=0.8"}


def noise(rng, seed):
    size = (100, 300, 1000)[seed % 3]
    truth = rng.choice(3, size + N_NEW, p=[None, (0.7, 0.2, 0.1)][seed % 2])
    rows = Rows(rng.integers(3, size=(len(truth), 7)), truth)
    return rows[:size], rows[size:], {}


def within_reach(rng, seed):
    """The best fusion is right 99% of the time, and 5,000 samples test a promise of 97%."""
    return *voters(rng, 10_000, 0.885, 0.885, 0), {"rules": ["naive-bayes"], "promise": "accuracy=0.97"}


SCENARIOS = (
    clean, clean_promise, within_reach, noise, copies, oversampling, uneven_groups, sparse_members, drift,
    auc, logarithmic_loss, recall, precision,
)  # fmt: skip
CLAIMS = ("covers", "granted", "fails", "fused", "alarm")


def trial(scenario, seed):
    """Return whether each of `CLAIMS` came true. `fails` is None unless a promise was granted."""
    old, new, options = scenario(np.random.default_rng([SCENARIOS.index(scenario), seed]), seed)
    evaluation = evaluate_classifiers(Workspace(), old.dataset(), Request(members=20, seed=seed, **options))
    found, fuser, block = evaluation.findings, evaluation.fuser, new.block
    decided = fuser.decide(block.members(fuser.used) if isinstance(block, Outputs) else block, True)
    named, promise = np.ma.filled(decided["best_guess"], -1), found.get("promise", {})
    right, accepted = named == new.truth, ~decided["rejected"]
    # A threshold on the positive class changes the decisions that the interval is about.
    value = right.mean() if promise.get("accuracy") or not promise.get("granted") else None
    if found["metric"] != "accuracy":
        value = {"auc": roc_auc_score, "log-loss": log_loss}[found["metric"]](
            new.truth, decided["probabilities"][:, 1]
        )
    about = {"accuracy": accepted, "recall": new.truth == 1, "precision": named == 1}
    kept = [
        right[rows].mean() >= promise[name] for name, rows in about.items() if name in promise and rows.any()
    ]
    return {
        "covers": None if value is None else found["interval"][0] <= value <= found["interval"][1],
        "granted": promise.get("granted"),
        "fails": not all(kept) if promise.get("granted") else None,
        "fused": found["fuse"],
        "alarm": "order" in found or (found["data"]["copies"] > 0 and scenario not in (copies, oversampling)),
    }


def shares(scenario, seeds):
    """Return the share of the seeds in which each claim came true, among those where it could."""
    trials = [trial(scenario, seed) for seed in seeds]
    told = {claim: [one[claim] for one in trials if one[claim] is not None] for claim in CLAIMS}
    return {claim: float(np.mean(own)) if own else None for claim, own in told.items()}


if __name__ == "__main__":
    threadpool_limits(1)
    n_seeds, words = int([*sys.argv, 1000][1]), sys.argv[2:] or [""]
    print("| Scenario | Interval covers | Promise granted | Granted promise fails | Fused | False alarm |")
    print("|---" * 6 + "|")
    for scenario in (one for one in SCENARIOS if any(word in one.__name__ for word in words)):
        cells = [
            "" if share is None else f"{share:.1%}" for share in shares(scenario, range(n_seeds)).values()
        ]
        print("|", " | ".join([scenario.__name__.replace("_", " "), *cells]), "|", flush=True)
