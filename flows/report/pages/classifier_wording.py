"""The verdict on classifiers in words, from the findings that summary.json holds."""

import numpy as np

from polyfuse.core.errors import counted
from polyfuse.flows.report.model import Findings, percent, points, some_names, span
from polyfuse.flows.report.pages.verdict_sentence import verdict_sentence

_CLOSE = 0.002  # Accuracy that fewer members may cost and still be suggested.
_SUSPICIONS = {
    "constant": "Always the same answer: {}.",
    "at_chance": "No better than chance: {}. Do the rows line up with the truth?",
    "classes_mixed_up": "Far better with the classes renamed: {}. Are the class columns in another order?",
    "scored_on_training_data": "Too good to be true: {}. If these outputs are for the members' own training "
    "data, every figure here is too high; give out-of-fold predictions.",
}


def verdict(found: Findings) -> str:
    expected = f"{percent(found['estimate'])} (95% interval {span(found['interval'])})"
    return verdict_sentence(found, found["data"]["members"], "member", expected)


def details(found: Findings) -> list[str]:
    data, gain = found["data"], found["gain"]
    said = []
    if (found["fuse"] or len(found["kept"]) > 1) and len(found["kept"]) < data["members"]:
        said.append(f"Keep {some_names(found['kept'])}.")
    if gain["rule"] != "best-member":
        low, high = map(points, gain["interval"])
        said.append(
            f"Over the best member, {gain['rule']} gains {points(gain['estimate'])} points "
            f"(paired 95% interval {low} to {high})."
        )
    if not gain["beats_guessing"]:
        said.append("No rule is clearly better than always naming the commonest class.")
    if others := [name for name in found["tied"] if name != gain["rule"]]:
        said.append(f"Tied with {gain['rule']}, within noise: {some_names(others)}.")
    if is_skewed(found):
        balanced = found["rules"][found["recommended"]]["balanced_accuracy"]
        said.append(f"The classes are skewed. With each weighing the same, accuracy is {percent(balanced)}.")
    if "promise" in found:
        said.append(_promise(found["promise"]))
    said += _fewer_members(found)
    splits = counted(data["splits"], "bootstrap replicate" if found["protocol"] == "oob" else "fold")
    groups = f" in {data['groups']:,} groups that are held out whole" if data["groups"] else ""
    said.append(
        f"Figures are held out, over {splits} of {data['samples']:,} samples{groups} and "
        f"{data['classes']:,} classes. The estimate is corrected for the rule's having been chosen."
    )
    return said


def warnings(found: Findings) -> list[str]:
    checks, data = found["checks"], found["data"]
    said = [text.format(some_names(checks[kind])) for kind, text in _SUSPICIONS.items() if checks.get(kind)]
    if groups := [some_names(group, 4, " = ") for group in checks.get("duplicates", [])]:
        said.append(f"The same labels on every sample: {some_names(groups, 4, '; ')}.")
    if data["classes_of_one"]:
        said.append(
            f"The figures say nothing about {counted(data['classes_of_one'], 'class')} of one sample."
        )
    return said


def is_skewed(found: Findings) -> bool:
    return bool(found["data"]["largest_class"] >= 3 * found["data"]["smallest_class"])


def _fewer_members(found: Findings) -> list[str]:
    curve = found.get("member_count")
    if not curve or not found["fuse"] or len(found["kept"]) < found["data"]["members"]:
        return []
    # The curve is that of a quick rule, which may fall short of the recommended one.
    quick, chosen = (found["rules"][rule]["compared"] for rule in (curve["rule"], found["recommended"]))
    enough = np.flatnonzero(curve["accuracy"][:-1] >= curve["accuracy"][-1] + max(chosen - quick, 0) - _CLOSE)
    if not len(enough):
        return []
    size = curve["members"][enough[0]]
    return [
        f"{counted(size, 'member')} came within {100 * _CLOSE:g} points of all of them: try --keep {size}."
    ]


def _promise(promise: Findings) -> str:
    target, unit = f"{100 * promise['accuracy']:.10g}%", promise["unit"]
    if promise["granted"]:
        return (
            f"Promise granted: with {percent(1 - promise['risk'], 0)} confidence, at least {target} of "
            f"accepted decisions are right. The fuser accepts a confidence of {promise['threshold']:.6g} or "
            f"more, as {percent(promise['coverage'])} of the {promise['set_aside']:,} {unit} set aside for "
            "the test had."
        )
    cause = (
        f"At the error rate seen, it would take about {promise['needed']:,} {unit}."
        if promise["needed"]
        else "Even the most confident decisions fall short, so more data alone may not help."
    )
    return (
        f"Promise of {target} refused, so the fuser has no threshold. {cause} "
        f"A flawless fuser would need {promise['needed_at_least']:,} {unit} with every kept member present."
    )
