"""The charts of the report on classifiers."""

import numpy as np

from polyfuse.core.classifiers.findings import Plots
from polyfuse.core.codes import Array
from polyfuse.core.metrics import METRICS
from polyfuse.core.verdict.confidence import at_or_above
from polyfuse.flows.report.document import Axis, Block, Curves, Distributions, Findings, HeatMap, Section

_RELIABILITY_EDGES = (0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 0.99)
_FEWEST_IN_BIN, _MOST_POINTS, _MOST_LINES = 10, 300, 12


def metric_axis(found: Findings) -> Axis:
    metric = METRICS[found["metric"]]
    return Axis(f"Held-out {metric.title}", percent=metric.percent)


def chart_sections(found: Findings, plots: Plots, ranked: list[str]) -> list[Section]:
    samples = {name: plots.by_split[name] for name in ranked if name in plots.by_split}
    spread = Distributions(metric_axis(found), samples, found["recommended"])
    return [
        *_time_sections(found),
        *_probability_sections(found, plots),
        _risk_section(found, plots.levels),
        _confusion_section(found, plots),
        Section(
            {"oob": "Bootstrap distributions", "cv": "By fold", "forward": "By period"}[found["protocol"]],
            ["Each rule's figure on what each split held out.", spread],
        ),
    ]


def _time_sections(found: Findings) -> list[Section]:
    if not (periods := found.get("periods") or found.get("order", {}).get("periods")):
        return []
    numbers, members = np.arange(1, len(periods["samples"]) + 1), periods["members"]
    ranked = sorted(
        members, key=lambda name: (name not in found["kept"], -np.nan_to_num(members[name]).mean())
    )
    lines = {name: (numbers, members[name]) for name in ranked[:_MOST_LINES]}
    fused = f"{found['recommended']} (fused)"
    chart = Curves(
        Axis("Period"), Axis("Accuracy", percent=True), {fused: (numbers, periods["accuracy"])} | lines, fused
    )
    which = "Each member" if len(lines) == len(members) else f"The {len(lines)} best members"
    note = f"{which}, and the rule as fitted on the periods before. Periods hold about equally many samples."
    return [
        Section("Over time" if "periods" in found else "Along the rows' order", [note, chart], unfolded=True)
    ]


def _probability_sections(found: Findings, plots: Plots) -> list[Section]:
    if not plots.odds or not all(counts.any(1).all() for counts in plots.odds.values()):
        return []
    about = (
        "each class against the rest, all together"
        if found["positive"] is None
        else f"the class {found['positive']}"
    )
    roc, precision, reliability = {}, {}, {}
    for rule, counts in plots.odds.items():
        false, true = counts[:, counts.any(0)][:, ::-1].cumsum(1)
        some = np.unique(
            np.searchsorted(true / true[-1] + false / false[-1], np.linspace(0, 2, _MOST_POINTS)).clip(
                0, len(true) - 1
            )
        )
        roc[rule] = np.append(0, false[some] / false[-1]), np.append(0, true[some] / true[-1])
        precision[rule] = true[some] / true[-1], (true / (true + false))[some]
        reliability[rule] = _reliability(counts, plots.edges)

    def chart(x: str, y: str, lines: dict[str, tuple[Array, Array]], diagonal: str | None) -> Curves:
        return Curves(
            Axis(x, percent=True), Axis(y, percent=True), lines, found["recommended"], diagonal=diagonal
        )

    ranking: list[Block] = [
        f"Held-out probabilities of {about}, at every threshold.",
        chart("False positive rate", "Recall", roc, "chance"),
        chart("Recall", "Precision", precision, None),
    ]
    note = "Where the line lies on the diagonal, a probability means what it says."
    return [
        Section(
            "ROC and precision-recall curves",
            ranking,
            unfolded=found["metric"] in ("auc", "average-precision"),
        ),
        Section(
            "Reliability", [note, chart("Probability given", "Share that came true", reliability, "perfect")]
        ),
    ]


def _reliability(counts: Array, edges: Array) -> tuple[Array, Array]:
    middles, bins = (edges + np.append(edges[1:], 1)) / 2, np.searchsorted(_RELIABILITY_EDGES, edges)
    sizes, given, true = (
        np.bincount(bins, own) for own in (counts.sum(0), counts.sum(0) * middles, counts[1])
    )
    filled = sizes >= min(_FEWEST_IN_BIN, sizes.max())
    return given[filled] / sizes[filled], true[filled] / sizes[filled]


def _risk_section(found: Findings, levels: Array) -> Section:
    accepted, errors = (values[levels.sum(1) > 0][::-1] for values in at_or_above(levels))
    total = levels.sum() / (found["rules"][found["recommended"]]["coverage"] or 1)
    promised = found.get("promise", {})
    curve = Curves(
        Axis("Share of samples accepted", percent=True),
        Axis("Errors among them", percent=True),
        {found["recommended"]: (accepted / total, errors / accepted)},
        y_marks={"promise": 1 - promised["accuracy"]} if "accuracy" in promised else {},
    )
    note = (
        "Held-out errors when only the most confident decisions are accepted. For a guarantee, use --promise."
    )
    return Section(
        "Risk and coverage", [note, curve] if len(accepted) else ["The rule rejected every sample."]
    )


def _confusion_section(found: Findings, plots: Plots) -> Section:
    with np.errstate(invalid="ignore"):
        shares = plots.confusion / plots.confusion.sum(1, keepdims=True)
    names = plots.class_names
    matrix = HeatMap(shares, names, [*names, "(rejected)"], "True class", "Decision", "Share of the class")
    return Section("Confusion matrix", [f"The held-out decisions of {found['recommended']}.", matrix])
