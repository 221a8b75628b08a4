"""The paper's sweeps and eq. 6 as stages, on held-out enrolment templates and on probes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.errors import InputError
from polyfuse.core.identification.enrolment import Rehearsal, Roster, spread
from polyfuse.core.identification.matcher import Options, is_coded
from polyfuse.core.identification.sweeps import THRESHOLDS, WINDOW_COUNTS, Sweep, sweep
from polyfuse.core.interfaces.progress import stage
from polyfuse.flows.identification.sources import Source
from polyfuse.flows.jobs.session import Session

_SWEPT_PROBES, _SWEPT_CODED_PROBES = 1000, 200

Plans = list[tuple[int, list[float]]]  # Window counts, each with its thresholds.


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
    session: Session,
    gallery: Source,
    roster: Roster,
    probes: Source,
    mates: Array,
    options: Options,
    choose: bool,
) -> tuple[Options, dict[str, Any]]:
    """Return the options, with eq. 6's window count if asked, and entries for the summary."""
    findings = {}
    if held_out := _on_held_out(session, gallery, roster, options):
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
        raise InputError("--choose-windows needs two users or more, and some with several templates.")
    if (mates >= 0).any():
        findings["sweeps"] = _on_probes(session, gallery, roster, probes, mates, options).figures("probes")
    return options, findings


@stage("Choosing the window count")
def _on_held_out(session: Session, gallery: Source, roster: Roster, options: Options) -> Sweeps | None:
    """Sweep on held-out enrolment templates, if there are any."""
    sample = roster.sample(gallery.width)[1]
    if len(sample) < 2 or len(sample.rows) == len(sample):
        return None
    return _sweeps(session, gallery, options, partial(_sweep_held_out, gallery, sample), len(sample))


@stage("Sweeping windows and thresholds")
def _on_probes(
    session: Session, gallery: Source, roster: Roster, probes: Source, mates: Array, options: Options
) -> Sweeps:
    """Sweep on labelled probes, to be shown and never chosen from. Large inputs are sampled."""
    rows = np.flatnonzero(mates >= 0)
    rows = rows[spread(len(rows), _most_swept(gallery))]
    users, sample = roster.sample(gallery.width, mates[rows])
    rows = rows[np.isin(mates[rows], users)]
    work = partial(_sweep_probes, gallery, sample, probes, rows, np.searchsorted(users, mates[rows]))
    return _sweeps(session, gallery, options, work, len(sample))


def _most_swept(gallery: Source) -> int:
    return _SWEPT_CODED_PROBES if any(map(is_coded, gallery.views)) else _SWEPT_PROBES


def _sweeps(
    session: Session,
    gallery: Source,
    options: Options,
    work: Callable[[Plans], tuple[list[Sweep], int]],
    n_users: int,
) -> Sweeps:
    widest = max(view.width for view in gallery.views)
    own = min(options.chosen_windows or options.windows, widest)
    counts = sorted({own, *(min(count, widest) for count in WINDOW_COUNTS)})
    thresholds = list(dict.fromkeys([options.threshold, *THRESHOLDS]))
    plans = [(count, thresholds if count == own else thresholds[:1]) for count in counts]
    results, n_probes = session.executor.run(work, plans)
    return Sweeps(dict(zip(counts, results, strict=True)), own, thresholds, n_probes, n_users)


def _sweep_held_out(gallery: Source, sample: Roster, plans: Plans) -> tuple[list[Sweep], int]:
    rehearsal = Rehearsal.of(gallery.templates(sample))
    rows = spread(len(rehearsal.mates), _most_swept(gallery))
    probes, mates = [view[rows] for view in rehearsal.probes], rehearsal.mates[rows]
    return [sweep(gallery.views, rehearsal.gallery, probes, mates, *plan) for plan in plans], len(rows)


def _sweep_probes(
    gallery: Source, sample: Roster, probes: Source, rows: Array, mates: Array, plans: Plans
) -> tuple[list[Sweep], int]:
    templates, values = gallery.templates(sample), probes.read(rows)
    return [sweep(gallery.views, templates, values, mates, *plan) for plan in plans], len(rows)
