"""Logistic regression on answers, each a label and perhaps a confidence.

A confidence is on its member's own scale, so only its rank counts. It places the answer between two knots,
and the answer's evidence for each class is interpolated between theirs.
"""

from typing import NamedTuple

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.compiled import kernel, reordering_kernel
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.rules.rule import exponentiate

_KNOTS = (0.0, 0.04, 0.15, 0.35, 0.6, 0.85, 1.0)  # Quantiles. Errors gather at the low end.
N_KNOTS = len(_KNOTS)  # As a place, it stands for an answer without a confidence.
OFF_SCALE = 3.0  # A confidence that is so many ranges above all earlier ones counts as none.
_PLACES = np.linspace(0, N_KNOTS - 1, 8 * (N_KNOTS - 1) + 1)
# Prior standard deviations of a curve's level and of each step from it: for one label and class, and
# shared by all of a member's labels for the class that they name.
_OWN, _SHARED, _OFFSET = (0.4, 0.15), (3.0, 0.7), 5.0
_BEND = 0.5  # Past so many deviations the penalty is straight, since a few confusions are real and large.
_SOLVER = {"maxiter": 100, "gtol": 0.0, "ftol": 1e-5, "maxcor": 6}


class BinnedAnswers(NamedTuple):
    bins: Array  # [sample, member]: a label's code less MISSING.
    places: Array  # Among the knots.
    n_bins: int

    @classmethod
    def of(cls, outputs: Outputs, scales: Array, n_labels: int) -> "BinnedAnswers":
        bins = outputs.labels.astype(np.int32) - MISSING
        places = _place(np.ascontiguousarray(outputs.known_confidences), scales)
        places[bins < -MISSING] = N_KNOTS
        return cls(bins, places, n_labels - MISSING)

    def rows(self, chosen: Array) -> "BinnedAnswers":
        return BinnedAnswers(self.bins[chosen], self.places[chosen], self.n_bins)

    def members(self, chosen: Array) -> "BinnedAnswers":
        return BinnedAnswers(self.bins.take(chosen, 1), self.places.take(chosen, 1), self.n_bins)


def fit_scales(confidences: Array) -> Array:
    """Return [member, confidence or place, point], to interpolate in. Equal confidences share a place."""
    scales = np.full((confidences.shape[1], 2, len(_PLACES)), np.nan)
    levels = np.interp(_PLACES, np.arange(N_KNOTS), _KNOTS)
    for scale, own in zip(scales, confidences.T, strict=True):
        if len(own := np.sort(own[~np.isnan(own)])):
            scale[0] = own[np.rint(levels * (len(own) - 1)).astype(int)]
            ranks = (own.searchsorted(scale[0]) + own.searchsorted(scale[0], "right")) / (2 * len(own))
            scale[1] = np.interp(ranks, _KNOTS, np.arange(N_KNOTS))
    return scales


def knot_shares(values: Array, scale: Array) -> Array:
    """Return [value, knot]: the two knots beside a value's place share it."""
    places = np.interp(values, *scale).astype(np.float32)
    return np.asarray(np.maximum(1 - np.abs(places[:, None] - np.arange(N_KNOTS, dtype=np.float32)), 0))


def fit_stacker(answers: BinnedAnswers, truth: Array, weights: Array, n_classes: int) -> tuple[Array, Array]:
    """Return evidence[member, bin, knot, class], and the log prior, which is -inf for an absent class."""
    from scipy.optimize import minimize

    n_members, n_bins = answers.bins.shape[1], answers.n_bins
    curves = _curves() if (answers.places < N_KNOTS).any() else np.ones((1, 1))
    bins, places = answers.bins, np.minimum(answers.places, len(curves) - 1)
    truth, weights = truth.astype(np.intp), weights.astype(float)
    shape, names = (n_members, n_bins, len(curves), n_classes), np.eye(n_bins, n_classes, MISSING)
    usage = np.zeros((*shape[:3], 1))
    _scatter(bins, places, weights[:, None].copy(), usage)
    seen = np.einsum("mbk,kj->mbj", usage[..., 0], curves**2)
    steps = np.minimum(np.arange(len(curves)), 1)
    own, shared = (np.array(deviations)[steps] ** -2.0 for deviations in (_OWN, _SHARED))
    # Of each group of parameters: its ridge, and about how much the data adds to its curvature.
    groups = (
        (np.broadcast_to(own[:, None], shape), np.broadcast_to(seen[..., None], shape) / n_classes),
        (np.broadcast_to(shared, (n_members, len(curves))), seen.sum(1)),
        (np.full(n_classes, _OFFSET**-2), np.full(n_classes, weights.sum() / n_classes)),
    )
    ridges, counts = (np.concatenate([group[part].ravel() for group in groups]) for part in (0, 1))
    units, cuts = (ridges + 0.05 * counts) ** -0.5, np.cumsum([ridge.size for ridge, _ in groups[:2]])

    def unpack(flat: Array) -> tuple[Array, Array]:
        own, shared, prior = np.split(flat * units, cuts)
        named = shared.reshape(n_members, 1, len(curves), 1) * names[:, None]
        return curves @ (own.reshape(shape) + named), prior

    def cost_and_gradient(flat: Array) -> tuple[float, Array]:
        errors, table = _add_up(bins, places, *unpack(flat)), np.zeros(shape)
        cost, pull = _to_errors(errors, truth, weights), ridges * flat * units
        bends = np.sqrt(1 + pull * flat * units / _BEND**2)
        _scatter(bins, places, errors, table)
        table = curves.T @ table
        parts = table.ravel(), np.einsum("mbjc,bc->mj", table, names).ravel(), np.einsum("sc->c", errors)
        return cost + _BEND**2 * (bends - 1).sum(), (np.concatenate(parts) + pull / bends) * units

    found = minimize(cost_and_gradient, np.zeros(len(units)), jac=True, method="L-BFGS-B", options=_SOLVER)
    evidence, prior = unpack(found.x)
    prior[np.bincount(truth, minlength=n_classes) == 0] = -np.inf
    return _with_averages(evidence, usage).astype(np.float32), prior


def stacked(answers: BinnedAnswers, evidence: Array, prior: Array) -> Array:
    """Return probabilities[sample, class]."""
    places = np.minimum(answers.places, evidence.shape[2] - 1)
    odds = exponentiate(_add_up(answers.bins, places, evidence, prior))
    return np.asarray(odds / odds.sum(1, keepdims=True))


def _curves() -> Array:
    """Return [knot, parameter]: a level, the steps away from the middle knot, and one for no confidence."""
    knots, middle = np.arange(N_KNOTS + 1)[:, None], N_KNOTS // 2
    below, above = knots <= np.arange(middle), (knots > np.arange(middle, N_KNOTS - 1)) & (knots < N_KNOTS)
    return np.hstack([np.ones_like(knots), below, above, 2 * (knots == N_KNOTS)]).astype(float)


def _with_averages(evidence: Array, usage: Array) -> Array:
    """What training never met, be it no confidence, a rejection or no answer, counts as the average."""
    weighed, gaps = evidence * usage, np.s_[:, :-MISSING, -1]
    by_label = weighed.sum(2) / np.maximum(usage.sum(2), 1e-12)
    evidence[:, :, -1] = np.where((usage[:, :, -1] == 0) & (usage.sum(2) > 0), by_label, evidence[:, :, -1])
    by_member = weighed.sum(2).sum(1) / np.maximum(usage.sum(2).sum(1), 1e-12)
    evidence[gaps] = np.where(usage[gaps] == 0, by_member[:, None], evidence[gaps])
    return evidence


@kernel
def _place(confidences: Array, scales: Array) -> Array:
    places = np.empty(confidences.shape, np.float32)
    for sample in range(len(places)):
        for member in range(len(scales)):
            given, known, at = confidences[sample, member], scales[member, 0], scales[member, 1]
            above = np.searchsorted(known, given)
            if not given <= known[-1] + OFF_SCALE * (known[-1] - known[0]):  # Or either is NaN.
                places[sample, member] = N_KNOTS
            elif above == 0 or above == len(known):
                places[sample, member] = at[max(above - 1, 0)]
            else:
                share = (known[above] - given) / (known[above] - known[above - 1])
                places[sample, member] = at[above] + share * (at[above - 1] - at[above])
    return places


@reordering_kernel
def _add_up(bins: Array, places: Array, evidence: Array, prior: Array) -> Array:
    logs = np.empty((len(bins), len(prior)))
    for sample in range(len(bins)):
        for label in range(len(prior)):
            logs[sample, label] = prior[label]
        for member in range(bins.shape[1]):
            own, knot = np.uintp(bins[sample, member]), np.uintp(places[sample, member])
            share = places[sample, member] - knot
            upper = knot + np.uintp(share > 0)
            for label in range(len(prior)):
                low, high = evidence[member, own, knot, label], evidence[member, own, upper, label]
                logs[sample, label] += low + share * (high - low)
    return logs


@reordering_kernel
def _scatter(bins: Array, places: Array, amounts: Array, table: Array) -> None:
    """The transpose of `_add_up`."""
    for sample in range(len(bins)):
        for member in range(bins.shape[1]):
            own, knot = np.uintp(bins[sample, member]), np.uintp(places[sample, member])
            share = places[sample, member] - knot
            upper = knot + np.uintp(share > 0)
            for label in range(amounts.shape[1]):
                table[member, own, knot, label] += (1 - share) * amounts[sample, label]
                table[member, own, upper, label] += share * amounts[sample, label]


@reordering_kernel
def _to_errors(logs: Array, truth: Array, weights: Array) -> float:
    """Return the log loss, and turn the log odds into its gradient."""
    cost = 0.0
    for sample in range(len(logs)):
        top, total = -np.inf, 0.0
        for label in range(logs.shape[1]):
            top = max(top, logs[sample, label])
        lead = top - logs[sample, truth[sample]]
        for label in range(logs.shape[1]):
            logs[sample, label] = np.exp(np.float32(logs[sample, label] - top))
            total += logs[sample, label]
        cost += weights[sample] * (lead + np.log(total))
        for label in range(logs.shape[1]):
            logs[sample, label] *= weights[sample] / total
        logs[sample, truth[sample]] -= weights[sample]
    return cost
