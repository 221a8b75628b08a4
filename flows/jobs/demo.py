"""`polyfuse demo`: the main job on data that every installation has."""

import tempfile
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from polyfuse.flows.jobs.evaluate import evaluate
from polyfuse.flows.jobs.options import Output, Overwrite, Workers
from polyfuse.storage.parts import SUMMARY

_FOLDER = "polyfuse-demo"


def demo(output: Output = _FOLDER, overwrite: Overwrite = False, workers: Workers = None) -> dict[str, Any]:
    """Evaluate 100 partial classifiers on scikit-learn's digits."""
    from sklearn.datasets import load_digits

    if output == _FOLDER and not overwrite:  # A second demo goes beside the first.
        names = (f"{_FOLDER}-{number}".removesuffix("-1") for number in count(1))
        output = next(name for name in names if not Path(name, SUMMARY).exists())
    digits = load_digits()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "digits.csv"
        header = ",".join([*digits.feature_names, "label"])
        np.savetxt(path, np.column_stack([digits.data, digits.target]), "%d", ",", header=header, comments="")
        return evaluate([str(path)], output, no_time=True, overwrite=overwrite, workers=workers)
