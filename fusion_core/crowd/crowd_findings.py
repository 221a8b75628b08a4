"""What is said of the members and the labels: who is reliable, what is disputed, and what to label next."""

from math import ceil
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.crowd.answers import AnswerSource
from polyfuse.core.crowd.consensus import Consensus, count_votes
from polyfuse.core.crowd.headcount import Survey
from polyfuse.core.interfaces.model import Columns, blank
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.names import recode
from polyfuse.core.reduction import State, add_states
from polyfuse.core.splits import random_stream

HALF_WIDTHS = (0.1, 0.05, 0.03, 0.02, 0.01)
_LISTED_FOR = 0.02
_MOST_DISPUTES = 20
_DOUBT = 10  # The consensus's view of a member counts as so many labelled answers.


def member_table(runner: Runner, survey: Survey, consensus: Consensus) -> Columns:
    """Return a row a member, in the data's order."""
    source = survey.source
    table = {
        "member": source.data.read("member"),
        "answers": survey.n_answers,
        "reliability": consensus.reliability[:-1].round(4),
    }
    if "truth" not in source.data:
        return table
    counts = source.total(runner, _count_right, add_states)
    accuracy = (counts["right"] / np.maximum(counts["checked"], 1)).round(4)
    return table | {"labelled": counts["checked"], "accuracy": blank(accuracy, counts["checked"] == 0)}


def disputes(runner: Runner, survey: Survey, members: Columns) -> list[dict[str, Any]]:
    """Return the true labels that lose a vote, the clearest loss first. Members weigh by their record."""
    right = members["labelled"] * np.ma.filled(members["accuracy"], 0) + _DOUBT * members["reliability"]
    rates = (right + 0.5) / (members["labelled"] + _DOUBT + 1)
    weights = np.maximum(np.log(rates / (1 - rates) * (len(survey.classes) - 1)), 0)
    classes = survey.classes.tolist()
    found = survey.source.total(runner, _find_disputes, _clearest, weights, len(classes))
    return [row | {"truth": classes[row["truth"]], "label": classes[row["label"]]} for row in found]


def labels_needed(interval: tuple[float, float] = (0, 1)) -> dict[float, int]:
    """Return the labelled samples that a 95% interval of each half-width takes, for the worst such accuracy.

    >>> labels_needed()[0.05], labels_needed((0.9, 0.96))[0.05]
    (385, 139)
    """
    rate = float(np.clip(0.5, *interval))
    # However few errors are seen, their rate may be 3 in n.
    return {half: ceil(max(1.96**2 * rate * (1 - rate) / half**2, 1.5 / half)) for half in HALF_WIDTHS}


def to_label(survey: Survey, needed: dict[float, int], seed: int) -> Columns:
    """Return unlabelled samples in random order, so that those at the top are a random sample too."""
    data = survey.source.data
    open_ = np.flatnonzero(data.read("truth") < 0) if "truth" in data else np.arange(data.n_rows)
    wanted = max(needed[_LISTED_FOR] - (data.n_rows - len(open_)), 100)
    rows = random_stream(seed, 11).choice(open_, min(wanted, len(open_)), replace=False)
    return {"id": data.ids()[rows], "label": blank(rows, rows >= 0)}


def _count_right(source: AnswerSource, rows: slice) -> State:
    truth = recode(source.data.read("truth", rows), source.codes)
    answers, n_members = source.read(rows).rows(truth >= 0), source.data.shape("member")[0]
    right = answers.labels == truth[truth >= 0][answers.samples]
    return {
        "checked": np.bincount(answers.members, minlength=n_members),
        "right": np.bincount(answers.members[right], minlength=n_members),
    }


def _find_disputes(source: AnswerSource, weights: Array, n_classes: int, rows: slice) -> list[dict[str, Any]]:
    truth = recode(source.data.read("truth", rows), source.codes)
    answers, known = source.read(rows).rows(truth >= 0), np.flatnonzero(truth >= 0)
    votes, weighed = count_votes(answers, n_classes), count_votes(answers, n_classes, weights)
    rivals, ids = weighed.argmax(1), source.data.ids(rows)[known]
    margins = weighed.max(1) - weighed[np.arange(len(known)), truth[known]]
    return [
        {
            "id": ids[at : at + 1].tolist()[0],
            "truth": truth[known[at]],
            "label": rivals[at],
            "for_truth": int(votes[at, truth[known[at]]]),
            "for_label": int(votes[at, rivals[at]]),
            "margin": margins[at],
        }
        for at in np.argsort(-margins, kind="stable")[:_MOST_DISPUTES]
        if margins[at] > 0
    ]


def _clearest(left: list[dict[str, Any]], right: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(left + right, key=lambda row: -row["margin"])[:_MOST_DISPUTES]
