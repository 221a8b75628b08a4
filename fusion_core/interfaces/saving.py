"""Dataclasses, lists and dicts as JSON beside named arrays: how models are stored with no pickle."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from importlib import import_module
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.interfaces.dataset import ArrayGroup

# Users' files hold these tags and their types' field names. A type may move or be renamed; its tag stays.
# A new field needs a default, which is what older files get.
TAGS = {
    "View": "members.family.View",
    "ClassifierFuser": "classifiers.fuser.ClassifierFuser",
    "CascadeFuser": "classifiers.cascade_fuser.CascadeFuser",
    "RuleSetting": "rules.rule.Setting",
    "Goal": "metrics.metric.Goal",
    "Gaps": "classifiers.gaps.Gaps",
    "Head": "rules.head.Head",
    "Ensemble": "members.ensemble.Ensemble",
    "Prototypes": "members.prototypes.Prototypes",
    "TemplateMatchers": "members.templates.TemplateMatchers",
    "Profile": "checks.profile.Profile",
    "Histograms": "checks.histograms.Histograms",
    "ClassShapes": "checks.class_shapes.ClassShapes",
    "CrowdFuser": "crowd.crowd_fuser.CrowdFuser",
    "Consensus": "crowd.consensus.Consensus",
    # Matchers
    "MatcherFuser": "matchers.matcher_fuser.MatcherFuser",
    "ScoreFusion": "matchers.fusion.ScoreFusion",
    "Aim": "matchers.aim.Aim",
    "Errors": "matchers.verification.Errors",
    "Loss": "matchers.losses.MatcherLoss",
    "OperatingPoint": "matchers.det.OperatingPoint",
    "Figures": "matchers.performance.Figures",
    # Galleries
    "EnrolledGallery": "identification.enrolled.EnrolledGallery",
    "Shelf": "identification.shelves.Shelf",
    "Tail": "identification.strangers.Tail",
    "Gate": "identification.strangers.Gate",
    "GalleryOptions": "identification.matcher.GalleryOptions",
    "PaperMatcher": "identification.paper.PaperMatcher",
    "RobustMatcher": "identification.robust.RobustMatcher",
    "CutOffs": "identification.robust.CutOffs",
    "Space": "identification.space.Space",
    "Settings": "identification.space.Transform",
    "Covariance": "identification.covariance.Covariance",
    "DamageModel": "identification.damage.DamageModel",
    "Candidates": "identification.candidates.Candidates",
}
_TAG_OF = {f"polyfuse.core.{home}": tag for tag, home in TAGS.items()}


@dataclass(frozen=True)
class Deferred:
    """An array that stays in its group until it is needed, also in a model that was loaded."""

    group: ArrayGroup
    name: str  # Unique in its model.

    def read(self, where: Any = ...) -> Array:
        return self.group.read(self.name, where)


def to_plain(value: Any, arrays: dict[str, Any], name: str = "model") -> Any:
    """Describe a value in JSON's types. Its arrays are added to `arrays`, each named by its place.

    >>> to_plain({1: (2, np.ones(3))}, {})
    {'pairs': [[1, {'tuple': [2, {'array': 'model.1.1'}]}]]}
    """
    if isinstance(value, Deferred):
        arrays[value.name] = value
        return {"deferred": value.name}
    if is_dataclass(value):
        parts = {f.name: to_plain(getattr(value, f.name), arrays, f"{name}.{f.name}") for f in fields(value)}
        return {"type": _TAG_OF[f"{value.__module__}.{type(value).__name__}"], **parts}
    if isinstance(value, np.ndarray):
        arrays[name] = value
        return {"array": name}
    if isinstance(value, dict):  # As pairs, because JSON's keys must be text.
        return {"pairs": [[key, to_plain(item, arrays, f"{name}.{key}")] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [to_plain(item, arrays, f"{name}.{place}") for place, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    return value.item() if isinstance(value, np.generic) else value


def from_plain(value: Any, read: Callable[[str], Array], group: ArrayGroup | None = None) -> Any:
    """Undo `to_plain`. Only the types in `TAGS` are ever built. Deferred arrays are in `group`."""
    match value:
        case {"type": tag, **parts}:
            module, _, name = TAGS[tag].rpartition(".")
            kind = getattr(import_module(f"polyfuse.core.{module}"), name)
            return kind(**{str(field): from_plain(item, read, group) for field, item in parts.items()})
        case {"array": name}:
            return read(name)
        case {"deferred": name} if group:
            return Deferred(group, name)
        case {"pairs": pairs}:
            return {key: from_plain(item, read, group) for key, item in pairs}
        case {"tuple": items}:
            return tuple(from_plain(items, read, group))
        case {"float": text}:
            return float(text)
        case list():
            return [from_plain(item, read, group) for item in value]
    return value
