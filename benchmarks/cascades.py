"""Confidences and cascades: on the paid APIs' answers in POLYFUSE_DATA, and on simulated members.

`python benchmarks/cascades.py apis`, or `coverage [SEEDS]`, or `many`.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import polyfuse

BEST_PRICES = {"ferplus": 10, "rafdb": 10, "yelp": 2.5, "waimai": 3.5, "digit": 41}


def on_test(folder, **options):
    """Fit on one half of a task. Return the summary, and the accuracy and the mean cost on the other half."""
    result = polyfuse.evaluate(folder / "fit", folder / "fit-truth.csv", **options)
    decided = result.fuser.decide(folder / "test")
    truth = pd.read_csv(folder / "test-truth.csv", index_col="id").label[decided.id].to_numpy()
    return result.summary, np.mean(decided.label == truth), np.mean(getattr(decided, "cost", np.nan))


def apis(*tasks):
    print("| Task | P | All four | At P | At P/2 | At P/4 | Matches the best API at | CPU s a run |")
    print("|---" * 8 + "|")
    for task in tasks or BEST_PRICES:
        folder, price = Path(os.environ["POLYFUSE_DATA"], "apis", task), BEST_PRICES[task]
        cells, start = [f"{100 * on_test(folder)[1]:.1f}"], time.process_time()
        for budget in (price, price / 2, price / 4):
            summary, accuracy, cost = on_test(folder, costs=folder / "costs.csv", budget=budget)
            cells.append(f"{100 * accuracy:.1f} at {cost:.4g}")
        cells += [f"{summary['cascade']['matching']['cost']:.2g}", f"{(time.process_time() - start) / 3:.0f}"]
        print(f"| {task} | {price} | {' | '.join(cells)} |", flush=True)


class Members:
    """Members of rising quality and price, which all find the same samples hard."""

    def __init__(self, rng, n_members, n_classes, confident):
        self.strengths = np.sort(rng.uniform(0.8, 2.5, n_members))
        self.prices = {
            f"m{at}": float(np.exp(2 * own + rng.normal(0, 0.3))) for at, own in enumerate(self.strengths)
        }
        self.n_classes, self.confident = n_classes, confident

    def draw(self, rng, n_rows):
        truth = rng.integers(self.n_classes, size=n_rows)
        shared = 0.5 * rng.normal(size=(n_rows, self.n_classes))
        answers = {}
        for name, strength in zip(self.prices, self.strengths, strict=True):
            odds = np.exp(strength * np.eye(self.n_classes)[truth] + shared + rng.normal(size=shared.shape))
            sure = {"confidence": odds.max(1) / odds.sum(1)} if self.confident else {}
            answers[name] = pd.DataFrame({"label": odds.argmax(1), **sure})
        return answers, truth


def trial(seed, n_members=None, n_rows=None, n_new=30_000):
    """Return what a run on simulated members claims, and its accuracy and cost on many new samples."""
    rng = np.random.default_rng(seed)
    members = Members(rng, n_members or rng.choice([2, 3, 4, 6]), rng.choice([2, 4]), rng.random() < 0.7)
    prices = list(members.prices.values())
    budget = rng.uniform(min(prices), min(sum(prices), 3 * max(prices)))
    answers, truth = members.draw(rng, n_rows or rng.choice([200, 600, 2000]))
    result = polyfuse.evaluate(answers, truth, costs=members.prices, budget=budget, seed=seed)
    answers, truth = members.draw(rng, n_new)
    decided = result.fuser.decide(answers)
    return result.summary, np.mean(decided.label == truth), decided.cost.mean()


def claims_held(summary, accuracy, cost):
    (low, high), cascade = summary["interval"], summary["cascade"]
    return {
        "The interval covers the accuracy": low <= accuracy <= high,
        "The interval covers the mean cost": cascade["cost_interval"][0] - 1e-6
        <= cost
        <= cascade["cost_interval"][1] + 1e-6,
        "The mean cost is at most 3% over the budget": cost <= 1.03 * cascade["budget"],
    }


def coverage(n_seeds=200, first=200):
    held = pd.DataFrame([claims_held(*trial(seed)) for seed in range(first, first + int(n_seeds))])
    for claim, share in held.mean().items():
        print(f"| {claim} | {len(held):,} | {share:.1%} |")


def many():
    start = time.process_time()
    summary, accuracy, cost = trial(0, n_members=100, n_rows=5000)
    cascade = summary["cascade"]
    print(f"100 members, 5,000 samples: {time.process_time() - start:.0f} CPU s.")
    print(f"Expected {summary['estimate']:.1%} at {cascade['cost']:.4g}, found {accuracy:.1%} at {cost:.4g}.")
    print(
        f"Budget {cascade['budget']:.4g}, {len(summary['kept'])} kept.",
        cascade["best_member"],
        cascade["matching"],
    )


if __name__ == "__main__":
    {"apis": apis, "coverage": coverage, "many": many}[sys.argv[1]](*sys.argv[2:])
