"""The stage that measures how much members repeat each other."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.diversity.entropy import SAMPLES, fixed_point_scale
from polyfuse.core.diversity.groups import cluster
from polyfuse.core.diversity.measures import agreement_from, information_from, mirrored, redundancy_from
from polyfuse.core.diversity.pairs import count_all_pairs
from polyfuse.core.diversity.survey import constant_members, duplicate_members
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.reduction import State

_PAIR_BYTES = 200  # A pair's sums and measures, and the copies made on the way.
_MOST_PAIRS = 10


@dataclass(frozen=True)
class Diversity:
    findings: dict[str, Any]
    names: list[str]
    accuracy: Array
    redundancy: Array
    likeness: Array  # Redundancy, but 1 between duplicates and NaN on the diagonal.
    order: list[int]  # Like members side by side.
    groups: list[list[int]]


def most_members(runner: Runner) -> int:
    """The finished matrices are held by this process, whatever the cluster."""
    return int((runner.own_bytes / _PAIR_BYTES) ** 0.5)


def require_room_for_pairs(n_members: int, runner: Runner) -> None:
    if n_members > most_members(runner):
        raise InputError(
            f"All pairs of {n_members:,} members need {_PAIR_BYTES * n_members**2 / 1e9:,.1f} GB "
            f"on this machine, which can spare {runner.own_bytes / 1e9:,.1f} GB. "
            f"Use at most {most_members(runner):,} members."
        )


@stage("Measuring diversity")
def measure_diversity(workspace: Workspace, labels: Dataset) -> Diversity:
    """Write the pairwise matrices to the results, and sum them up."""
    names = [str(name) for name in labels.read("member").tolist()]
    require_room_for_pairs(len(names), workspace.runner)
    counts, surveys = count_all_pairs(labels, workspace.scratch, workspace.runner)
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
        workspace.results.put(axis, labels.read("member"), [axis])
    for name, matrix in matrices.items():
        workspace.results.put(name, matrix, ["member", "other_member"])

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
        "mean_redundancy": defined_mean(matrices["redundancy"][np.triu_indices(len(names), 1)]),
        "groups": [[names[member] for member in group] for group in groups],
        "duplicates": [[names[member] for member in group] for group in duplicates],
        "constant": [names[member] for member in constant_members(surveys)],
        "accuracy": dict(zip(names, accuracy.tolist(), strict=True)),
        "answered": dict(zip(names, (answered / n_labelled).tolist(), strict=True)),
        "closest_pairs": _closest_pairs(names, matrices),
    }
    return Diversity(findings, names, accuracy, matrices["redundancy"], likeness, order, groups)


def defined_mean(values: Array) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else np.nan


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
