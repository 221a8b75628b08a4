"""Arrays in, arrays out. The public names load on first use, so importing the package costs nothing."""

from importlib import import_module
from typing import Any

_HOMES = {
    "conditional_mutual_information": "diversity",
    "redundancy": "diversity",
    "Gallery": "identification.gallery",
    "ScoreFusion": "matchers.fusion",
    "Det": "matchers.det",
    "equal_error_rate": "matchers.det",
    "cllr": "matchers.calibration",
    **dict.fromkeys(("cmc", "mate_ranks", "open_set_det", "top_candidates"), "matchers.ranks"),
    **dict.fromkeys(("borda", "highest_rank", "min_max_sum", "reciprocal_rank"), "ranking"),
    **dict.fromkeys(("BinsFusion", "RuleFusion"), "estimators"),
    "FusedClassifier": "wrapping",
    "InputError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
