"""Algorithms A and B over window counts and thresholds (the paper's figures 3 and 4), and eq. 6."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.identification.candidates import Candidates
from polyfuse.core.identification.enrolment import HeldOutTemplates, Roster, Templates, spread
from polyfuse.core.identification.matcher import GalleryOptions, is_coded
from polyfuse.core.identification.paper import PaperMatcher
from polyfuse.core.identification.template_source import TemplateSource
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.members.family import View

WINDOW_COUNTS = (2, 4, 8, 12, 24)
THRESHOLDS = tuple(step / 10 for step in range(10))
_SHARPNESS = 2.0 ** np.arange(1, 8.5, 0.5)  # Of a posterior over rank sums that run from 0 to 1.
_SWEPT_PROBES, _SWEPT_CODED_PROBES = 1000, 200

Plans = list[tuple[int, list[float]]]  # Window counts, each with its thresholds.


@dataclass(frozen=True)
class Sweep:
    """Results with one window count."""

    accuracy: dict[str, Array]  # By rule: rank-1 at each threshold.
    log_posterior: float  # Of the true user, on average: what eq. 6 maximises.


def sweep(
    views: list[View],
    gallery: Templates,
    probes: list[Array],
    mates: Array,
    windows: int,
    thresholds: list[float],
) -> Sweep:
    """Search at each threshold. The posterior is a softmax of algorithm A's sums at the first one."""
    matcher = PaperMatcher.unweighted(views, gallery, GalleryOptions(windows))
    hits, logs = np.zeros((2, len(thresholds))), np.zeros(len(_SHARPNESS))
    for rows, comparison in matcher.compare(matcher.enrol(gallery), probes):
        for column, threshold in enumerate(thresholds):
            scores = comparison.rank_sum(threshold), comparison.survivors(threshold)
            hits[:, column] += [(Candidates.best(one, 2).ranks(mates[rows]) == 1).sum() for one in scores]
            if not column:
                logs += _log_posteriors(np.maximum(scores[0], 0) / comparison.windows.shape[1], mates[rows])
    accuracy = dict(zip(("rank-sum", "survivors"), hits / len(mates), strict=True))
    return Sweep(accuracy, float(logs.max() / len(mates)))


def _log_posteriors(scores: Array, mates: Array) -> Array:
    behind = scores - scores.max(1, keepdims=True)
    own = behind[np.arange(len(mates)), mates].sum()
    return np.array(
        [
            sharp * own - np.log(np.exp(np.maximum(sharp * behind, -60)).sum(1)).sum()
            for sharp in _SHARPNESS.tolist()
        ]
    )


@dataclass(frozen=True)
class Sweeps:
    by_windows: dict[int, Sweep]  # Each at `thresholds[0]`, and the run's own window count at all of them.
    windows: int
    thresholds: list[float]
    n_probes: int
    n_users: int

    def at_threshold(self, rule: str) -> list[float]:
        return [one.accuracy[rule][0] for one in self.by_windows.values()]

    def figures(self, on: str) -> dict[str, Any]:
        own, order = self.by_windows[self.windows].accuracy, np.argsort(self.thresholds)
        return {
            "on": on,
            "probes": self.n_probes,
            "users": self.n_users,
            "threshold": {
                "windows": self.windows,
                "threshold": sorted(self.thresholds),
                **{rule: accuracy[order] for rule, accuracy in own.items()},
            },
            "windows": {
                "threshold": self.thresholds[0],
                "windows": list(self.by_windows),
                **{rule: self.at_threshold(rule) for rule in own},
            },
        }


def study_windows(
    runner: Runner,
    gallery: TemplateSource,
    roster: Roster,
    probes: TemplateSource,
    mates: Array,
    options: GalleryOptions,
    choose: bool,
) -> tuple[GalleryOptions, dict[str, Any]]:
    """Return the options, with eq. 6's window count if asked, and entries for the summary."""
    findings = {}
    if held_out := _on_held_out(runner, gallery, roster, options):
        posteriors = {count: one.log_posterior for count, one in held_out.by_windows.items()}
        best = max(posteriors, key=posteriors.__getitem__)
        options = replace(options, chosen_windows=best if choose else None)
        findings["window_choice"] = {
            "best": best,
            "used": (options.chosen_windows or options.windows) == best,
            "held_out": held_out.n_probes,
            "windows": list(posteriors),
            "log_posterior": list(posteriors.values()),
            "accuracy": held_out.at_threshold("rank-sum"),
        }
        findings["sweeps"] = held_out.figures("held-out enrolment templates")
    elif choose:
        raise InputError("`choose_windows` needs two users or more, and some with several templates.")
    if (mates >= 0).any():
        findings["sweeps"] = _on_probes(runner, gallery, roster, probes, mates, options).figures("probes")
    return options, findings


@stage("Choosing the window count")
def _on_held_out(
    runner: Runner, gallery: TemplateSource, roster: Roster, options: GalleryOptions
) -> Sweeps | None:
    """Sweep on held-out enrolment templates, if there are any."""
    sample = roster.sample(gallery.width)[1]
    if len(sample) < 2 or len(sample.rows) == len(sample):
        return None
    return _sweeps(runner, gallery, options, partial(_sweep_held_out, gallery, sample), len(sample))


@stage("Sweeping windows and thresholds")
def _on_probes(
    runner: Runner,
    gallery: TemplateSource,
    roster: Roster,
    probes: TemplateSource,
    mates: Array,
    options: GalleryOptions,
) -> Sweeps:
    """Sweep on labelled probes, to be shown and never chosen from. Large inputs are sampled."""
    rows = np.flatnonzero(mates >= 0)
    rows = rows[spread(len(rows), _most_swept(gallery))]
    users, sample = roster.sample(gallery.width, mates[rows])
    rows = rows[np.isin(mates[rows], users)]
    work = partial(_sweep_probes, gallery, sample, probes, rows, np.searchsorted(users, mates[rows]))
    return _sweeps(runner, gallery, options, work, len(sample))


def _most_swept(gallery: TemplateSource) -> int:
    return _SWEPT_CODED_PROBES if any(map(is_coded, gallery.views)) else _SWEPT_PROBES


def _sweeps(
    runner: Runner,
    gallery: TemplateSource,
    options: GalleryOptions,
    work: Callable[[Plans], tuple[list[Sweep], int]],
    n_users: int,
) -> Sweeps:
    widest = max(view.width for view in gallery.views)
    own = min(options.chosen_windows or options.windows, widest)
    counts = sorted({own, *(min(count, widest) for count in WINDOW_COUNTS)})
    thresholds = list(dict.fromkeys([options.threshold, *THRESHOLDS]))
    plans = [(count, thresholds if count == own else thresholds[:1]) for count in counts]
    results, n_probes = runner.run(work, plans)
    return Sweeps(dict(zip(counts, results, strict=True)), own, thresholds, n_probes, n_users)


def _sweep_held_out(gallery: TemplateSource, sample: Roster, plans: Plans) -> tuple[list[Sweep], int]:
    rehearsal = HeldOutTemplates.of(gallery.templates(sample))
    rows = spread(len(rehearsal.mates), _most_swept(gallery))
    probes, mates = [view[rows] for view in rehearsal.probes], rehearsal.mates[rows]
    return [sweep(gallery.views, rehearsal.gallery, probes, mates, *plan) for plan in plans], len(rows)


def _sweep_probes(
    gallery: TemplateSource, sample: Roster, probes: TemplateSource, rows: Array, mates: Array, plans: Plans
) -> tuple[list[Sweep], int]:
    templates, values = gallery.templates(sample), probes.read(rows)
    return [sweep(gallery.views, templates, values, mates, *plan) for plan in plans], len(rows)
