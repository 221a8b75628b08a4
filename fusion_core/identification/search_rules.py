"""The rules of `identify`, by name. This module loads without NumPy."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from polyfuse.core.identification.matcher import Matcher

DEFAULT = "robust-windows"
DISTANCE_METRICS = ("cosine", "euclidean")


@dataclass(frozen=True)
class SearchRule:
    family: str  # The module whose MATCHER computes it.
    summary: str
    windowed: bool = False  # Whether it needs eq. 4's weights, and so a survey of all users first.
    unlisted: float | None = None  # The score of an unrelated user, for a lead when few users are listed.


SEARCH_RULES = {
    DEFAULT: SearchRule("robust", "Nearest template after whitening, with damaged windows left out."),
    "calibrated-survivors": SearchRule(
        "robust", "The same, among users who pass calibrated cut-offs.", unlisted=-1
    ),
    "whole-template": SearchRule("paper", "Distance to the user's mean template."),
    "whole-template-thresholded": SearchRule("paper", "That distance minus the user's median.", unlisted=-1),
    "rank-sum": SearchRule(
        "paper", "Algorithm A: the sum of window weights that reach the threshold.", True, 0
    ),
    "survivors": SearchRule(
        "paper", "Algorithm B: a running sum that drops users window by window.", True, 0
    ),
    "weighted-rank-sum": SearchRule(
        "paper", "Algorithm A, with windows weighted by how well they separate.", True, 0
    ),
}


def any_windowed(rules: Iterable[str]) -> bool:
    return any(SEARCH_RULES[rule].windowed for rule in rules)


def family_of(rule: str) -> "type[Matcher]":
    family: type[Matcher] = import_module(f"{__package__}.{SEARCH_RULES[rule].family}").MATCHER
    return family
