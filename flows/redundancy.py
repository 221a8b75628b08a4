"""The stage that measures how much members repeat each other, and what it reports."""

from typing import Any

import numpy as np
from distributed.system import MEMORY_LIMIT

from polyfuse.core.codes import Array
from polyfuse.core.diversity.entropy import SAMPLES, fixed_point_scale
from polyfuse.core.diversity.groups import REDUNDANT, cluster
from polyfuse.core.diversity.measures import agreement_from, information_from, mirrored, redundancy_from
from polyfuse.core.diversity.survey import constant_members, duplicate_members
from polyfuse.core.errors import InputError
from polyfuse.core.reduction import State
from polyfuse.flows.pairs import count_all_pairs
from polyfuse.flows.report.model import HeatMap, Section, Table, percent, some_names
from polyfuse.flows.session import Session
from polyfuse.flows.stages import stage
from polyfuse.storage.store import Store

_PAIR_BYTES = 200  # A pair's sums and measures, and the copies made on the way.
_MOST_PAIRS = 10
_EXPLANATION = (
    "Redundancy is the information that two members share once the true class is known, corrected for "
    "chance. It is 0 if they err independently and 1 for a clone. Like members stand side by side."
)


def require_room_for_pairs(n_members: int) -> None:
    """The finished matrices are held by this process, whatever the cluster."""
    needed, room = _PAIR_BYTES * n_members**2, MEMORY_LIMIT // 2
    if needed > room:
        raise InputError(
            f"All pairs of {n_members:,} members need {needed / 1e9:,.1f} GB on this machine, which can "
            f"spare {room / 1e9:,.1f} GB. Use at most {int((room / _PAIR_BYTES) ** 0.5):,} members."
        )


@stage("Measuring diversity")
def measure_diversity(session: Session, labels: Store) -> tuple[dict[str, Any], list[Section]]:
    """Write the pairwise matrices to the run, and return findings and report sections."""
    names = [str(name) for name in labels.read("member").tolist()]
    require_room_for_pairs(len(names))
    counts, surveys = count_all_pairs(labels, session.run.scratch, session.executor)
    matrices = {
        "cmi": information_from(counts["sums"], fixed_point_scale(labels.n_rows)),
        "redundancy": redundancy_from(counts["sums"]),
        **agreement_from(counts["outcomes"]),
        "shared_samples": mirrored(counts["sums"][..., SAMPLES]),
    }
    right, answered = counts["outcomes"][..., 0].diagonal(), matrices["shared_samples"].diagonal()
    accuracy = np.divide(right, answered, out=np.full(len(names), np.nan), where=answered > 0)
    del counts, right
    for axis in ("member", "other_member"):
        session.run.results.put(axis, labels.read("member"), [axis])
    for name, matrix in matrices.items():
        session.run.results.put(name, matrix, ["member", "other_member"])

    duplicates = duplicate_members(surveys)
    likeness = matrices["redundancy"].copy()
    for group in duplicates:
        likeness[np.ix_(group, group)] = 1  # Even two perfect members, whose redundancy is undefined.
    order, groups = cluster(likeness)
    groups = [sorted(group, key=lambda member: -np.nan_to_num(accuracy[member])) for group in groups]
    np.fill_diagonal(likeness, np.nan)
    n_labelled = int(surveys["class_sizes"].sum())
    findings: dict[str, Any] = {
        "samples": n_labelled,
        "mean_redundancy": _mean(matrices["redundancy"][np.triu_indices(len(names), 1)]),
        "groups": [[names[member] for member in group] for group in groups],
        "duplicates": [[names[member] for member in group] for group in duplicates],
        "constant": [names[member] for member in constant_members(surveys)],
        "accuracy": dict(zip(names, accuracy.tolist(), strict=True)),
        "answered": dict(zip(names, (answered / n_labelled).tolist(), strict=True)),
        "closest_pairs": _closest_pairs(names, matrices),
    }
    heat_map = _heat_map(names, order, matrices["redundancy"])
    return findings, [
        Section("Redundancy", [_EXPLANATION, heat_map, *_group_blocks(names, groups, accuracy, likeness)]),
        *_pair_sections(findings["closest_pairs"]),
        _member_section(names, findings, likeness),
    ]


def _mean(values: Array) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else np.nan


def _decimal(value: float) -> str:
    return "n/a" if np.isnan(value) else f"{value:z.3f}"


def _closest_pairs(names: list[str], matrices: State) -> list[dict[str, Any]]:
    lefts, rights = np.nonzero(np.triu(~np.isnan(matrices["redundancy"]), 1))
    closest = np.argsort(-matrices["redundancy"][lefts, rights], kind="stable")[:_MOST_PAIRS]
    return [
        {
            "members": [names[left], names[right]],
            **{name: matrix[left, right] for name, matrix in matrices.items()},
        }
        for left, right in zip(lefts[closest], rights[closest], strict=True)
    ]


def _heat_map(names: list[str], order: list[int], redundancy: Array) -> HeatMap:
    """The colours span the pairs' own range, which the diagonal of ones would otherwise wash out."""
    highest = np.fmax.reduce(np.triu(redundancy, 1), axis=None, initial=0)
    ordered = [names[member] for member in order]
    high = min(max(np.ceil(highest * 10) / 10, 0.2), 1)
    return HeatMap(
        redundancy[np.ix_(order, order)], ordered, ordered, "Member", "Member", "Redundancy", high=high
    )


def _group_blocks(
    names: list[str], groups: list[list[int]], accuracy: Array, likeness: Array
) -> list[str | Table]:
    if not groups:
        return [f"No two members reach a redundancy of {REDUNDANT}."]
    rows = [
        [
            names[group[0]],
            percent(accuracy[group[0]]),
            _decimal(_mean(likeness[np.ix_(group, group)])),
            some_names([names[member] for member in group[1:]]),
        ]
        for group in groups
    ]
    return [
        f"Each row is a group whose mean redundancy is {REDUNDANT} or more, led by its most accurate member.",
        Table(["Best of group", "Accuracy", "Redundancy", "Repeated by"], rows),
    ]


def _pair_sections(pairs: list[dict[str, Any]]) -> list[Section]:
    titles = {
        "redundancy": "Redundancy",
        "cmi": "CMI, nats",
        "q": "Q",
        "double_fault": "Double fault",
        "disagreement": "Disagreement",
        "kappa": "Kappa",
    }
    rows = [
        [*pair["members"], *(_decimal(pair[name]) for name in titles), f"{pair['shared_samples']:,}"]
        for pair in pairs
    ]
    table = Table(["Member", "Other member", *titles.values(), "Samples"], rows)
    note = "Q, double fault, disagreement and kappa compare right and wrong answers."
    return [Section("Most redundant pairs", [note, table, "Every pair is in results.zarr."])] if pairs else []


def _member_section(names: list[str], findings: dict[str, Any], likeness: Array) -> Section:
    rows = []
    for member in np.argsort([-findings["accuracy"][name] for name in names], kind="stable"):
        name, others = names[member], likeness[member]
        closest = int(np.nan_to_num(others, nan=-np.inf).argmax())
        rows.append(
            [
                name,
                percent(findings["accuracy"][name]),
                percent(findings["answered"][name]),
                _decimal(_mean(others)),
                "" if np.isnan(others[closest]) else names[closest],
                _decimal(others[closest]),
            ]
        )
    columns = ["Member", "Accuracy", "Answered", "Mean redundancy", "Closest member", "Redundancy with it"]
    note = "Accuracy is over the samples that a member answered. A rejection is an answer, and a wrong one."
    return Section("Members", [note, Table(columns, rows)])
