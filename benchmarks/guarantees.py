"""Checks the verdict's claims on seeded simulations whose truth is known.

    python benchmarks/guarantees.py [SEEDS]

Each seed runs `evaluate`'s own stages with 20 replicates, in memory and without the redundancy matrix,
and then scores the fuser that it saved.
"""

import itertools
import sys
from dataclasses import asdict

import numpy as np
from threadpoolctl import threadpool_limits

from polyfuse.core.classifiers.evaluation import evaluate_classifiers
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.members.family import View
from polyfuse.core.outputs import Outputs
from polyfuse.core.request import Request
from polyfuse.core.verdict.confidence import levels_of

N_CLASSES = 3
QUICK_RULES = ["best-member", "vote", "naive-bayes", "smoothed-bins"]


def evaluate(values, truth, seed, *, rules=(), keep=None, promise=None):
    """Return the findings and the fuser, for labels or for features."""
    names = np.arange(values.shape[1]).astype(str)
    arrays = {"truth": truth.astype(np.int8), "class": np.arange(N_CLASSES)}
    if values.dtype.kind == "f":
        arrays.update(features_0=values, feature_0=names)
        data = Dataset.holding("features", arrays, views=[asdict(View("view", len(names)))])
    else:
        arrays.update(
            labels=values.astype(np.int8), member=names, polarity=np.ones(len(names)), other_label=names[:0]
        )
        data = Dataset.holding("outputs", arrays)
    request = Request(rules, keep, promise and f"accuracy={promise}", replicates=20, members=20, seed=seed)
    found = evaluate_classifiers(Workspace(), data, request)
    return found.findings, found.fuser


class Members:
    """Members that err together on a share of hard samples. All their patterns can be listed."""

    def __init__(self, accuracies, hard_share=0.0, prior=(1 / 3, 1 / 3, 1 / 3)):
        self.patterns = np.array(list(itertools.product(range(N_CLASSES), repeat=len(accuracies))), np.int8)
        right = self.patterns[:, None] == np.arange(N_CLASSES)[:, None]
        easy, hard = (
            np.where(right, rate, (1 - rate) / 2).prod(2) for rate in (np.array(accuracies), np.array(0.45))
        )
        self.joint = ((1 - hard_share) * easy + hard_share * hard) * prior  # [pattern, class]

    def draw(self, rng, size):
        patterns, truth = np.divmod(rng.choice(self.joint.size, size, p=self.joint.ravel()), N_CLASSES)
        return self.patterns[patterns], truth

    def accuracy(self, fuser):
        """Return the fuser's exact accuracy; with a promise, among the samples that it accepts."""
        labels, margins, _ = fuser.rule.decide(fuser.state, Outputs(self.patterns).members(fuser.used))
        accepted = (labels >= 0) & (levels_of(margins) >= (fuser.least_level or 0))
        right = self.joint[accepted, labels[accepted]].sum()
        return right if fuser.least_level is None else right / self.joint[accepted].sum()


def interval_covers(seed):
    """On outputs, with and without --keep, and on features; 100 to 1,000 samples."""
    rng, size = np.random.default_rng([1, seed]), (100, 300, 1000)[seed % 3]
    if seed % 4 == 3:
        truth = rng.integers(N_CLASSES, size=size + 20_000)
        features = 0.45 * rng.normal(size=(N_CLASSES, 16))[truth] + rng.normal(size=(len(truth), 16))
        found, fuser = evaluate(features[:size], truth[:size], seed, rules=QUICK_RULES)
        outputs = fuser.ensemble.answer(fuser.member_states, [features], np.arange(size, len(truth)))
        accuracy = (fuser.rule.decide(fuser.state, outputs).labels == truth[size:]).mean()
    else:
        members = Members(rng.uniform(0.55, 0.95, 6), rng.uniform(0, 0.2))
        found, fuser = evaluate(*members.draw(rng, size), seed, keep=3 if seed % 4 == 2 else None)
        accuracy = members.accuracy(fuser)
    return found["interval"][0] <= accuracy <= found["interval"][1]


def promise_fails(seed):
    """The fuser falls short of the promise, so only a threshold can keep it. None is a refusal."""
    rng = np.random.default_rng([2, seed])
    members = Members(rng.uniform(0.7, 0.9, 6), 0.2)
    found, fuser = evaluate(*members.draw(rng, 3000), seed, rules=QUICK_RULES, promise=0.95)
    return members.accuracy(fuser) < 0.95 if found["promise"]["granted"] else None


def promise_is_granted(seed):
    members = Members([0.885] * 5)  # Their best fusion is right 99% of the time.
    data = members.draw(np.random.default_rng([3, seed]), 10_000)
    return evaluate(*data, seed, rules=["naive-bayes"], promise=0.97)[0]["promise"]["granted"]


def noise_is_not_fused(seed):
    members = Members([1 / 3] * 7, prior=[(1 / 3, 1 / 3, 1 / 3), (0.7, 0.2, 0.1)][seed % 2])
    return not evaluate(*members.draw(np.random.default_rng([4, seed]), (100, 300, 1000)[seed % 3]), seed)[0][
        "fuse"
    ]


CLAIMS = {
    "The 95% interval covers the saved fuser's accuracy": (interval_covers, "at least 92%"),
    "A granted 95% promise fails": (promise_fails, "at most 6.5%"),
    "A 99% fuser with 5,000 calibration samples is granted 97%": (promise_is_granted, "at least 90%"),
    'Members of pure noise give "do not fuse"': (noise_is_not_fused, "at least 93%"),
}

if __name__ == "__main__":
    threadpool_limits(1)
    print("| Claim | Seeds | Share | Target |\n|---|---|---|---|")
    for claim, (trial, target) in CLAIMS.items():
        outcomes = [found for seed in range(int([*sys.argv, 1000][1])) if (found := trial(seed)) is not None]
        print(f"| {claim} | {len(outcomes):,} | {np.mean(outcomes):.1%} | {target} |", flush=True)
