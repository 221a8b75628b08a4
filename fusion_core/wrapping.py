"""A scikit-learn classifier that fuses other scikit-learn classifiers."""

from contextlib import suppress
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.utils import Bunch, Tags, get_tags, indexable
from sklearn.utils.metaestimators import _BaseComposition, _safe_split
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.estimators import AUTO, RuleFusion, checked_weights, equal_rows, rule_named
from polyfuse.core.pool import Member, members_of, named_models


class FusedClassifier(ClassifierMixin, _BaseComposition):  # type: ignore[misc]
    """Fits the members, and a fusion rule on outputs that they gave for samples they had not trained on.

    Rules over labels hear each member's own `predict`. The others hear its `predict_proba`, or else the
    softmax of its `decision_function`, or else its label as if it were sure.

    Parameters
    ----------
    estimators : Classifiers, (name, classifier) pairs, or an ensemble such as a fitted `BaggingClassifier`.
        "drop" in place of a classifier leaves it out.
    rule : The rule's name. "auto" is log-stacking if every member has `predict_proba`, else smoothed-bins.
    keep : Use only so many members. The others are never refitted or asked.
    cv : The folds for cross-fitting, as in `cross_val_predict`. "prefit" is the same as `prefit=True`.
    prefit : The members are fitted already, on other data than `fit` gets. To mix fitted members with
        unfitted ones, wrap each fitted one in `sklearn.frozen.FrozenEstimator`.
    n_jobs : How many members to fit at once.
    calibrate : If False, `predict_proba` gives the rule's own scores, scaled to sum to 1. By default it is
        calibrated, except under "mean", which is soft voting as `VotingClassifier` does it.

    Attributes
    ----------
    estimators_ : The fitted members that are used.
    named_estimators_ : Every member by name: fitted, or "drop" if it is not used.
    fusion_ : The fitted `RuleFusion`. With a multilabel y, a list of one for each column.
    """

    def __init__(
        self,
        estimators: Any,
        rule: str = AUTO,
        *,
        keep: int | None = None,
        cv: Any = 5,
        prefit: bool = False,
        n_jobs: int | None = None,
        calibrate: bool | None = None,
    ) -> None:
        self.estimators = estimators
        self.rule = rule
        self.keep = keep
        self.cv = cv
        self.prefit = prefit
        self.n_jobs = n_jobs
        self.calibrate = calibrate

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params: dict[str, Any] = self._get_params("estimators", deep=deep and self._named)
        return params

    def set_params(self, **params: Any) -> Self:
        self.estimators = params.pop("estimators", self.estimators)
        if self._named:
            self._set_params("estimators", **params)
        else:
            super().set_params(**params)
        return self

    def __sklearn_clone__(self) -> Self:
        """A search clones its estimator, which would undo the fitting of prefit members or of an ensemble."""
        cloned: Self = super().__sklearn_clone__()
        if self._prefit or hasattr(self.estimators, "estimators_"):
            cloned.estimators = copy(self.estimators)
        return cloned

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        with suppress(InputError, TypeError):  # `fit` reports it.
            models = (model for _, model in named_models(self.estimators))
            inputs = [get_tags(model).input_tags for model in models if hasattr(model, "__sklearn_tags__")]
            for name in ("allow_nan", "sparse", "pairwise"):
                setattr(tags.input_tags, name, bool(inputs) and all(getattr(own, name) for own in inputs))
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """With `groups`, a sample's outputs come from members that saw none of its group.

        `sample_weight` goes to the members and to the rule.
        """
        validate_data(self, X, y, skip_check_array=True)
        self._check_columns(X)
        if self._named:
            self._validate_names([name for name, _ in self.estimators])
        classes, truth = self._learn_classes(y)
        X, truth, groups = indexable(X, truth, groups)
        weights = None if sample_weight is None else checked_weights(sample_weight, truth)
        named = members_of(self.estimators, classes, prefit=self._prefit, multilabel=truth.shape[1] > 1)
        members, parallel = list(named.values()), Parallel(n_jobs=self.n_jobs)
        graded = all(hasattr(member.model, "predict_proba") for member in members)
        rule = "log-stacking" if self.rule == AUTO and graded else self.rule
        self._hears_labels = rule_named(rule).needs == "labels"
        if self._prefit:
            answers = np.stack([_ask(member, X, self._hears_labels) for member in members], axis=1)
        else:
            answers = self._cross_fit(parallel, members, X, truth, groups, weights)
        units = equal_rows(X) if groups is None else groups  # Copies must not vouch for each other.
        calibrate = rule != "mean" if self.calibrate is None else self.calibrate
        self._fusions = [
            RuleFusion(rule, keep=self.keep, calibrate=calibrate).fit(
                _about(answers, target, np.unique(own)), own, units, weights
            )
            for target, own in enumerate(truth.T)
        ]
        used = np.unique([fusion.members_ for fusion in self._fusions]).tolist()
        kept = [members[number] for number in used]
        kept = kept if self._prefit else parallel(delayed(one.fitted)(X, truth, weights) for one in kept)
        self._kept, self._n_members = dict(zip(used, kept, strict=True)), len(members)
        self.fusion_ = self._fusions if len(self._fusions) > 1 else self._fusions[0]
        self.estimators_ = [member.model for member in kept]
        self.named_estimators_ = Bunch(**{name: "drop" for name, _ in named_models(self.estimators)})
        self.named_estimators_.update(
            zip(np.array(list(named))[used].tolist(), self.estimators_, strict=True)
        )
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return probabilities[sample, class]; with a multilabel y, that of each label being there."""
        found = [(fusion.predict_proba(own), fusion.classes_) for fusion, own in self._by_target(X)]
        return (
            found[0][0] if len(found) == 1 else np.column_stack([shares @ codes for shares, codes in found])
        )

    def predict(self, X: Any) -> Array:
        codes = [fusion.predict(own) for fusion, own in self._by_target(X)]
        return np.asarray(self.classes_[codes[0]]) if len(codes) == 1 else np.column_stack(codes)

    @property
    def _prefit(self) -> bool:
        return self.prefit or (isinstance(self.cv, str) and self.cv == "prefit")

    @property
    def _named(self) -> bool:
        listed = isinstance(self.estimators, list)
        return listed and all(isinstance(entry, list | tuple) for entry in self.estimators)

    def _check_columns(self, X: Any) -> None:
        """An ensemble's members know their columns by place alone."""
        if self._prefit and hasattr(self.estimators, "estimator_"):
            validate_data(self.estimators, X, reset=False, skip_check_array=True)

    def _learn_classes(self, y: Any) -> tuple[Array, Array]:
        """Return the classes, and the truth as codes[sample, target]."""
        if is_multilabel(y):
            truth = np.asarray(y.toarray() if hasattr(y, "toarray") else y, int)
            self.classes_: Any = [np.arange(2)] * truth.shape[1]
            return np.arange(2), truth
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        return self.classes_, codes[:, None]

    def _cross_fit(
        self,
        parallel: Parallel,
        members: list[Member],
        X: Any,
        truth: Array,
        groups: Any,
        weights: Array | None,
    ) -> Array:
        # Several targets have no one class to stratify by.
        y = truth[:, 0] if truth.shape[1] == 1 else np.zeros(len(truth), int)
        splitter = check_cv(self.cv, y, classifier=True)
        if groups is not None and (self.cv is None or isinstance(self.cv, int | np.integer)):
            splitter = StratifiedGroupKFold(splitter.n_splits)
        folds = list(splitter.split(X, y, groups))
        found = parallel(
            delayed(_ask_held_out)(member, X, truth, weights, *fold, self._hears_labels)
            for fold in folds
            for member in members
        )
        answers = np.full((len(y), len(members), *found[0].shape[1:]), np.nan, np.float32)
        for number, block in enumerate(found):
            answers[folds[number // len(members)][1], number % len(members)] = block
        return answers

    def _by_target(self, X: Any) -> list[tuple[RuleFusion, Array]]:
        """Ask the kept members. Return each target's rule, with their answers about that target."""
        check_is_fitted(self, "fusion_")
        self._check_columns(X)
        found = np.stack([_ask(member, X, self._hears_labels) for member in self._kept.values()], axis=1)
        answers = np.full((len(found), self._n_members, *found.shape[2:]), np.nan, np.float32)
        answers[:, list(self._kept)] = found
        return [(rule, _about(answers, target, rule.classes_)) for target, rule in enumerate(self._fusions)]


def _ask(member: Member, X: Any, for_labels: bool) -> Array:
    """Return labels[sample, target] or probabilities[sample, target, class]. NaN is missing."""
    if not for_labels:
        return member.probabilities(X).astype(np.float32)
    codes = member.labels(X)
    return np.where(codes < 0, np.float32(np.nan), codes.astype(np.float32))


def _ask_held_out(
    member: Member, X: Any, truth: Array, weights: Array | None, train: Array, test: Array, for_labels: bool
) -> Array:
    seen, unseen = (_safe_split(member.model, X, None, rows, train)[0] for rows in (train, test))
    fitted = member.fitted(seen, truth[train], None if weights is None else weights[train])
    return _ask(fitted, unseen, for_labels)


def _about(answers: Array, target: int, classes: Array) -> Array:
    return answers[:, :, target] if answers.ndim == 3 else answers[:, :, target].take(classes, axis=2)
