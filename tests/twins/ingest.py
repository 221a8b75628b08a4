"""What ingest should give, in plain loops."""

import math


def best_class(scores, classes):
    given = [(score, name) for score, name in zip(scores, classes, strict=True) if not math.isnan(score)]
    if not given:
        return None
    top = max(score for score, _ in given)
    winners = [name for score, name in given if score == top]
    return "rejected" if len(winners) == len(given) > 1 else winners[0]


def decoded(store, name):
    """Return an array of codes in the user's own names, with None for missing."""
    names = store.read("class").tolist() + (
        store.read("other_label").tolist() if "other_label" in store else []
    )
    by_code = {-2: None, -1: "rejected", **dict(enumerate(names))}
    codes = store.read(name).tolist()
    return [[by_code[code] for code in row] if isinstance(row, list) else by_code[row] for row in codes]


def trials_of(store):
    """Return each pair of ids, whichever is the probe, with its truth and scores."""
    sides = (store.read(f"{side}_name")[store.read(side)].tolist() for side in ("probe", "reference"))
    rows = zip(*sides, store.read("truth").tolist(), store.read("scores").tolist(), strict=True)
    return {frozenset((probe, reference)): (mated, *scores) for probe, reference, mated, scores in rows}
