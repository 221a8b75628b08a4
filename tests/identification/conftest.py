import csv

import numpy as np
import pytest


@pytest.fixture(scope="session")
def palms(real_data):
    """[session, palm, sample, feature]"""
    files = [real_data / "palm-features" / f"session{number}.csv" for number in (1, 2)]
    tables = [np.loadtxt(file, delimiter=",", skiprows=1, usecols=range(2, 146)) for file in files]
    return np.reshape(tables, (2, 100, 10, 144))


@pytest.fixture
def people():
    """Return templates[user, sample, feature]."""

    def draw(n_users, n_samples, width=48, noise=0.5, seed=0):
        rng = np.random.default_rng(seed)
        return rng.normal(size=(n_users, 1, width)) + noise * rng.normal(size=(n_users, n_samples, width))

    return draw


@pytest.fixture
def table(tmp_path):
    """Write templates[user, sample, feature] as CSV, user by user."""

    def write(name, templates, names=None, *, labels=True, columns=None, prefix="f", shuffle=False):
        columns = range(templates[0].shape[1]) if columns is None else columns
        names = names or [f"u{user}" for user in range(len(templates))]
        rows = [
            [f"{user}-{sample}", *[names[user]] * labels, *values[list(columns)].tolist()]
            for user, own in enumerate(templates)
            for sample, values in enumerate(own)
        ]
        if shuffle:
            np.random.default_rng(0).shuffle(rows)
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(
                [["id", *["label"] * labels, *(f"{prefix}{at}" for at in columns)], *rows]
            )
        return path

    return write
