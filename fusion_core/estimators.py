"""The fusion rules as scikit-learn classifiers over the members' outputs."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.encoding import as_outputs, encode, encode_as, factorize
from polyfuse.core.errors import InputError, listing
from polyfuse.core.members.family import GROUP_FOLDS, Training
from polyfuse.core.outputs import Outputs
from polyfuse.core.rules import RULES, satisfies
from polyfuse.core.rules.rule import Setting, valid_rank_edges
from polyfuse.core.sampling import first_at_random
from polyfuse.core.verdict.selection import SAMPLE_ROWS, order_members

_ANY_VALUES: dict[str, Any] = {"dtype": None, "ensure_all_finite": False, "allow_nd": True}


def _is_plain(values: Any, n_dimensions: int) -> bool:
    """Whole numbers need none of scikit-learn's checks, which take longer than a small prediction."""
    whole = type(values) is np.ndarray and values.dtype.kind in "iu"
    return bool(whole and values.ndim == n_dimensions and values.size)


def _are_unpaired(scores: Array) -> bool:
    return bool(not (np.abs(scores - 0.5) > 0.5).any() and (np.abs(scores.sum(2) - 1) > 0.1).any())


class RuleFusion(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Fuses members' outputs with any rule of `polyfuse evaluate`.

    X is labels[sample, member] of any type, or scores[sample, member, class] with the classes in sorted
    order. None and NaN are missing. A label that `fit` never met is a bin with no counts.

    Parameters
    ----------
    rule : The rule's name.
    keep : Use only so many members, chosen by accuracy and redundancy.
    decay : Of the smoothed tables. None tunes it by leave-one-out Brier score.
    rank_edges : The last place of each interval of the rank-based tables.
    flat_scores : A 2-D X holds scores, member after member, as `VotingClassifier.transform` gives them.
    reject_label : The output that means rejection. `predict` then gives it for a tie or an empty cell;
        without it, `predict` gives the most probable class.

    >>> RuleFusion("vote").fit([["a", "a", "b"], ["b", "b", "b"]], ["a", "b"]).predict([["b", None, "b"]])
    array(['b'], dtype='<U1')
    """

    def __init__(
        self,
        rule: str = "smoothed-bins",
        *,
        keep: int | None = None,
        decay: float | None = None,
        rank_edges: tuple[int, ...] = (1, 2),
        flat_scores: bool = False,
        reject_label: Any = None,
    ) -> None:
        self.rule = rule
        self.keep = keep
        self.decay = decay
        self.rank_edges = rank_edges
        self.flat_scores = flat_scores
        self.reject_label = reject_label

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        tags.input_tags.three_d_array = True
        tags.classifier_tags.poor_score = True  # On raw features, which are no members' outputs.
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit on outputs that the members gave for samples they did not train on."""
        name, X = self._rule_name(), self._checked(X, reset=True)
        if y is None:
            raise InputError("Fusion requires y to be passed, but the target y is None.")
        if self.decay is not None and not 0 <= self.decay < np.inf:
            raise InputError(f"decay is {self.decay}, and must be a number from 0 upwards, or None.")
        y = y if _is_plain(y, 1) else column_or_1d(y, warn=True)
        scored = X.ndim > 2 or self.flat_scores
        coded = encode(np.empty((len(X), 0)) if scored else X, y, reject_label=self.reject_label)
        if coded.truth.min() < 0:
            raise InputError("y has missing labels (NaN or None). Leave those samples out.")
        if not _is_plain(y, 1):
            check_classification_targets(np.repeat(coded.classes, 3))
        self.classes_, self.other_labels_, self.takes_scores_ = coded.classes, coded.others, scored
        self.class_prior_ = np.bincount(coded.truth) / len(y)
        outputs = self._scores(X, name) if scored else self._labels(coded.labels, name)
        self.members_ = self._choose(outputs.labels, coded.truth)
        n_classes = len(self.classes_)
        shape = n_classes, n_classes + len(coded.others), len(self.members_)
        self.rule_ = RULES[name](Setting(*shape, valid_rank_edges(self.rank_edges), self.decay))
        if obstacle := self.rule_.obstacle():
            raise InputError(f"The rule '{name}' does not apply: {obstacle}.")
        folds = None if groups is None else (factorize(column_or_1d(groups))[0] % GROUP_FOLDS).astype(np.int8)
        training = Training(coded.truth, np.ones(len(y), np.int8), np.arange(len(y)), folds)
        self.state_ = self.rule_.fit(self._kept(outputs), training)
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return the rule's scores, scaled to sum to 1 (for `bins`, eq. 8). With no evidence, the prior."""
        outputs = self._outputs(X)
        scores = self.rule_.score(self.state_, outputs)
        totals = scores.sum(1, keepdims=True)
        probabilities: Array = scores / np.maximum(totals, 1e-300)
        probabilities[(totals[:, 0] == 0) | outputs.silent] = self.class_prior_
        return probabilities

    def predict(self, X: Any) -> Array:
        outputs = self._outputs(X)
        if self.reject_label is None:
            # Counted from MISSING, because NumPy is slow on a mix of negative and positive indices.
            names = np.append(self.classes_[[self.class_prior_.argmax()] * -MISSING], self.classes_)
            return names.take(self.rule_.guess(self.state_, outputs) - MISSING)
        alike = isinstance(self.reject_label, str) == (self.classes_.dtype.kind in "US")
        names = np.append(self.classes_ if alike else self.classes_.astype(object), [self.reject_label] * 2)
        return names[self.rule_.decide(self.state_, outputs).labels]

    def _rule_name(self) -> str:
        if self.rule not in RULES:
            raise InputError(f"{self.rule!r} is no rule. Choose from {listing(RULES, len(RULES))}.")
        return self.rule

    def _checked(self, X: Any, *, reset: bool) -> Array:
        # Left to NumPy, a list that mixes text and NaN would get the label "nan".
        values = as_outputs(X) if isinstance(X, list) and np.ndim(X) == 2 else X
        checked: Array = X if _is_plain(X, 2) else check_array(values, **_ANY_VALUES)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return checked

    def _outputs(self, X: Any) -> Outputs:
        check_is_fitted(self, "state_")
        X = self._checked(X, reset=False)
        if (X.ndim > 2 or self.flat_scores) != self.takes_scores_:
            raise InputError(f"This estimator was fitted on {'scores' if self.takes_scores_ else 'labels'}.")
        if self.takes_scores_:
            return self._kept(self._scores(X, self.rule_.name))
        return self._kept(self._labels(self._encode(X), self.rule_.name))

    def _encode(self, X: Array) -> Array:
        try:
            return encode_as(X, self.classes_, self.other_labels_, reject_label=self.reject_label)
        except InputError:
            given, known = factorize(X)[1].tolist(), [*self.classes_.tolist(), *self.other_labels_.tolist()]
            if not {isinstance(label, str) for label in given} & {isinstance(label, str) for label in known}:
                raise  # Text where there were numbers, or the reverse, is a mistake and no new label.
        others = np.array([*self.other_labels_.tolist(), *set(given).difference(known)], object)
        codes = encode_as(X, self.classes_, others, reject_label=self.reject_label)
        return np.minimum(codes.astype(np.int32), len(known)).astype(codes.dtype)

    def _labels(self, labels: Array, name: str) -> Outputs:
        if RULES[name].needs == "labels":
            return Outputs(labels)
        return Outputs.from_scores(
            np.full((*labels.shape, len(self.classes_)), np.nan), self.rank_edges[-1], labels
        )

    def _scores(self, X: Array, name: str) -> Outputs:
        n_classes = len(self.classes_)
        if X.shape[-1] % n_classes or X.shape[2:] not in ((), (n_classes,)):
            raise InputError(
                f"Each member needs a score for each of {n_classes} classes, but X is {X.shape}."
            )
        outputs = Outputs.from_scores(X.reshape(len(X), -1, n_classes), self.rank_edges[-1])
        if X.ndim == 2 and n_classes == 2 and _are_unpaired(outputs.known_scores):
            raise InputError(
                "With flat_scores, each member has a column for each class, and these pairs do not add up to "
                "1. For one probability a member, pass np.stack([1 - X, X], axis=2)."
            )
        if not satisfies("scores", RULES[name].needs) and (np.abs(outputs.known_scores - 0.5) > 0.5001).any():
            raise InputError(f"The rule '{name}' needs probabilities, and X has values outside 0 to 1.")
        return outputs

    def _choose(self, labels: Array, truth: Array) -> Array:
        if self.keep is None:
            return np.arange(labels.shape[1])
        if not 1 <= self.keep <= labels.shape[1]:
            raise InputError(f"keep is {self.keep}, and there are {labels.shape[1]} members.")
        rows = first_at_random(np.arange(len(truth)), SAMPLE_ROWS)
        return np.sort(order_members(labels[rows], truth[rows], len(self.classes_), self.keep))

    def _kept(self, outputs: Outputs) -> Outputs:
        return outputs if self.keep is None else outputs.members(self.members_)


class BinsFusion(RuleFusion):
    """The counter table of Vigneron 2007; smoothed, unless `smoothed=False`. See `RuleFusion` for the rest.

    >>> BinsFusion().fit([[0, 0], [0, 1], [1, 1]], [0, 1, 1]).predict([[0, 1]])
    array([1])
    """

    def __init__(
        self,
        *,
        smoothed: bool = True,
        ranks: bool = False,
        keep: int | None = None,
        decay: float | None = None,
        rank_edges: tuple[int, ...] = (1, 2),
        flat_scores: bool = False,
        reject_label: Any = None,
    ) -> None:
        self.smoothed = smoothed
        self.ranks = ranks
        self.keep = keep
        self.decay = decay
        self.rank_edges = rank_edges
        self.flat_scores = flat_scores
        self.reject_label = reject_label

    def _rule_name(self) -> str:
        return f"{'smoothed-' if self.smoothed else ''}{'rank-' if self.ranks else ''}bins"
