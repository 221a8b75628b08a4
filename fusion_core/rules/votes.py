"""Rules in which each member backs one class."""

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.compiled import kernel
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.members.family import Training
from polyfuse.core.reduction import State
from polyfuse.core.rules.rule import Rule

_FLOOR = 1e-9
_DOUBT = 10  # Answers.


class Vote(Rule):
    """The class that most members name."""

    name = "vote"

    def score(self, state: State, outputs: Outputs) -> Array:
        return _add_votes(outputs.labels, np.ones(self.setting.n_members), self.setting.n_classes)


class Constant(Rule):
    """No member at all: the shares of the classes in training."""

    name = "constant"
    calibrated = True

    def count(self, outputs: Outputs, training: Training) -> State:
        return {"sizes": np.bincount(training.truth, training.weights, self.setting.n_classes)}

    def scores(self, state: State, outputs: Outputs, left_out: Training | None = None) -> Array:
        return self.score(state, outputs)

    def score(self, state: State, outputs: Outputs) -> Array:
        sizes = state["sizes"].astype(float)
        sizes[sizes.argmax()] *= 1 + _FLOOR  # It guesses, even among equal classes.
        return np.tile(sizes, (len(outputs), 1))


class _ByRecord(Rule):
    """Counts how often each member named each class, and how often it was right."""

    def count(self, outputs: Outputs, training: Training) -> State:
        weights = training.weights.astype(np.float64)
        record = _count_record(outputs.labels, training.truth, weights, self.setting.n_classes)
        return {"wrong": record[:, :, 0], "right": record[:, :, 1]}


class WeightedVote(_ByRecord):
    """A vote in which each member weighs the log odds of its being right."""

    name = "weighted-vote"

    def finish(self, state: State) -> State:
        odds = (state["right"].sum(1) + 0.5) / (state["wrong"].sum(1) + 0.5)
        # Members at chance keep a trace of weight, to decide when no other member answers.
        return {"weights": np.maximum(np.log(odds * max(self.setting.n_classes - 1, 1)), 1e-6)}

    def score(self, state: State, outputs: Outputs) -> Array:
        return _add_votes(outputs.labels, state["weights"], self.setting.n_classes)


class BestMember(_ByRecord):
    """No fusion: the member with the best rate of right answers. Where it is missing, the next best."""

    name = "best-member"

    def count(self, outputs: Outputs, training: Training) -> State:
        answers = np.einsum("s,sm->m", training.weights.astype(float), outputs.labels != MISSING)
        return super().count(outputs, training) | {"answers": answers}

    def finish(self, state: State) -> State:
        """A member with few answers must not lead by luck, so its rate is drawn towards the members' mean."""
        right, answers = state["right"].sum(1), state["answers"]
        rates = (right + _DOUBT * right.sum() / max(answers.sum(), 1)) / (answers + _DOUBT)
        # A sparse member needs stand-ins, and may have none.
        merits = right if self.setting.most_members and np.ptp(answers) else rates * (answers > 0)
        kept = np.argsort(-merits, kind="stable")[: self.setting.most_members]
        order = kept[np.argsort(-rates[kept], kind="stable")]
        return {"order": order, "odds": (state["right"] + 0.5) / (state["wrong"] + 0.5)}

    def led_by(self, state: State, member: int) -> State:
        order = np.append(member, state["order"][state["order"] != member])
        return state | {"order": order[: self.setting.most_members]}

    def score(self, state: State, outputs: Outputs) -> Array:
        n_classes = self.setting.n_classes
        members = np.full(len(outputs), state["order"][0])
        labels = outputs.labels[:, state["order"][0]].copy()
        if (gaps := np.flatnonzero(labels == MISSING)).size:
            members[gaps] = state["order"][
                np.argmax(outputs.labels[gaps][:, state["order"]] != MISSING, axis=1)
            ]
            labels[gaps] = outputs.labels[gaps, members[gaps]]
        named = np.flatnonzero((labels >= 0) & (labels < n_classes))
        if self.setting.probabilities:
            scores = (
                np.nan_to_num(outputs.known_scores[np.arange(len(outputs)), members]).astype(float) + _FLOOR
            )
            scores[named, labels[named]] += _FLOOR  # The member's own label settles a tie.
        else:
            scores = np.ones((len(outputs), n_classes))
            scores[named, labels[named]] += state["odds"][members[named], labels[named]] * (n_classes - 1)
        scores[labels == MISSING] = 0
        return np.asarray(scores)


@kernel
def _add_votes(labels: Array, weights: Array, n_classes: int) -> Array:
    scores = np.zeros((len(labels), n_classes))
    for first in range(0, len(labels), 64):
        # Samples vary fastest: agreeing members would otherwise wait on each other's additions.
        for member in range(labels.shape[1]):
            for sample in range(first, min(first + 64, len(labels))):
                label = labels[sample, member]
                if 0 <= label < n_classes:
                    scores[np.uintp(sample), np.uintp(label)] += weights[member]
    return scores


@kernel
def _count_record(labels: Array, truth: Array, weights: Array, n_classes: int) -> Array:
    record = np.zeros((labels.shape[1], n_classes, 2))
    for sample in range(len(labels)):
        true_class, weight = truth[sample], weights[sample]
        for member in range(labels.shape[1]):
            label = labels[sample, member]
            if 0 <= label < n_classes:
                record[member, np.uintp(label), np.uintp(label == true_class)] += weight
    return record
