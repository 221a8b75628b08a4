"""How labels are held in arrays.

Classes are 0..K-1. Labels that a member outputs but the truth never has follow from K.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

REJECTED = -1  # The member answered, and its answer was "none of these".
MISSING = -2  # The member gave no answer. In the truth: the sample has no label.


def code_dtype(n_labels: int) -> np.dtype[Any]:
    """Return the smallest signed type that holds the codes of so many labels.

    >>> code_dtype(100), code_dtype(1000)
    (dtype('int8'), dtype('int16'))
    """
    return np.min_scalar_type(-max(n_labels, 1))


def partly_scored(scores: Array) -> Array:
    """Return [sample, member]: where scores[sample, member, class] has some classes but not all."""
    gaps = np.isnan(scores)
    return np.asarray(gaps.any(2) & ~gaps.all(2)) if gaps.any() else np.zeros(scores.shape[:2], bool)
