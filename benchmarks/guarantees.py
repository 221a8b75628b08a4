"""Checks the verdict's claims on seeded simulations whose truth is known.

    python benchmarks/guarantees.py [SEEDS]

Each seed runs `evaluate`'s own stages with 20 replicates, in memory and without the redundancy matrix,
and then scores the fuser that it saved.
"""

import itertools
import sys
from dataclasses import asdict
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from polyfuse.core.members.family import View
from polyfuse.core.outputs import Outputs
from polyfuse.core.splits import Resampling
from polyfuse.core.verdict.confidence import levels_of
from polyfuse.flows.evaluation import classifiers
from polyfuse.flows.evaluation.fuser import Fuser
from polyfuse.flows.evaluation.sources import Source
from polyfuse.flows.executor import Tasks
from polyfuse.storage.store import Store

N_CLASSES = 3
QUICK_RULES = ["best-member", "vote", "naive-bayes", "smoothed-bins"]


class InMemory(dict):
    """Stands in for a Zarr group, and for the folder of resume marks."""

    def create(self, name, shape, dtype, *_):
        self[name] = np.zeros(shape, dtype)

    def write(self, name, where, values):
        self[name][where] = values

    def put(self, name, values, *_):
        self[name] = values

    def read(self, name, where=...):
        return self[name][where]

    def seal(self, **attributes):
        self.attributes = lambda: attributes

    names = dict.keys


class InThisThread(Tasks):
    threads, task_bytes = 1, 2**32

    def stream(self, pending, **_):
        return enumerate(pending)


def evaluate(values, truth, seed, *, rules=(), keep=None, promise=None):
    """Return the findings and the saved fuser, for labels or for features."""
    width = values.shape[1]
    arrays = InMemory({"truth": truth.astype(np.int8), "class": np.arange(N_CLASSES)})
    if values.dtype.kind == "f":
        arrays.update(features_0=values, feature_0=np.arange(width).astype(str))
        manifest = {"kind": "features", "views": [asdict(View("view", width))]}
    else:
        arrays.update(labels=values.astype(np.int8), member=np.arange(width).astype(str))
        arrays.update(polarity=np.ones(width), other_label=np.empty(0, str))
        manifest = {"kind": "outputs"}
    layout = {name: {"shape": array.shape, "dtype": array.dtype} for name, array in arrays.items()}
    source = Source.of(
        Store(arrays, {**manifest, "rows": len(truth), "arrays": layout}),
        members=20,
        subspace=None,
        seed=seed,
    )
    run = SimpleNamespace(
        results=InMemory(redundancy=np.eye(source.setting.n_members)), fuser=InMemory(), scratch=InMemory()
    )
    diversity = {"duplicates": [], "constant": [], "answered": dict.fromkeys(source.member_names, 1.0)}
    with (
        patch.object(classifiers, "measure_diversity", return_value=(diversity, [])),
        patch.object(classifiers, "copy_array"),
        patch.object(classifiers.Evaluation, "member_labels"),
    ):
        session = SimpleNamespace(run=run, executor=InThisThread())
        resampling = Resampling(20, seed=seed)
        found, _ = classifiers.evaluate_classifiers(
            session, source, resampling, rules=rules, keep=keep, promise=promise
        )
    return found, Fuser.load(run.fuser)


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
