"""The partial classifiers and the counter tables, beside their peers."""

import numpy as np
import pandas as pd
from harness import HEADER, row, seconds
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid

from polyfuse.core import BinsFusion
from polyfuse.core.members.ensemble import Ensemble
from polyfuse.core.members.family import Training, View


def clusters(n_samples, width, n_classes, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.arange(n_samples) % n_classes)
    features = rng.normal(size=(n_samples, width)).astype(np.float32)
    features += 0.3 * rng.normal(size=(n_classes, width)).astype(np.float32)[truth]
    return features, truth


def noisy_labels(n_samples, n_members, n_classes, accuracy=0.8, seed=0):
    """Members that err together: each sample has its own difficulty and its own likely mistake."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(n_classes, size=n_samples)
    wrong = rng.random((n_samples, n_members), np.float32) > rng.beta(
        2 * accuracy, 2 - 2 * accuracy, (n_samples, 1)
    )
    mistakes = rng.integers(1, n_classes, wrong.shape, np.int16)
    mistakes = np.where(rng.random(wrong.shape, np.float32) < 0.5, mistakes[:, :1], mistakes)
    return (truth[:, None] + wrong * mistakes) % n_classes, truth


def members(n_classes):
    features, truth = clusters(2000, 256, n_classes)
    features = (features - features.min(0)) / np.ptp(features, axis=0)  # The peers do not scale.
    ensemble = Ensemble.draw([View("view", 256)], n_classes, 100, 16, seed=0)
    subsets, rows = ensemble.families[0].positions, np.arange(len(truth))

    def ours():
        states = ensemble.finish(ensemble.count([features], Training(truth, np.ones(len(truth)), rows)))
        return ensemble.answer(states, [features], rows).labels

    def scikit_learn():
        return np.column_stack(
            [NearestCentroid().fit(features[:, s], truth).predict(features[:, s]) for s in subsets]
        )

    def numpy():
        one_hot = (truth == np.arange(n_classes)[:, None]).astype(np.float32)
        means = one_hot @ features / one_hot.sum(1, keepdims=True)
        return np.column_stack(
            [(features[:, s] @ means[:, s].T - (means[:, s] ** 2).sum(1) / 2).argmax(1) for s in subsets]
        )

    time, labels = seconds(ours)
    peers = [("scikit-learn NearestCentroid", scikit_learn, 150)] * (n_classes == 10) + [("NumPy", numpy, 4)]
    for name, peer, target in peers:
        theirs, expected = seconds(peer)
        assert (labels == expected).mean() > 0.999
        row(f"Fit and predict 100 members, n=2k, d=256, K={n_classes}", time, name, theirs, target)


def counter_table(n_members):
    labels, truth = noisy_labels(200_000, n_members, 10)
    train, truth, test = labels[:100_000], truth[:100_000], labels[100_000:]

    def numpy():
        """Packs each row into one integer, which is exact up to 19 members and all but exact at 20."""
        powers = 10 ** np.arange(n_members, dtype=np.uint64)
        cells, numbers = np.unique(train.view(np.uint64) @ powers, return_inverse=True)
        winners = np.bincount(numbers * 10 + truth, minlength=10 * len(cells)).reshape(-1, 10).argmax(1)
        keys = test.view(np.uint64) @ powers
        found = np.searchsorted(cells, keys).clip(max=len(cells) - 1)
        return np.where(cells[found] == keys, winners[found], np.bincount(truth).argmax())

    def pandas():
        powers = 10 ** np.arange(n_members, dtype=np.uint64)
        numbers, cells = pd.factorize(train.view(np.uint64) @ powers)
        winners = np.bincount(numbers * 10 + truth, minlength=10 * len(cells)).reshape(-1, 10).argmax(1)
        return np.append(winners, np.bincount(truth).argmax())[
            pd.Index(cells).get_indexer(test.view(np.uint64) @ powers)
        ]

    time, decided = seconds(lambda: BinsFusion(smoothed=False).fit(train, truth).predict(test))
    for name, peer in (("NumPy", numpy), ("pandas", pandas)):
        theirs, expected = seconds(peer)
        assert (decided == expected).all()
        row(f"Counter table, fit and predict, n=100k, M={n_members}", time, name, theirs, 3)


def smoothed_table():
    labels, truth = noisy_labels(120_000, 100, 10, accuracy=0.6)
    problem = labels[:100_000], truth[:100_000]
    time, decided = seconds(lambda: BinsFusion().fit(*problem).predict(labels[100_000:]))
    theirs, expected = seconds(
        lambda: KNeighborsClassifier(metric="hamming").fit(*problem).predict(labels[100_000:])
    )
    ours, peers = ((found == truth[100_000:]).mean() for found in (decided, expected))
    assert ours > peers - 0.002
    job = f"Smoothed bins, fit 100k and predict 20k, M=100 ({ours:.1%} right)"
    row(job, time, f"scikit-learn k-NN ({peers:.1%})", theirs, 50)


if __name__ == "__main__":
    print(HEADER)
    for n_classes in (10, 30, 100):
        members(n_classes)
    for n_members in (5, 20):
        counter_table(n_members)
    smoothed_table()
