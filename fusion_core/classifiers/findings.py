"""From the scoreboard to what summary.json says of classifiers, and to what the plots show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyfuse.core.classifiers.contenders import REPLICATE_VOTE
from polyfuse.core.classifiers.counting import NOT_HELD_OUT
from polyfuse.core.classifiers.design import TRIAL_ROWS
from polyfuse.core.classifiers.fuser import ClassifierFuser
from polyfuse.core.classifiers.passes import Passes
from polyfuse.core.classifiers.scoreboard import Scoreboard
from polyfuse.core.classifiers.source import Source
from polyfuse.core.codes import Array
from polyfuse.core.diversity.study import Diversity
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import MOST_MISTAKES, Columns, blank
from polyfuse.core.metrics.confusion import HITS, NAMED, TRUE, BalancedAccuracy
from polyfuse.core.metrics.curves import Auc, bin_edges
from polyfuse.core.metrics.means import LogLoss
from polyfuse.core.metrics.metric import ratio
from polyfuse.core.reduction import State
from polyfuse.core.rules import RULES
from polyfuse.core.rules.bins import Bins
from polyfuse.core.verdict.confidence import calibrate
from polyfuse.core.verdict.recommendation import BASELINE, GUESS, Verdict

_MOST_CLASSES = 200


@dataclass(frozen=True)
class Plots:
    """What the report shows that summary.json does not hold."""

    by_split: dict[str, Array]
    levels: Array
    confusion: Array
    class_names: list[str]
    odds: dict[str, Array]  # By rule: counts[is it the true class, bin of the probability],
    edges: Array  # and each bin's least probability.
    mistakes: Columns  # The most confident first.
    diversity: Diversity | None


def headline(board: Scoreboard, verdict: Verdict, fuser: ClassifierFuser) -> dict[str, Any]:
    metric, number = board.metric, board.number(verdict.recommended)
    gain = {
        "rule": verdict.leader,
        "estimate": verdict.gain * metric.scale,
        "interval": np.multiply(verdict.gain_interval, metric.scale),
        "beats_guessing": verdict.beats_guessing,
    }
    if metric.name != LogLoss.name:
        found = board.criterion(LogLoss(metric.goal)).gain(verdict.leader, BASELINE)
        gain["log_loss"] = dict(zip(("estimate", "interval"), found, strict=True))
    counts, sizes = _by_class(board, number), board.census.class_sizes
    rare = board.census.rarest
    positive = metric.goal.positive
    return {
        "recommended": verdict.recommended,
        "protocol": board.design.protocol,
        "metric": metric.name,
        "estimate": board.estimate(number, verdict.luck),
        "interval": board.interval(number, verdict.luck),
        "fuse": verdict.fuse,
        "kept": fuser.kept_names,
        "saved": _saved(fuser),
        "gain": gain,
        "tied": verdict.tied,
        **({"presumed": True} if verdict.presumed else {}),
        "positive": None if positive is None else fuser.classes.tolist()[positive],
        "rare_class": {
            "class": fuser.classes[rare : rare + 1].tolist()[0],
            "samples": sizes[rare],
            "recall": ratio(counts[HITS, rare], counts[TRUE, rare]),
            "precision": ratio(counts[HITS, rare], counts[NAMED, rare]),
        },
    }


def rule_figures(
    passes: Passes, board: Scoreboard, verdict: Verdict, finalists: Sequence[str], named: Sequence[str]
) -> dict[str, Any]:
    shown = [
        c for c in board.candidates if c.name != GUESS or not named or GUESS in (*named, verdict.recommended)
    ]
    # On large data, a further fit is too dear for a rule that is out of the running.
    large = passes.source.data.n_rows > TRIAL_ROWS and not named
    refitted = [c for c in shown if c.name in (verdict.recommended, BASELINE, Bins.name)] if large else shown
    apparent, compared = passes.apparent(refitted), list(map(board.number, finalists))
    by_view: dict[int | None, dict[str, Any]] = {}
    for candidate in shown:
        number, figures = board.candidates.index(candidate), by_view.setdefault(candidate.view, {})
        figures[candidate.name] = board.figures(number, apparent.get(candidate), compared)
        if RULES[candidate.name] is Bins and (
            REPLICATE_VOTE in named or (board.design.protocol == "oob" and not named)
        ):
            figures[REPLICATE_VOTE] = board.vote_figures(number)
    views = {
        passes.source.data.views[view].name: figures for view, figures in by_view.items() if view is not None
    }
    return {"rules": by_view[None], **({"views": views} if views else {})}


def describe_data(
    data: Dataset, source: Source, board: Scoreboard, finalists: Sequence[str]
) -> dict[str, Any]:
    census, numbers = board.census, list(map(board.number, finalists))
    sizes = census.class_sizes[census.class_sizes > 0]
    return {
        "kind": source.data.kind,
        "samples": sizes.sum(),
        "unlabelled": source.data.n_rows - sizes.sum(),
        "groups": census.n_units if "group" in data else None,
        "classes": len(sizes),
        "largest_class": sizes.max(),
        "smallest_class": sizes.min(),
        "classes_of_one": np.count_nonzero(sizes == 1),
        "members": source.setting.n_members,
        "splits": board.n_splits,
        "shared_splits": sum(all(n in own for n in numbers) for own in board.counts["splits"].values()),
    }


def expected_of(findings: dict[str, Any]) -> dict[str, Any]:
    """Return what `apply` holds its figures against. A promise's threshold changes those of the decisions."""
    figures, promise = findings["rules"][findings["recommended"]], findings.get("promise", {})
    expected = {name: {"expected": value} for name, value in figures.items() if isinstance(value, float)}
    expected[findings["metric"].replace("-", "_")] = {
        "expected": findings["estimate"],
        "interval": findings["interval"],
    }
    if not promise.get("granted"):
        return expected
    promised = {
        "accepted_accuracy": "accuracy",
        "recall": "recall",
        "precision": "precision",
        "coverage": "coverage",
    }
    unchanged = {
        name: expected[name] for name in ("auc", "average_precision", "log_loss", "brier") if name in expected
    }
    return unchanged | {name: {"expected": promise[key]} for name, key in promised.items() if key in promise}


def shown_classes(board: Scoreboard, number: int, classes: Array) -> tuple[Array, list[str]]:
    """Return each class's row in the confusion matrix, and the rows' names. Of many, the worst are shown."""
    if len(classes) <= _MOST_CLASSES:
        return np.arange(len(classes)), [str(name) for name in classes.tolist()]
    counts = _by_class(board, number)
    worst = np.sort(np.argsort(counts[HITS] - counts[TRUE], kind="stable")[:_MOST_CLASSES])
    shown = np.full(len(classes), _MOST_CLASSES)
    shown[worst] = np.arange(_MOST_CLASSES)
    return shown, [*map(str, classes[worst].tolist()), "(all others)"]


def plots_of(
    board: Scoreboard,
    chosen: int,
    followed: State,
    class_names: list[str],
    diversity: Diversity | None,
    data: Dataset,
) -> Plots:
    curve, drawn = Auc(board.metric.goal), dict.fromkeys((chosen, board.number(BASELINE)))
    counted = any(metric.tally == curve.tally for metric in board.counter.metrics)
    return Plots(
        {c.name: board.by_split(n) for n, c in enumerate(board.candidates) if c.view is None},
        followed["levels"],
        followed["confusion"],
        class_names,
        {board.candidates[n].name: board.pooled(n, curve)[0].sum((0, 1))[:2] for n in drawn if counted},
        bin_edges(curve.goal),
        _mistakes(followed, data),
        diversity,
    )


def _saved(fuser: ClassifierFuser) -> dict[str, Any]:
    weights = fuser.state.get("weights")
    return {
        "rule": (type(fuser.rule).__doc__ or "").partition("\n")[0],
        "weights": None if weights is None else dict(zip(fuser.kept_names, weights.tolist(), strict=True)),
        "threshold": fuser.head.threshold(fuser.rule.goal.positive),
    }


def _by_class(board: Scoreboard, number: int) -> Array:
    return np.asarray(board.pooled(number, BalancedAccuracy(board.metric.goal))[0].sum(0))


def _mistakes(followed: State, data: Dataset) -> Columns:
    """Return the samples that most of their held-out decisions got wrong."""
    truth, classes, labels = data.read("truth"), data.read("class"), followed["label"]
    rows = np.flatnonzero((labels != NOT_HELD_OUT) & (labels != truth) & (followed["right"] < 0.5))
    confidence = np.where(labels[rows] >= 0, calibrate(followed["levels"])[followed["level"][rows]], 0)
    order = np.argsort(-confidence, kind="stable")[:MOST_MISTAKES]
    rows = rows[order]
    return {
        "id": data.ids()[rows],
        "truth": classes[truth[rows]],
        "label": blank(classes[np.maximum(labels[rows], 0)], labels[rows] < 0),
        "confidence": confidence[order],
    }
