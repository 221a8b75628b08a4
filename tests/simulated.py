"""Members of known quality, and the files that users would bring of them."""

import numpy as np
import pandas as pd


def noisy_labels(rng, n_samples, accuracies, n_classes=4, prior=None):
    """Return labels[sample, member] with independent errors, and the truth."""
    truth = rng.choice(n_classes, n_samples, p=prior)
    wrong = rng.random((n_samples, len(accuracies))) >= accuracies
    return (truth[:, None] + wrong * rng.integers(1, n_classes, wrong.shape)) % n_classes, truth


def noisy_probabilities(rng, n_samples, strengths, n_classes=4):
    """Return probabilities[sample, member, class], and the truth."""
    truth = rng.integers(n_classes, size=n_samples)
    signal = np.eye(n_classes)[truth][:, None] * np.array(strengths)[:, None]
    odds = np.exp(signal + rng.normal(size=signal.shape))
    return odds / odds.sum(2, keepdims=True), truth


def clusters(rng, n_samples, width=12, n_classes=4, separation=1.0):
    truth = np.arange(n_samples) % n_classes
    return separation * rng.normal(size=(n_classes, width))[truth] + rng.normal(
        size=(n_samples, width)
    ), truth


def write_table(path, values, truth=None, prefix="m", **columns):
    table = pd.DataFrame(values, columns=[f"{prefix}{number}" for number in range(values.shape[1])])
    table.assign(**columns, **({} if truth is None else {"label": truth})).to_csv(path, index=False)
    return path


def write_members(folder, probabilities, classes, rng):
    """Write a file per member, each with its own order of rows and of classes."""
    folder.mkdir()
    for member in range(probabilities.shape[1]):
        table = pd.DataFrame(probabilities[:, member], columns=classes).sample(
            frac=1, axis=1, random_state=rng
        )
        table.insert(0, "id", [f"s{row:05d}" for row in range(len(table))])
        table.sample(frac=1, random_state=rng).to_csv(folder / f"m{member}.csv", index=False)
    return folder


def confident_labels(rng, n_samples, strengths, n_classes=3):
    """Return a frame of `label` and `confidence` for each member, each on its own scale, and the truth."""
    shares, truth = noisy_probabilities(rng, n_samples, strengths, n_classes)
    return {
        f"m{member}": pd.DataFrame(
            {"label": own.argmax(1), "confidence": (own.max(1) * 10 ** (member % 3)).round(4)}
        )
        for member, own in enumerate(shares.swapaxes(0, 1))
    }, truth


def crowd(rng, n_samples, n_workers, per_sample=4, n_classes=3, first_worker=0):
    """Return a long table of answers, the truth by task, and each worker's accuracy."""
    truth, skill = rng.integers(n_classes, size=n_samples), rng.uniform(0.4, 0.95, n_workers)
    steps = rng.integers(1, n_workers // per_sample + 1, (n_samples, per_sample)).cumsum(1)
    workers = ((rng.integers(n_workers, size=(n_samples, 1)) + steps) % n_workers).ravel()
    tasks = np.repeat(np.arange(n_samples), per_sample)
    wrong = (rng.random(len(tasks)) > skill[workers]) * rng.integers(1, n_classes, len(tasks))
    names = np.array([f"w{first_worker + number}" for number in range(n_workers)])
    answers = pd.DataFrame(
        {"task": tasks, "worker": names[workers], "label": (truth[tasks] + wrong) % n_classes}
    )
    return (
        answers,
        pd.DataFrame({"task": np.arange(n_samples), "label": truth}),
        dict(zip(names, skill, strict=True)),
    )
