"""A first look at the answers: who gave how many, and which of the labels are classes."""

from dataclasses import dataclass
from functools import partial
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
        """Few true labels may miss a class, so a label is also one if the members agree on it."""
        known = data.read("class")
        names = np.array([*names_of(known), *names_of(data.read("other_label"))], object)
        alike = np.arange(len(names)) if len(known) else _first_spellings(names.tolist())
        source = AnswerSource(data, alike)
        counts = runner.result(
            runner.reduce(partial(_count, source), add_states, source.parts(runner.threads))
        )
        is_class = np.arange(len(names)) < len(known)
        if not len(known):
            is_class = counts["leads"] > 0
            is_class = is_class if is_class.sum() > 1 else counts["said"] > 0
        elif "scores" not in data:
            # Labels from the top of a sorted file lack a class too, but members seldom agree on it there.
            n_labelled = np.count_nonzero(data.read("truth") >= 0)
            expected = counts["agreed"] * n_labelled / max(data.n_rows - n_labelled, 1)
            refuted = (counts["refuted"] >= np.maximum(expected / 2, _REFUTING)) & (len(known) > 1)
            is_class |= (counts["agreed"] > _RARE * data.n_rows) & ~refuted
        if is_class.sum() < 2:
            raise InputError(f"The members give only the label {listing(names[is_class])}: fusing takes two.")
        is_other = ~is_class & (alike == np.arange(len(names)))
        classes = _typed(names[is_class]) if is_class[len(known) :].any() else known
        order = np.argsort(classes) if is_class[len(known) :].any() else np.arange(len(classes))
        codes = np.full(len(names), MISSING)
        codes[np.append(np.flatnonzero(is_class)[order], np.flatnonzero(is_other))] = np.arange(
            is_class.sum() + is_other.sum()
        )
        notes = {
            "These outputs were read as missing": names[alike == MISSING],
            "These outputs were taken for a label that is spelled almost so": names[
                (alike >= 0) & (alike != np.arange(len(names)))
            ],
            "These labels never lead a vote, and are taken for no class": names[is_other & (not len(known))],
            "The truth lacks these classes, on which members agree": names[is_class][
                len(known) or len(names) :
            ],
        }
        return cls(
            AnswerSource(data, np.where(alike < 0, MISSING, codes[np.maximum(alike, 0)])),
            classes[order],
            names[is_other].astype("T"),
            counts["answers"],
            [f"{what}: {listing(own)}." for what, own in notes.items() if len(own)],
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.n_answers), len(self.classes) + len(self.other_labels), len(self.classes)

    @property
    def is_crowd(self) -> bool:
        return is_crowd(self.n_answers, self.source.data.n_rows)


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
        "said": votes.sum(0),
        "leads": (votes >= np.maximum(votes.max(1, initial=0), 1)[:, None]).sum(0),
        "agreed": agreed[~labelled].sum(0),
        "refuted": agreed[labelled].sum(0),
    }
