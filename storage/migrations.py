"""Builds today's models from format 1, in which each kind had a layout of its own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from polyfuse.core.interfaces.model import Model
from polyfuse.core.interfaces.saving import Deferred, from_plain
from polyfuse.storage.arrays import Arrays


def from_format_1(saved: dict[str, Any], arrays: Arrays) -> Model:
    return _KINDS[saved["kind"]](saved, arrays)


def _classifier_fuser(saved: dict[str, Any], arrays: Arrays) -> Model:
    from polyfuse.core.classifiers.fuser import ClassifierFuser
    from polyfuse.core.classifiers.gaps import Gaps
    from polyfuse.core.members.ensemble import Ensemble, family_of
    from polyfuse.core.members.family import View
    from polyfuse.core.rules.head import Head
    from polyfuse.core.rules.rule import Setting

    states = {
        owner: {name: arrays.read(f"{owner}_{name}") for name in names}
        for owner, names in saved["states"].items()
    }
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in saved["setting"].items()}
    setting, views = Setting(**fields), [View(**view) for view in saved["views"]]
    if (len(arrays.read("classes")), len(arrays.read("used"))) != (setting.n_classes, setting.n_members):
        raise ValueError("its numbers of classes and members are not those of its arrays")
    member_states = [states[f"view{number}"] for number in range(len(views))]
    families = (
        family_of(view)(view, setting.n_classes, state.pop("positions"))
        for view, state in zip(views, member_states, strict=True)
    )
    names = ("classes", "other_labels", "members", "polarity", "used", "kept", "answering", "confidence")
    return ClassifierFuser(
        name=saved["rule"],
        setting=setting,
        state=states["rule"],
        head=Head.plain(np.full(setting.n_classes, 1 / setting.n_classes), 1e-6, by_scores=True),
        expected=None,
        profile=None,
        gaps=Gaps.counting(saved["n_kept"]),
        least_level=saved["least_level"],
        whole_scores=saved["whole_scores"],
        ensemble=Ensemble(tuple(families)),
        columns=[state.pop("columns").tolist() for state in member_states],
        member_states=member_states,
        habits=saved["reading"],
        **{name: arrays.read(name) for name in names},
    )


def _matcher_fuser(saved: dict[str, Any], arrays: Arrays) -> Model:
    from polyfuse.core.matchers.fusion import ScoreFusion
    from polyfuse.core.matchers.matcher_fuser import MatcherFuser

    members, state = arrays.read("member"), {name: arrays.read(f"state_{name}") for name in saved["state"]}
    return MatcherFuser(
        ScoreFusion(saved["rule"], arrays.read("chosen"), len(members), state, arrays.read("extremes")),
        members,
        polarity=arrays.read("polarity"),
        failure_codes=arrays.read("failure_code"),
        calibration=arrays.read("calibration"),
        threshold=float(arrays.read("threshold")[0]),
        habits=saved["reading"],
        **{name: saved[name] for name in ("strangers", "promised", "from_trials")},
    )


def _gallery(saved: dict[str, Any], arrays: Arrays) -> Model:
    from polyfuse.core.identification.enrolled import EnrolledGallery
    from polyfuse.core.identification.matcher import GalleryOptions
    from polyfuse.core.identification.shelves import Shelf
    from polyfuse.core.identification.strangers import Gate

    matcher, labels = from_plain(saved["matcher"], arrays.read), arrays.read("label")
    ends = [*(block["first_user"] for block in saved["blocks"][1:]), len(labels)]
    shelves = [
        Shelf(
            end - block["first_user"],
            block["n_templates"],
            {name: Deferred(arrays, f"block_{index}_{name}") for name in block["arrays"]},
            originals={},
        )
        for index, (block, end) in enumerate(zip(saved["blocks"], ends, strict=True))
    ]
    return EnrolledGallery(
        matcher=matcher,
        options=GalleryOptions(),
        gate=Gate(saved["rule"], saved["threshold"], arrays.read("stranger_leads"), n_users=len(labels)),
        shelves=shelves,
        users=labels,
        n_fitted=len(labels),
        columns=[arrays.read(f"feature_{index}").tolist() for index in range(len(matcher.views))],
        habits=saved["reading"] | {"may_lack_views": True},
    )


_KINDS: dict[str, Callable[[dict[str, Any], Arrays], Model]] = {
    "classifier": _classifier_fuser,
    "matchers": _matcher_fuser,
    "gallery": _gallery,
}
