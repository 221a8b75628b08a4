"""A scikit-learn classifier that fuses other scikit-learn classifiers."""

from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.metaestimators import _BaseComposition
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from polyfuse.core.codes import Array
from polyfuse.core.encoding import encode_as
from polyfuse.core.errors import InputError
from polyfuse.core.estimators import RuleFusion


class FusedClassifier(ClassifierMixin, _BaseComposition):  # type: ignore[misc]
    """Fits the members, and a fusion rule on outputs that they gave for samples they had not trained on.

    Parameters
    ----------
    estimators : Classifiers, or (name, classifier) pairs.
    rule : The rule's name.
    keep : Use only so many members. The others are never refitted or asked.
    cv : The folds for cross-fitting, as in `cross_val_predict`.
    prefit : The members are fitted already, on other data than `fit` gets. To mix fitted members with
        unfitted ones, wrap each fitted one in `sklearn.frozen.FrozenEstimator`.
    n_jobs : How many members to fit at once.
    """

    def __init__(
        self,
        estimators: list[Any],
        rule: str = "smoothed-bins",
        *,
        keep: int | None = None,
        cv: Any = 5,
        prefit: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.estimators = estimators
        self.rule = rule
        self.keep = keep
        self.cv = cv
        self.prefit = prefit
        self.n_jobs = n_jobs

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params: dict[str, Any] = self._get_params("estimators", deep=deep and self._named)
        return params

    def set_params(self, **params: Any) -> Self:
        if self._named:
            self._set_params("estimators", **params)
        else:
            super().set_params(**params)
        return self

    def __sklearn_clone__(self) -> Self:
        """A search clones its estimator, which would undo the fitting of prefit members."""
        cloned: Self = super().__sklearn_clone__()
        if self.prefit:
            cloned.estimators = copy(self.estimators)
        return cloned

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        members = [get_tags(member).input_tags for member in self._members]
        tags.input_tags.allow_nan = all(member.allow_nan for member in members)
        tags.input_tags.sparse = all(member.sparse for member in members)
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """With `groups`, a sample's outputs come from members that saw none of its group."""
        validate_data(self, X, y, skip_check_array=True)
        X, y, groups = indexable(X, column_or_1d(y, warn=True), groups)
        check_classification_targets(y)
        self.classes_, members = np.unique(y), self._members
        parallel = Parallel(n_jobs=self.n_jobs)
        scores = self._scores(members, X) if self.prefit else self._cross_fit(parallel, X, y, groups)
        self.fusion_ = RuleFusion(self.rule, keep=self.keep).fit(scores, y, groups)
        kept = [members[number] for number in self.fusion_.members_]
        self.estimators_ = kept if self.prefit else parallel(delayed(clone(m).fit)(X, y) for m in kept)
        return self

    def predict_proba(self, X: Any) -> Array:
        scores = self._all_scores(X)
        return self.fusion_.predict_proba(scores)

    def predict(self, X: Any) -> Array:
        scores = self._all_scores(X)
        return self.fusion_.predict(scores)

    @property
    def _named(self) -> bool:
        return isinstance(self.estimators, list) and all(
            isinstance(entry, tuple) for entry in self.estimators
        )

    @property
    def _members(self) -> list[Any]:
        return [entry[1] if isinstance(entry, tuple) else entry for entry in self.estimators]

    def _cross_fit(self, parallel: Parallel, X: Any, y: Array, groups: Any) -> Array:
        by_group = groups is not None and isinstance(self.cv, int)
        splitter = StratifiedGroupKFold(self.cv) if by_group else check_cv(self.cv, y, classifier=True)
        folds, members = list(splitter.split(X, y, groups)), self._members
        found = parallel(
            delayed(_held_out_scores)(clone(member), X, y, *fold, self.classes_)
            for fold in folds
            for member in members
        )
        scores = np.full((len(y), len(members), len(self.classes_)), np.nan, np.float32)
        for number, block in enumerate(found):
            scores[folds[number // len(members)][1], number % len(members)] = block
        return scores

    def _scores(self, members: list[Any], X: Any) -> Array:
        return np.stack([_scores_of(member, X, self.classes_) for member in members], axis=1)

    def _all_scores(self, X: Any) -> Array:
        check_is_fitted(self, "fusion_")
        kept = self._scores(self.estimators_, X)
        scores = np.full((len(kept), self.fusion_.n_features_in_, len(self.classes_)), np.nan, np.float32)
        scores[:, self.fusion_.members_] = kept
        return scores


def _held_out_scores(member: Any, X: Any, y: Array, train: Array, test: Array, classes: Array) -> Array:
    return _scores_of(member.fit(_safe_indexing(X, train), y[train]), _safe_indexing(X, test), classes)


def _scores_of(member: Any, X: Any, classes: Array) -> Array:
    """Return a member's probabilities by class name. It has none for a class that it never saw."""
    check_is_fitted(member)
    try:
        columns = encode_as(np.asarray(member.classes_)[:, None], classes, classes[:0])[:, 0]
    except InputError as error:
        raise InputError(f"{type(member).__name__} knows classes that y does not have. {error}") from None
    own = (
        member.predict_proba(X)
        if hasattr(member, "predict_proba")
        else member.predict(X)[:, None] == member.classes_
    )
    scores = np.full((len(own), len(classes)), np.nan, np.float32)
    scores[:, columns] = own
    return scores
