"""How much members repeat each other.

Every measure takes outputs[sample, member] and the truth, with labels of any type, and returns a matrix
[member, member]. None and NaN are missing: a pair uses the labelled samples where both members answered.
"""

from typing import Any

import numpy as np

from polyfuse.core.codes import MISSING, Array, code_dtype
from polyfuse.core.diversity.entropy import N_SUMS, fixed_point_scale, logarithms
from polyfuse.core.diversity.measures import agreement_from, information_from, redundancy_from
from polyfuse.core.diversity.pair_tables import count_outcomes
from polyfuse.core.diversity.tiles import class_sums, code_range, tiles
from polyfuse.core.encoding import Encoded, encode
from polyfuse.core.errors import InputError

_MOST_FRACTIONS = 50  # A few could be the centres of bins.


def conditional_mutual_information(outputs: Any, truth: Any) -> Array:
    """Return I(A; B | class) in nats (Vigneron 2007, eq. 23). The diagonal is H(A | class).

    >>> outputs = [[0, 0, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1]]
    >>> conditional_mutual_information(outputs, [0, 0, 0, 0])[0].round(4).tolist()
    [0.6931, 0.6931, 0.0]
    """
    coded = _encode(outputs, truth)
    sums = _sums(coded.labels, coded.truth, len(coded.classes), chance=False)
    return information_from(sums, fixed_point_scale(len(coded.truth)))


def redundancy(outputs: Any, truth: Any) -> Array:
    """Return that information corrected for chance: 0 for independent members, 1 for a clone.

    It is (CMI - E) / (mean of H(A | class) and H(B | class) - E), where E is the CMI expected when members
    are shuffled within each class. It may be negative, and is NaN where the denominator is 0.

    >>> outputs = [[0, 0, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1]]
    >>> redundancy(outputs, [0, 0, 0, 0])[0].round(4).tolist()
    [1.0, 1.0, -0.5]
    """
    coded = _encode(outputs, truth)
    return redundancy_of_codes(coded.labels, coded.truth, len(coded.classes))


def redundancy_of_codes(labels: Array, truth: Array, n_classes: int) -> Array:
    """Return `redundancy` of labels that are already codes."""
    return redundancy_from(_sums(labels, truth, n_classes, chance=True))


def agreement(outputs: Any, truth: Any) -> dict[str, Array]:
    """Return Yule's `q`, `double_fault`, `disagreement` and Cohen's `kappa`, all on right and wrong answers.

    >>> found = agreement([["a", "a"], ["a", "b"], ["b", "b"], ["b", "b"]], ["a", "a", "a", "b"])
    >>> {name: matrix[0, 1].item() for name, matrix in found.items()}
    {'q': 1.0, 'double_fault': 0.25, 'disagreement': 0.25, 'kappa': 0.5}
    """
    coded = _encode(outputs, truth)
    labels, truth = coded.labels, coded.truth
    if truth.min() == MISSING:
        labels, truth = labels[truth != MISSING], truth[truth != MISSING]
    if len(coded.others) and not ((labels >= 0) & (labels < len(coded.classes))).any():
        raise InputError(
            f"No output is a label of the truth: they are {coded.others[:3].tolist()} and it has "
            f"{coded.classes[:3].tolist()}. Give both the same labels, of the same type."
        )
    return agreement_from(count_outcomes(labels, truth, 0))


def _encode(outputs: Any, truth: Any) -> Encoded:
    coded = encode(outputs, truth)
    if not len(coded.classes) or not coded.labels.shape[1]:
        raise InputError("There must be at least one member, and one sample with a true label.")
    fractions = sum(isinstance(label, float) and label % 1 > 0 for label in coded.others.tolist())
    if fractions > max(len(coded.classes), _MOST_FRACTIONS):
        raise InputError(
            f"The outputs look like scores: they have {fractions:,} different fractions that are no class. "
            "Give each member's labels, or the numbers of its bins."
        )
    return coded


def _sums(labels: Array, truth: Array, n_classes: int, *, chance: bool) -> Array:
    n_rows, n_members = labels.shape
    codes = code_range(int(labels.min()), int(labels.max()), n_classes)
    labels = labels.astype(code_dtype(codes.stop), copy=False)
    logs = logarithms(fixed_point_scale(n_rows), n_rows, chance=chance)
    sums = np.zeros((n_members, n_members, N_SUMS), np.int64)
    for tile in tiles(n_members):
        tile.add_to(sums, class_sums(tile.take(labels), truth, tile, codes, logs))
    return sums
