"""The verdict on classifiers in words, from the findings that summary.json holds."""

from collections.abc import Sequence

import numpy as np

from polyfuse.core.errors import counted
from polyfuse.core.metrics import METRICS
from polyfuse.core.verdict.recommendation import BASELINE, GUESS
from polyfuse.flows.report.document import Findings, percent, points, some_names
from polyfuse.flows.report.pages.verdict_sentence import verdict_sentence

_CLOSE = 0.002  # Of the metric: what fewer members may cost and still be suggested.
_FEW_GROUPS, _HUGE_GROUP = 20, 100
_SPLITS = {"oob": "bootstrap replicate", "cv": "fold", "forward": "period"}
_SUSPICIONS = {
    "constant": "Always the same answer: {}.",
    "at_chance": "No better than chance: {}. Do the rows line up with the truth?",
    "classes_mixed_up": "Far better with the classes renamed: {}. Are the class columns in another order?",
    "scored_on_training_data": "Too good to be true: {}. If these outputs are for the members' own training "
    "data, every figure here is too high; give out-of-fold predictions.",
}


def figure(metric: str, value: float | None) -> str:
    """Format a value of a metric.

    >>> figure("accuracy", 0.9312), figure("auc", 0.99996), figure("log-loss", 0.043021)
    ('93.1%', '0.99996', '0.0430')
    """
    if value is None or value != value or METRICS[metric].percent:
        return percent(value)
    if METRICS[metric].sign < 0:
        return f"{value:#.3g}" if value < 100 else f"{value:,.0f}"
    return next((text for digits in range(3, 8) if float(text := f"{value:.{digits}f}") < 1), "1.000")


def figures(metric: str, interval: Sequence[float | None] | None) -> str:
    return " to ".join(figure(metric, end) for end in interval) if interval is not None else "n/a"


def difference(metric: str, value: float) -> str:
    return points(value) if METRICS[metric].percent else f"{value:+z.2g}"


def key_of(found: Findings) -> str:
    return str(found["metric"]).replace("-", "_")


def verdict(found: Findings) -> str:
    return verdict_sentence(found, found["data"]["members"], "member", expected(found))


def expected(found: Findings) -> str:
    metric = found["metric"]
    named = "" if metric == "accuracy" else f"{METRICS[metric].title} "
    when = " in the next period" if found["protocol"] == "forward" else ""
    interval = figures(metric, found["interval"])
    return f"{named}{figure(metric, found['estimate'])}{when} (95% interval {interval})"


def details(found: Findings) -> list[str]:
    data, gain, said = found["data"], found["gain"], []
    if (found["fuse"] or len(found["kept"]) > 1) and len(found["kept"]) < data["members"]:
        said.append(f"Keep {some_names(found['kept'])}.")
    if gain["rule"] not in (BASELINE, GUESS):
        said.append(_gain(found))
    if not gain["beats_guessing"] and found["recommended"] != GUESS:
        said.append("No rule is clearly better than a constant guess.")
    if others := [name for name in found["tied"] if name != gain["rule"] and found["fuse"]]:
        tie_break = ", so log loss decided" if found["metric"] != "log-loss" and others != [BASELINE] else ""
        if found.get("presumed"):
            tie_break = ", which is preferred since it learns from every answer, labelled or not"
        said.append(f"Tied with {gain['rule']} within noise{tie_break}: {some_names(others, 6)}.")
    if is_skewed(found):
        rare, balanced = found["rare_class"], found["rules"][found["recommended"]]["balanced_accuracy"]
        when = "Without the promise's threshold, of" if found.get("promise", {}).get("granted") else "Of"
        said.append(
            f"The classes are skewed. With each weighing the same, accuracy is {percent(balanced)}. "
            f"{when} the rare class, {rare['class']}, recall is {percent(rare['recall'])} and precision "
            f"{percent(rare['precision'])}."
        )
    if "promise" in found:
        said.append(_granted(found) if found["promise"]["granted"] else _refused(found["promise"]))
    if copies := data["copies"]:
        said.append(
            f"Found {copies:,} copies or near copies of other samples. Each is held out with its like."
        )
    for kind, worst in found.get("by", {}).get("worst_ratio", {}).items():
        if worst and (kind != "error_rate" or found["positive"] is None):
            said.append(
                f"By {found['by']['name']}, the {kind.replace('_', ' ')} of {worst['highest']} is "
                f"{worst['ratio']:.1f} times that of {worst['lowest']}."
            )
    return [*said, *_fewer_members(found), _protocol(found)]


def warnings(found: Findings) -> list[str]:
    checks, data = found["checks"], found["data"]
    said = [text.format(some_names(checks[kind])) for kind, text in _SUSPICIONS.items() if checks.get(kind)]
    if groups := [some_names(group, 4, " = ") for group in checks.get("duplicates", [])]:
        said.append(f"The same labels on every sample: {some_names(groups, 4, '; ')}.")
    if data["classes_of_one"]:
        said.append(
            f"The figures say nothing about {counted(data['classes_of_one'], 'class')} of one sample."
        )
    if order := found.get("order"):
        metric = found["metric"]
        shuffled = f"{figure(metric, found['estimate'])} ({figures(metric, order['shuffled'])})"
        forward = f"{figure(metric, order['estimate'])} ({figures(metric, order['interval'])})"
        said.append(
            f"The rows' order matters: along it, {some_names(order['members'], 3)} did unevenly. On samples "
            f"like all of these, expect {shuffled}. If the order is time, expect {forward} in the next "
            "period. The verdict's interval spans both. Say which holds with --time COL or --no-time."
        )
    if data["groups"] and data["groups"] < _FEW_GROUPS and data["samples"] > _HUGE_GROUP * data["groups"]:
        said.append(
            f"There are only {data['groups']} groups, and they are large, so the intervals are wide. "
            "If they are categories and no subjects, pass that column as --by."
        )
    if data["kind"] == "features" and len((found["diversity"] or {}).get("constant", ())) == data["members"]:
        said.append("Every member gives one constant answer: the features never vary, or tell nothing apart.")
    if found["diversity"] is None:
        said.append(
            "Redundancy is not shown: all pairs of so many members would not fit this machine's memory."
        )
    return said


def is_skewed(found: Findings) -> bool:
    return bool(found["data"]["largest_class"] >= 3 * found["data"]["smallest_class"])


def _gain(found: Findings) -> str:
    gain, metric = found["gain"], found["metric"]
    low, high = (difference(metric, end) for end in gain["interval"])
    unit = "points" if METRICS[metric].percent else f"in {METRICS[metric].title}"
    said = (
        f"Over the best member, {gain['rule']} gains {difference(metric, gain['estimate'])} {unit} "
        f"(paired 95% interval {low} to {high})."
    )
    if found["fuse"] and gain["interval"][0] <= 0 and gain.get("log_loss", {}).get("interval", [0])[0] > 0:
        said += (
            f" Its probabilities are clearly better: log loss falls by {gain['log_loss']['estimate']:.2g}."
        )
    return said


def _protocol(found: Findings) -> str:
    data = found["data"]
    groups = f" in {data['groups']:,} groups that are held out whole" if data["groups"] else ""
    own, unit = found["rules"][found["recommended"]]["splits"], _SPLITS[found["protocol"]]
    how = ""
    if found["protocol"] == "forward":
        recent = ", with recent periods weighing more" * bool(min(found["periods"]["weights"]) < 1)
        how = f" Each was predicted from those before it{recent}; there are no replicates or folds."
    return (
        f"Figures are held out, over {counted(own, unit)} of {data['samples']:,} samples{groups} and "
        f"{data['classes']:,} classes.{how} The best of many rules is partly lucky; the estimate "
        "allows for that."
    )


def _fewer_members(found: Findings) -> list[str]:
    curve, sign = found.get("member_count"), METRICS[found["metric"]].sign
    if not curve or not found["fuse"] or len(found["kept"]) < found["data"]["members"]:
        return []
    # The curve is that of a quick rule, which may fall short of the recommended one.
    quick, chosen = (
        sign * found["rules"][rule][key_of(found)] for rule in (curve["rule"], found["recommended"])
    )
    values = sign * np.asarray(curve[key_of(found)])
    close = _CLOSE if sign > 0 else 10 * _CLOSE * abs(chosen)
    enough = np.flatnonzero(values[1:-1] >= values[-1] + max(chosen - quick, 0) - close) + 1
    if not len(enough):
        return []
    size = curve["members"][enough[0]]
    return [f"{counted(size, 'member')} did about as well as all of them: try --keep {size}."]


def _measure(promise: Findings) -> tuple[str, str]:
    measure = next(name for name in ("accuracy", "recall", "precision") if name in promise)
    return measure, f"{100 * promise[measure]:.10g}%"


def _granted(found: Findings) -> str:
    promise, positive = found["promise"], found["positive"]
    measure, target = _measure(promise)
    tested = "the periods that were predicted" if found["protocol"] == "forward" else "the samples set aside"
    claim = {
        "accuracy": "accepted decisions are right",
        "recall": f"the samples of {positive} are found",
        "precision": f"the samples that are called {positive} are so",
    }[measure]
    said = (
        f"Promise granted: with {percent(1 - promise['risk'], 0)} confidence, at least {target} of {claim}. "
    )
    if measure != "accuracy":
        return said + (
            f"The fuser says {positive} from a probability of {promise['threshold']:.6g}. In {tested}, that "
            f"gave a recall of {percent(promise['seen_recall'])} and a precision of "
            f"{percent(promise['seen_precision'])}."
        )
    said += (
        f"The fuser accepts a confidence of {promise['threshold']:.6g} or more, which "
        f"{percent(promise['coverage'])} of the decisions in {tested} had."
    )
    if is_skewed(found):
        rare = promise["rare_class"]
        said += (
            f" Under it, the rare class's recall is {percent(rare['recall'])} and its precision "
            f"{percent(rare['precision'])}."
        )
    return said


def _refused(promise: Findings) -> str:
    measure, target = _measure(promise)
    unit, said = promise["unit"], f"Promise of {target} {measure} refused, so the fuser has no threshold."
    if promise["cause"] == "order":
        return f"{said} It waits for --time, or for --no-time if the rows' order says nothing about new data."
    if promise["cause"] == "drift":
        return f"{said} It held on the whole, but the periods differ too much to promise it for the next."
    cause = (
        f"At the error rate seen, it would take about {promise['needed']:,} {unit}."
        if promise["needed"]
        else "Even the most confident decisions fall short, so more data alone may not help."
    )
    return f"{said} {cause} A flawless fuser would need {promise['needed_at_least']:,} {unit}."
