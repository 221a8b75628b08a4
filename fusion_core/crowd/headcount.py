"""A first look at the answers: who gave how many, and which of the labels are classes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.crowd.answers import AnswerSource, is_crowd
from polyfuse.core.crowd.consensus import count_votes
from polyfuse.core.errors import InputError, listing
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.names import ABSENT_WORDS, likeness, names_of
from polyfuse.core.reduction import State, add_states

_RARE = 0.002  # Of the samples.
_REFUTING = 3  # Labelled samples on which most members give a label that the truth never has.


@dataclass(frozen=True)
class Survey:
    source: AnswerSource  # Its codes lead into `classes`, and then into `other_labels`.
    classes: Array
    other_labels: Array
    n_answers: Array  # By member.
    notes: list[str]

    @classmethod
    def of(cls, runner: Runner, data: Dataset) -> Self:
        known = data.read("class")
        names = np.array([*names_of(known), *names_of(data.read("other_label"))], object)
        alike = np.arange(len(names)) if len(known) else _first_spellings(names.tolist())
        counts = AnswerSource(data, alike).total(runner, _count, add_states)
        is_class = _classes_among(data, counts)
        if is_class.sum() < 2:
            raise InputError(f"The members give only the label {listing(names[is_class])}: fusing takes two.")
        is_other = ~is_class & (alike == np.arange(len(names)))
        classes, order = known, np.arange(len(known))
        if is_class[len(known) :].any():
            order = np.argsort(classes := _typed(names[is_class]))
        coded = np.append(np.flatnonzero(is_class)[order], np.flatnonzero(is_other))
        codes = np.full(len(names), MISSING)
        codes[coded] = np.arange(len(coded))
        return cls(
            AnswerSource(data, np.where(alike < 0, MISSING, codes[np.maximum(alike, 0)])),
            classes[order],
            names[is_other].astype("T"),
            counts["answers"],
            _notes(names, alike, is_class, len(known)),
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.n_answers), len(self.classes) + len(self.other_labels), len(self.classes)

    @property
    def is_crowd(self) -> bool:
        return is_crowd(self.n_answers, self.source.data.n_rows)


def _classes_among(data: Dataset, counts: State) -> Array:
    """Tell which labels are classes. Few true labels may miss one, so the members' agreement counts too."""
    if not (n_known := data.shape("class")[0]):
        leading = counts["leads"] > 0
        return leading if leading.sum() > 1 else counts["said"] > 0
    known = np.arange(len(counts["said"])) < n_known
    if "scores" in data:
        return known
    # Labels from the top of a sorted file lack a class too, but members seldom agree on it there.
    expected = counts["agreed"] * counts["labelled"] / max(data.n_rows - counts["labelled"], 1)
    refuted = (counts["refuted"] >= np.maximum(expected / 2, _REFUTING)) & (n_known > 1)
    return np.asarray(known | ((counts["agreed"] > _RARE * data.n_rows) & ~refuted))


def _notes(names: Array, alike: Array, is_class: Array, n_known: int) -> list[str]:
    own = alike == np.arange(len(names))
    notes = {
        "These outputs were read as missing": names[alike == MISSING],
        "These outputs were taken for a label that is spelled almost so": names[(alike >= 0) & ~own],
    }
    if n_known:
        notes["The truth lacks these classes, on which members agree"] = names[is_class][n_known:]
    else:
        notes["These labels never lead a vote, and are taken for no class"] = names[own & ~is_class]
    return [f"{what}: {listing(labels)}." for what, labels in notes.items() if len(labels)]


def _first_spellings(names: list[str]) -> Array:
    """Return the place of the name that stands for each. Letter case counts only in a single letter.

    >>> _first_spellings(["A", "N/A", "Yes", "a", "none", "yes."]).tolist()
    [0, -2, 2, 3, 4, 2]
    """
    places = dict.fromkeys(ABSENT_WORDS - {"none"}, MISSING)
    keys = (likeness(name) if len(name.rstrip(".")) > 1 else name.rstrip(".") for name in names)
    return np.array([places.setdefault(key, place) for place, key in enumerate(keys)], int)


def _typed(names: Array) -> Array:
    """Whole numbers are numbers again, even if they came among words."""
    whole = all(
        name.removeprefix("-").isdecimal() and len(name) < 18 and str(int(name)) == name for name in names
    )
    return names.astype("T").astype(np.int64) if whole else names.astype("T")


def _count(source: AnswerSource, rows: slice) -> State:
    answers, data = source.read(rows), source.data
    votes = count_votes(answers, len(source.codes))
    agreed = votes > np.maximum(answers.sizes / 2, 1)[:, None]
    labelled = data.read("truth", rows) >= 0 if "truth" in data else np.zeros(len(votes), bool)
    return {
        "answers": np.bincount(answers.members, minlength=data.shape("member")[0]),
        "labelled": labelled.sum(),
        "said": votes.sum(0),
        "leads": (votes >= np.maximum(votes.max(1, initial=0), 1)[:, None]).sum(0),
        "agreed": agreed[~labelled].sum(0),
        "refuted": agreed[labelled].sum(0),
    }
