"""The fusion rules as scikit-learn classifiers over the members' outputs."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, column_or_1d, validate_data

from polyfuse.core.classifiers.rehearsals import LateHead
from polyfuse.core.codes import MISSING, Array
from polyfuse.core.columns import (
    LABELS,
    add_up_by_member,
    are_probabilities,
    as_numbers,
    class_columns,
    probability_columns,
)
from polyfuse.core.encoding import as_outputs, encode_as, encode_labels, encode_truth, factorize
from polyfuse.core.errors import InputError, listing
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.members.family import GROUP_FOLDS, Training
from polyfuse.core.rules import RULES, plain_rules, satisfies
from polyfuse.core.rules.rule import Rule, Setting, first_best, valid_rank_edges
from polyfuse.core.sampling import first_at_random
from polyfuse.core.verdict.selection import SAMPLE_ROWS, order_members

_ANY_VALUES: dict[str, Any] = {"dtype": None, "ensure_all_finite": False, "allow_nd": True}


def _is_plain(values: Any, n_dimensions: int) -> bool:
    """Whole numbers need none of scikit-learn's checks, which take longer than a small prediction."""
    whole = type(values) is np.ndarray and values.dtype.kind in "iu"
    return bool(whole and values.ndim == n_dimensions and values.size)


AUTO = "auto"


def rule_named(name: str) -> type[Rule]:
    """Until the outputs are seen, "auto" stands for its rule over labels."""
    if name not in (offered := [AUTO, *plain_rules()]):
        raise InputError(
            f"{name!r} is no rule for an estimator. Choose from {listing(offered, len(offered))}."
        )
    return RULES["smoothed-bins" if name == AUTO else name]


def checked_weights(sample_weight: Any, y: Array) -> Array:
    """Return a float weight for each sample. Shares that add up to 1 would count as one sample in all."""
    weights = _check_sample_weight(sample_weight, y, dtype=np.float64, ensure_non_negative=True)
    if not weights.any():
        raise InputError("Every sample_weight is zero.")
    return np.asarray(weights / min(weights[weights > 0].mean(), 1))


def equal_rows(X: Any) -> Array | None:
    """Number the rows of a table of real values, giving equal rows one number. None if all differ."""
    values = X.data if (sparse := hasattr(X, "tocsr")) else X
    if not isinstance(values, np.ndarray) or X.ndim != 2 or values.dtype.kind != "f":
        return None
    if not np.isfinite(values).all() or (values == values.round()).all():
        return None
    direction = np.random.default_rng(0).random(X.shape[1])
    places = X @ direction if sparse else np.einsum("sf,f->s", X, direction)  # BLAS rounds by position.
    numbers = np.unique(places, return_inverse=True)[1]
    return numbers if numbers.max() + 1 < len(numbers) else None


class RuleFusion(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Fuses members' outputs with any rule of `polyfuse evaluate`.

    X is labels[sample, member] of any type, or scores[sample, member, class] with the classes in sorted
    order. With two classes, a member's column may hold one probability in place of its labels.
    None and NaN are missing. A label that `fit` never met is a bin with no counts.

    Parameters
    ----------
    rule : The rule's name. "auto" is log-stacking for probabilities, and otherwise smoothed-bins.
    keep : Use only so many members, chosen by accuracy and redundancy.
    decay : Of the smoothed tables. None tunes it by leave-one-out Brier score.
    rank_edges : The last place of each interval of the rank-based tables.
    flat_scores : A 2-D X holds scores, member after member, as `VotingClassifier.transform` gives them.
    positive : The class whose probability a column holds, unless the column is named after a class.
        Among 0 and 1, no and yes and the like, it is the second.
    reject_label : The output that means rejection. `predict` then gives it for a tie or an empty cell;
        without it, `predict` gives the most probable class.
    calibrate : If False, `predict_proba` gives the rule's own scores, scaled to sum to 1.

    >>> RuleFusion("vote").fit([["a", "a", "b"], ["b", "b", "b"]], ["a", "b"]).predict([["b", None, "b"]])
    array(['b'], dtype='<U1')
    """

    def __init__(
        self,
        rule: str = AUTO,
        *,
        keep: int | None = None,
        decay: float | None = None,
        rank_edges: tuple[int, ...] = (1, 2),
        flat_scores: bool = False,
        positive: Any = None,
        reject_label: Any = None,
        calibrate: bool = True,
    ) -> None:
        self.rule = rule
        self.keep = keep
        self.decay = decay
        self.rank_edges = rank_edges
        self.flat_scores = flat_scores
        self.positive = positive
        self.reject_label = reject_label
        self.calibrate = calibrate

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        tags.input_tags.three_d_array = True
        tags.classifier_tags.poor_score = True  # On raw features, which are no members' outputs.
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Fit on outputs that the members gave for samples they did not train on.

        A sample counts as often as its weight says. Tuning leaves it out whole, and its group with it.
        """
        rule, X = rule_named(self._rule_name()), self._checked(X, reset=True)
        if self.decay is not None and not 0 <= self.decay < np.inf:
            raise InputError(f"decay is {self.decay}, and must be a number from 0 upwards, or None.")
        truth = self._learn_classes(y, len(X))
        outputs = self._learn_outputs(X, rule)
        if self._rule_name() == AUTO and self._are_probabilities(outputs):
            rule = RULES["log-stacking"]
        if groups is None and self.other_labels_.dtype.kind == "f" and len(self.other_labels_) > len(X):
            groups = equal_rows(X)  # Among so many labels, only copies agree in all.
        training = _training(truth, groups, sample_weight)
        outputs = outputs if len(training.rows) == len(X) else outputs.rows(training.rows)
        n_classes = len(self.classes_)
        totals = np.bincount(training.truth, None if sample_weight is None else training.weights, n_classes)
        self.class_prior_ = totals / totals.sum()
        self.members_ = self._choose(outputs.labels, training)
        shape = n_classes, n_classes + len(self.other_labels_), len(self.members_)
        self.rule_ = rule(Setting(*shape, valid_rank_edges(self.rank_edges), self.decay))
        if obstacle := self.rule_.obstacle():
            raise InputError(f"The rule '{rule.name}' does not apply: {obstacle}.")
        self.state_ = self.rule_.fit(outputs := self._kept(outputs), training)
        self.head_ = LateHead(self.rule_, self.state_, outputs, training) if self.calibrate else None
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return calibrated probabilities, which agree with `predict`. With no evidence, the prior."""
        outputs = self._outputs(X)
        if self.head_:
            scores = self.rule_.scores(self.state_, outputs)
            return self.head_.fitted.probabilities(self.rule_, scores, first_best(scores).astype(np.int32))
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
        return self.rule

    def _are_probabilities(self, outputs: Outputs) -> bool:
        given = self.takes_scores_ or (self.probability_of_ != LABELS).any()
        return bool(given and are_probabilities(outputs.known_scores))

    def _checked(self, X: Any, *, reset: bool) -> Array:
        # Left to NumPy, a list that mixes text and NaN would get the label "nan".
        values = as_outputs(X) if isinstance(X, list) and np.ndim(X) == 2 else X
        checked: Array = X if _is_plain(X, 2) else check_array(values, **_ANY_VALUES)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return checked

    def _learn_classes(self, y: Any, n_rows: int) -> Array:
        if y is None:
            raise InputError("Fusion requires y to be passed, but the target y is None.")
        y = y if _is_plain(y, 1) else column_or_1d(y, warn=True)
        truth, classes = encode_truth(y, n_rows)
        if truth.min() < 0:
            raise InputError("y has missing labels (NaN or None). Leave those samples out.")
        if not _is_plain(y, 1):
            check_classification_targets(np.repeat(classes, 3))
        self.classes_ = classes
        return truth

    def _learn_outputs(self, X: Array, rule: type[Rule]) -> Outputs:
        """Settle what X holds, once: a later batch may be too small to show it."""
        self.takes_scores_, self.other_labels_ = X.ndim > 2 or self.flat_scores, self.classes_[:0]
        self.class_columns_: Array | None = None
        self.probability_of_ = np.full(X.shape[1], LABELS)
        if not self.takes_scores_ and self._has_fractions(X):
            self._learn_columns(as_numbers(X))
        if self.takes_scores_:
            return self._scores(X, rule)
        labels, self.other_labels_ = encode_labels(self._label_columns(X), self.classes_, self.reject_label)
        return self._table(X, labels, rule)

    def _has_fractions(self, X: Array) -> bool:
        def among(values: Array) -> bool:
            numbers = as_numbers(values)
            fractions = numbers[numbers > np.floor(numbers)]
            return bool((fractions != self.reject_label).any())

        # Finding the distinct values is quick for labels, and the first rows spare it for probabilities.
        return X.dtype.kind in "fO" and (among(X[:16]) or among(factorize(X)[1]))

    def _learn_columns(self, numbers: Array) -> None:
        headings = list(getattr(self, "feature_names_in_", [""] * numbers.shape[1]))
        self.class_columns_ = class_columns(numbers, self.classes_, headings)
        if self.class_columns_ is not None:
            self.takes_scores_ = True
            return
        self.probability_of_ = probability_columns(numbers, self.classes_, headings, self.positive)
        if (self.probability_of_ == LABELS).all():
            warnings.warn(
                "X has fractions that are no probabilities of one of two classes, so each is taken for a "
                "label. Pass scores as [sample, member, class], or set flat_scores=True.",
                stacklevel=4,
            )

    def _outputs(self, X: Any) -> Outputs:
        check_is_fitted(self, "state_")
        X = self._checked(X, reset=False)
        fitted_on_table = not self.takes_scores_ or self.class_columns_ is not None
        if (X.ndim == 2 and not self.flat_scores) != fitted_on_table:
            raise InputError(
                f"This estimator was fitted on {'a 2-D table' if fitted_on_table else 'scores'}."
            )
        if self.takes_scores_:
            return self._kept(self._scores(X, type(self.rule_)))
        return self._kept(self._table(X, self._encode(self._label_columns(X)), type(self.rule_)))

    def _label_columns(self, X: Array) -> Array:
        labelled = self.probability_of_ == LABELS
        return X if labelled.all() else X[:, labelled]

    def _encode(self, X: Array) -> Array:
        try:
            return encode_as(X, self.classes_, self.other_labels_, reject_label=self.reject_label)
        except InputError:
            given, known = factorize(X)[1].tolist(), [*self.classes_.tolist(), *self.other_labels_.tolist()]
            if not {isinstance(label, str) for label in given} & {isinstance(label, str) for label in known}:
                raise  # Text where there were numbers, or the reverse, is a mistake and no new label.
            if self._has_fractions(X) and not self._has_fractions(np.array(known, object)):
                raise InputError("X has fractions where it had labels at fitting.") from None
        others = np.array([*self.other_labels_.tolist(), *set(given).difference(known)], object)
        codes = encode_as(X, self.classes_, others, reject_label=self.reject_label)
        return np.minimum(codes.astype(np.int32), len(known)).astype(codes.dtype)

    def _table(self, X: Array, labels: Array, rule: type[Rule]) -> Outputs:
        """Join the coded columns of labels with the columns of probabilities."""
        if labels.shape == X.shape and rule.needs == "labels":
            return Outputs(labels)
        scored, depth = self.probability_of_ != LABELS, self.rank_edges[-1]
        scores = np.full((*X.shape, len(self.classes_)), np.nan, np.float32)
        codes = np.empty(X.shape, labels.dtype)
        codes[:, ~scored] = labels
        if scored.any():
            given = as_numbers(X[:, scored])
            if X.dtype.kind in "US" or not are_probabilities(given):
                raise InputError("X has values outside 0 to 1 where it had probabilities at fitting.")
            second = np.where(self.probability_of_[scored], given, 1 - given).clip(0, 1)
            scores[:, scored] = np.stack([1 - second, second], axis=2)
            codes[:, scored] = Outputs.from_scores(scores[:, scored], 1).labels
        return Outputs.from_scores(scores, depth, codes)

    def _scores(self, X: Array, rule: type[Rule]) -> Outputs:
        n_classes = len(self.classes_)
        if X.shape[-1] % n_classes or X.shape[2:] not in ((), (n_classes,)):
            raise InputError(
                f"Each member needs a score for each of {n_classes} classes, but X is {X.shape}."
            )
        X = as_numbers(X) if X.dtype.kind == "O" else X
        X = X if self.class_columns_ is None else X[:, self.class_columns_]
        if X.ndim == 2 and n_classes == 2 and are_probabilities(X) and not add_up_by_member(X, 2, 0.1):
            raise InputError(
                "With flat_scores, each member has a column for each class, and these pairs do not add up to "
                "1. For one probability a member, leave flat_scores off."
            )
        outputs = Outputs.from_scores(X.reshape(len(X), -1, n_classes), self.rank_edges[-1])
        if not satisfies("scores", rule.needs) and not are_probabilities(outputs.known_scores):
            raise InputError(f"The rule '{rule.name}' needs probabilities, and X has values outside 0 to 1.")
        return outputs

    def _choose(self, labels: Array, training: Training) -> Array:
        if self.keep is None:
            return np.arange(labels.shape[1])
        if not 1 <= self.keep <= labels.shape[1]:
            raise InputError(f"keep is {self.keep}, and there are {labels.shape[1]} members.")
        rows = first_at_random(np.arange(len(labels)), SAMPLE_ROWS)
        if np.ptp(training.weights):  # Evenly spaced along the running total: each as often as it weighs.
            ends = np.cumsum(training.weights)
            rows = np.searchsorted(ends, (np.arange(len(rows)) + 0.5) * ends[-1] / len(rows))
        return np.sort(order_members(labels[rows], training.truth[rows], len(self.classes_), self.keep))

    def _kept(self, outputs: Outputs) -> Outputs:
        return outputs if self.keep is None else outputs.members(self.members_)


def _training(truth: Array, groups: Any, sample_weight: Any) -> Training:
    """Describe the rows that have any weight."""
    folds = None if groups is None else (factorize(column_or_1d(groups))[0] % GROUP_FOLDS).astype(np.int8)
    if folds is not None and len(folds) != len(truth):
        raise InputError(f"There are {len(folds):,} groups for {len(truth):,} samples: give one for each.")
    if sample_weight is None:
        return Training(truth, np.ones(len(truth), np.int8), np.arange(len(truth)), folds)
    weights = checked_weights(sample_weight, truth)
    return Training(truth, weights, np.arange(len(truth)), folds).take(weights > 0)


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
        positive: Any = None,
        reject_label: Any = None,
        calibrate: bool = True,
    ) -> None:
        self.smoothed = smoothed
        self.ranks = ranks
        self.keep = keep
        self.decay = decay
        self.rank_edges = rank_edges
        self.flat_scores = flat_scores
        self.positive = positive
        self.reject_label = reject_label
        self.calibrate = calibrate

    def _rule_name(self) -> str:
        return f"{'smoothed-' if self.smoothed else ''}{'rank-' if self.ranks else ''}bins"
