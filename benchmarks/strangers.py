"""The strangers that a small gallery names and the false claims that it accepts, by the rate asked for."""

import sys

import numpy as np

from polyfuse.core import Gallery, InputError

N_STRANGERS = 200
RATES = (None, 0.001, 0.01, 0.1)
# Features, how many independent ways people differ in, the noise of a capture, and templates a user.
POPULATIONS = {
    "embeddings, 1 template": (128, 128, 0.6, 1),
    "embeddings, 5 templates": (128, 128, 0.6, 5),
    "16 features, 3 templates": (16, 16, 0.3, 3),
    "64 features of rank 24, 3 templates": (64, 24, 0.5, 3),
}


def draw(rng, n_users, width, rank, noise, per_user):
    """Return templates, their labels, a new capture of each user, and strangers."""
    mix = np.linalg.qr(rng.standard_normal((width, rank)))[0].T * (width / rank) ** 0.5
    people = rng.standard_normal((n_users + N_STRANGERS, rank)) @ mix
    labels = np.repeat(np.arange(n_users), per_user)
    known, new = (own + noise * rng.standard_normal(own.shape) for own in (people[labels], people))
    return known, labels, new[:n_users], new[n_users:]


def named(population, n_users, fpir, n_galleries):
    """Return the mean shares of strangers and of enrolled users that are named, or None if it is refused."""
    shares = []
    for seed in range(n_galleries):
        known, labels, mates, strangers = draw(np.random.default_rng(seed), n_users, *population)
        try:
            gallery = Gallery(known, labels, fpir=fpir)
        except InputError:
            return None
        shares.append([gallery.search(probes, 1).enrolled.mean() for probes in (strangers, mates)])
    return np.mean(shares, 0)


def accepted(population, n_users, fmr, n_galleries):
    """Return the mean shares of false and of true claims that are accepted, or None if it is refused."""
    shares, users = [], np.arange(n_users)
    for seed in range(n_galleries):
        known, labels, mates, strangers = draw(np.random.default_rng(seed), n_users, *population)
        claims = (strangers.repeat(10, 0), np.resize(users, 10 * N_STRANGERS)), (mates, users)
        gallery = Gallery(known, labels)
        try:
            shares.append([gallery.verify(*own, fmr=fmr).accepted.mean() for own in claims])
        except InputError:
            return None
    return np.mean(shares, 0)


def table(title, measure, rates, sizes, n_galleries):
    print(f"\n| {title} | Users | " + " | ".join(str(rate or "default") for rate in rates) + " |")
    print("|---" * (2 + len(rates)) + "|")
    kept = True
    for name, population in POPULATIONS.items():
        for n_users in sizes:
            found = [measure(population, n_users, rate, n_galleries) for rate in rates]
            cells = ["refused" if own is None else f"{own[0]:.2%} ({own[1]:.0%})" for own in found]
            print(f"| {name} | {n_users} | {' | '.join(cells)} |", flush=True)
            kept &= all(
                own is None or own[0] <= 1.5 * (rate or 0.01) for own, rate in zip(found, rates, strict=True)
            )
    return kept


if __name__ == "__main__":
    count = 20 if "--quick" in sys.argv else 200
    searches = table("Strangers (users) named at an FPIR", named, RATES, (2, 3, 5, 10, 100), count)
    claims = table(
        "False (true) claims accepted at an FMR", accepted, (0.001, 0.01), (10, 30, 100), count // 4
    )
    assert searches and claims, "A rate was passed by more than half."
