"""Lines new data up with the members, classes and columns that a fuser of classifiers knows."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from polyfuse.core.alignment import ViewMatch, match_members, match_views
from polyfuse.core.classifiers.source import Source
from polyfuse.core.codes import MISSING, Array, code_dtype, partly_scored
from polyfuse.core.crowd.newcomers import seats
from polyfuse.core.errors import InputError, listing
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.model import Reader
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.names import UNKNOWN, match_names, recode
from polyfuse.core.rules import satisfies
from polyfuse.core.rules.rule import Need
from polyfuse.core.verdict.recommendation import BASELINE

if TYPE_CHECKING:
    from polyfuse.core.classifiers.fuser import ClassifierFuser


def reader_of(fuser: "ClassifierFuser", data: Dataset) -> Reader:
    kind = "features" if fuser.ensemble else "outputs"
    if data.kind != kind:
        raise InputError(f"The fuser takes {kind}, and the data holds {data.kind}.")
    reader = (_Features if fuser.ensemble else _Outputs).of(
        fuser, Source(data, fuser.setting, fuser.ensemble)
    )
    absent = fuser.kept[~reader.present[fuser.kept]]
    if len(absent) == len(fuser.kept) > 0 and fuser.stand_ins is None:
        raise InputError(f"The data has none of the kept members: {listing(fuser.members[fuser.kept])}.")
    absent = fuser.kept[~reader.present[fuser.kept] & fuser.gaps.required]
    if len(absent) and fuser.least_level is not None:
        raise InputError(
            "The promise holds only with the members that always answered, and the data lacks "
            f"{listing(fuser.members[absent])}. Evaluate again without that member, or without `promise`."
        )
    return reader


@dataclass(frozen=True)
class _LinedUp:
    source: Source
    present: Array  # By known member.

    @property
    def blocks(self) -> list[slice]:
        return self.source.blocks


@dataclass(frozen=True)
class _Features(_LinedUp):
    views: list[ViewMatch | None]

    @classmethod
    def of(cls, fuser: "ClassifierFuser", source: Source) -> "_Features":
        views = match_views([family.view for family in fuser.ensemble.families], fuser.columns, source.data)
        present = np.zeros(len(fuser.members), bool)
        present[fuser.used] = np.array([view is not None for view in views])[fuser.ensemble.owners]
        return cls(source, present, views)

    def read(self, fuser: "ClassifierFuser", rows: slice) -> list[Array | None]:
        return [view.read(self.source.data, rows) if view else None for view in self.views]


@dataclass(frozen=True)
class _Outputs(_LinedUp):
    columns: Array  # The data's members that the rule takes,
    places: Array  # and where it takes each.
    names: Array  # The data's labels,
    codes: Array  # and the fuser's code for each.
    strangers: Array  # The data's members that a sparse crowd did not have.

    @classmethod
    def of(cls, fuser: "ClassifierFuser", source: Source) -> "_Outputs":
        data = source.data
        own = fuser.rule.name == BASELINE and fuser.rule.setting.probabilities
        needs: Need = "probabilities" if own else fuser.rule.needs
        if not satisfies(source.offers, needs):
            raise InputError(
                f"The fuser's rule, '{fuser.rule.name}', needs {needs}, and the data gives {source.offers}."
            )
        if fuser.stand_ins is None:
            members = match_members(fuser.members, data)
        else:
            members = match_names(data.read("member"), fuser.members)
        columns = np.flatnonzero(np.isin(members, fuser.used))
        names, codes = fuser.match_labels(data)
        codes = codes.astype(code_dtype(len(fuser.known_labels)))
        lacking = np.setdiff1d(np.arange(len(fuser.classes)), codes[: data.shape("class")[0]])
        if fuser.whole_scores and "scores" in data and len(lacking):
            raise InputError(f"The data has no scores for the class {listing(fuser.classes[lacking])}.")
        present = np.isin(np.arange(len(fuser.members)), members)
        places = np.searchsorted(fuser.used, members[columns])
        return cls(source, present, columns, places, names, codes, np.flatnonzero(members < 0))

    def read(self, fuser: "ClassifierFuser", rows: slice) -> Outputs:
        data, setting = self.source.data, fuser.rule.setting
        said = data.read("labels", rows)
        labels = np.full((len(said), setting.n_members), MISSING, self.codes.dtype)
        labels[:, self.places] = recode(said[:, self.columns], self.codes)
        samples, guests, stand_ins = seats(labels, said, self.strangers, fuser.stand_ins)
        labels[samples, stand_ins] = recode(said[samples, guests], self.codes)
        if labels.min() == UNKNOWN:
            used = np.unique(said[:, np.append(self.columns, self.strangers)])
            raise fuser.unknown(self.names[used[recode(used, self.codes) == UNKNOWN]])
        confidences = None
        if setting.confidences and "confidences" in data:
            confidences = np.full(labels.shape, np.nan, np.float32)
            confidences[:, self.places] = data.read("confidences", rows)[:, self.columns]
        if "scores" not in data:
            return Outputs(labels, confidences=confidences)
        given = (every := data.read("scores", rows))[:, self.columns]
        codes = self.codes[: given.shape[2]]
        scored = ~(np.isnan(given).all((0, 1)) & np.isnan(every[samples, guests]).all(0))
        if (strange := scored & ((codes < 0) | (codes >= setting.n_classes))).any():
            raise fuser.unknown(self.names[np.flatnonzero(strange)])
        scores = np.full((len(given), setting.n_members, setting.n_classes), np.nan, np.float32)
        scores[:, self.places[:, None], codes[scored]] = given[:, :, scored]
        scores[samples[:, None], stand_ins[:, None], codes[scored]] = every[samples, guests][:, scored]
        # The fuser knows which members give distances, even if the new files were read without saying so.
        scores *= fuser.polarity[fuser.used, None]
        ranked = Outputs.from_scores(scores, setting.rank_edges[-1], labels)
        turned = self.places[data.read("polarity")[self.columns] != fuser.polarity[fuser.used][self.places]]
        labels[:, turned] = ranked.known_ranking[:, turned, 0]
        outputs = replace(ranked, labels=labels)
        outputs = outputs.confident(confidences, scores) if setting.confidences else outputs
        # A member that cannot name some class would push the decision towards the others.
        return outputs.without(partly_scored(scores)) if fuser.whole_scores else outputs
