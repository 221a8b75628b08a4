"""scikit-learn models as members: where they come from, how each is fitted, and how it is asked."""

import inspect
import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import expit, softmax
from sklearn import get_config
from sklearn.base import clone, is_regressor
from sklearn.ensemble import BaseEnsemble
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import check_is_fitted

from polyfuse.core.codes import Array
from polyfuse.core.encoding import encode_as
from polyfuse.core.errors import InputError


@dataclass(frozen=True)
class Member:
    model: Any
    spelling: Array  # What the model calls each class.
    multilabel: bool
    columns: Array | slice | None = None  # Those that it sees in its ensemble. None passes X on untouched.

    def fitted(self, X: Any, truth: Array, weights: Array | None) -> Self:
        """Return a fitted copy. `truth` is codes[sample, target]."""
        model, y = clone(self.model), self.spelling[truth if truth.shape[1] > 1 else truth[:, 0]]
        model.fit(self._seen(X), y, **({} if weights is None else _as_argument(model, weights)))
        return replace(self, model=model)

    def labels(self, X: Any) -> Array:
        """Return the codes[sample, target] of the model's own `predict`, whatever its threshold."""
        said = (
            self._places(X).round() if self._is_regressor else _by_target(self.model.predict(self._seen(X)))
        )
        return self._codes(said)

    def probabilities(self, X: Any) -> Array:
        """Return probabilities[sample, target, class]. A class that the model never saw has none."""
        every = np.arange(len(self.spelling))
        if self._is_regressor:
            return np.asarray(np.maximum(1 - np.abs(self._places(X)[:, :, None] - every), 0))
        own = self._own_probabilities(X) if hasattr(self.model, "classes_") else None
        if own is None:
            return np.asarray(self.labels(X)[:, :, None] == every, float)
        found = np.full((len(own[0][1]), len(own), len(every)), np.nan)
        for target, (classes, shares) in enumerate(own):
            found[:, target, self._codes(np.asarray(classes)[:, None])[:, 0]] = shares
        return found

    def _own_probabilities(self, X: Any) -> list[tuple[Any, Array]] | None:
        """Return each target's classes and their probabilities. Decision values go through a softmax."""
        model, multilabel = self.model, self.multilabel
        if hasattr(model, "predict_proba"):
            shares = model.predict_proba(self._seen(X))
            if isinstance(shares, list):
                return list(zip(model.classes_, shares, strict=True))
            shares = np.asarray(shares)
        elif hasattr(model, "decision_function") and not _scores_pairs(model):
            values = _by_target(model.decision_function(self._seen(X)))
            shares = expit(values) if multilabel or values.shape[1] == 1 else softmax(values, axis=1)
        else:
            return None
        if multilabel or shares.shape[1] < len(model.classes_):
            classes = self.spelling if multilabel else model.classes_
            return [(classes, np.column_stack([1 - second, second])) for second in shares.T]
        return [(model.classes_, shares)]

    @property
    def _is_regressor(self) -> bool:
        return hasattr(self.model, "__sklearn_tags__") and bool(is_regressor(self.model))

    def _places(self, X: Any) -> Array:
        """A regressor answers with a place along the sorted classes."""
        return _by_target(self.model.predict(self._seen(X))).clip(0, len(self.spelling) - 1)

    def _seen(self, X: Any) -> Any:
        if self.columns is None:
            return X
        return check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)[:, self.columns]

    def _codes(self, labels: Array) -> Array:
        try:
            return encode_as(labels, self.spelling, self.spelling[:0])
        except InputError as error:
            name = type(self.model).__name__
            raise InputError(f"{name} knows classes that y does not have. {error}") from None


def named_models(estimators: Any) -> list[tuple[str, Any]]:
    """Return the (name, model) pairs of a list or an ensemble. A model without a name gets its number."""
    if hasattr(estimators, "named_estimators_"):
        return list(estimators.named_estimators_.items())
    if isinstance(estimators, BaseEnsemble) and isinstance(getattr(estimators, "estimators_", None), list):
        estimators = estimators.estimators_
    elif hasattr(estimators, "named_estimators"):
        estimators = estimators.estimators
    if not isinstance(estimators, list | tuple):
        raise InputError(
            "estimators must be a list of classifiers, or a fitted ensemble of them such as a "
            f"BaggingClassifier, and is a {type(estimators).__name__} with no classifiers in it."
        )
    return [
        (entry[0], entry[1]) if isinstance(entry, list | tuple) else (str(number), entry)
        for number, entry in enumerate(estimators)
    ]


def members_of(estimators: Any, classes: Array, *, prefit: bool, multilabel: bool) -> dict[str, Member]:
    """Return the members by name, but for those that are "drop"."""
    pairs = named_models(estimators)
    bare = slice(None) if isinstance(estimators, BaseEnsemble) else None
    columns = getattr(estimators, "estimators_features_", [bare] * len(pairs))
    members = {}
    for (name, model), own in zip(pairs, columns, strict=True):
        if isinstance(model, str) and model == "drop":
            continue
        if isinstance(model, type) or not hasattr(model, "predict"):
            raise InputError(f"Each of the estimators must be a classifier or 'drop', and {model!r} is not.")
        if prefit:
            check_is_fitted(model)
        members[name] = Member(model, _spelling(model, classes, estimators, prefit), multilabel, own)
    if not members:
        raise InputError("estimators is empty, or all are 'drop'. At least one must be a classifier.")
    return members


def _spelling(model: Any, classes: Array, ensemble: Any, prefit: bool) -> Array:
    """Models learn the codes 0..K-1, which some insist on, unless they know the classes by name."""
    named = _classes_named(model, prefit)
    if prefit and hasattr(ensemble, "classes_") and np.ndim(ensemble.classes_[0]) == 0:
        known = ensemble.classes_.tolist()
        if not set(known) <= set(classes.tolist()):
            raise InputError(f"The {type(ensemble).__name__} knows classes that y does not have.")
        if named <= set(range(len(known))) and not hasattr(ensemble, "estimator_errors_"):  # Boosting names.
            return np.array([known.index(c) if c in known else -1 - at for at, c in enumerate(classes)])
    codes = np.arange(len(classes))
    by_name = named and (named <= set(classes.tolist()) or not named <= set(codes.tolist()))
    return classes if by_name else codes


def _classes_named(model: Any, prefit: bool) -> set[Any]:
    """Return the classes that a fitted model knows, or that an unfitted one's parameters mention."""
    named: set[Any] = set()
    for name, value in {"": model, **({} if prefit else model.get_params())}.items():
        if prefit or isinstance(value, FrozenEstimator):
            named.update(np.hstack(list(getattr(value, "classes_", [])) or [[]]).tolist())
        elif name.endswith("class_weight") and isinstance(value, dict):
            named.update(value)
        elif name.endswith(("pos_label", "constant")) and np.isscalar(value):
            named.add(value)
        elif name.endswith("scoring"):
            named.add(getattr(value, "_kwargs", {}).get("pos_label"))
    return named - {None}


def _as_argument(model: Any, weights: Array) -> dict[str, Array]:
    """Return the argument by which this model's `fit` takes sample weights."""
    if get_config()["enable_metadata_routing"]:
        takes = get_routing_for_object(model).consumes("fit", ["sample_weight"])
    elif isinstance(model, Pipeline):
        step, last = model.steps[-1]
        return {f"{step}__{name}": value for name, value in _as_argument(last, weights).items()}
    else:
        parameters = inspect.signature(model.fit).parameters.values()
        takes = any(one.name == "sample_weight" or one.kind is one.VAR_KEYWORD for one in parameters)
    if not takes:
        warnings.warn(f"{type(model).__name__} takes no sample_weight, and is fitted without.", stacklevel=2)
    return {"sample_weight": weights} if takes else {}


def _scores_pairs(model: Any) -> bool:
    """A one-against-one machine may give a value for each pair of classes."""
    shapes = (value for name, value in model.get_params().items() if name.endswith("decision_function_shape"))
    return len(model.classes_) > 2 and "ovo" in shapes


def _by_target(answers: Any) -> Array:
    array = np.asarray(answers.toarray() if hasattr(answers, "toarray") else answers)
    return array.reshape(len(array), -1)
