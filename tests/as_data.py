"""Arrays as the core's data sets."""

import numpy as np
import pandas as pd

from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.runner import Runner
from polyfuse.core.member_outputs import Outputs
from polyfuse.core.reduction import slices


def as_outputs(values):
    """Take labels[row, member], one probability a member, or probabilities[row, member, class]."""
    if values.dtype.kind == "i":
        return Outputs(values.astype(np.int16))
    return Outputs.from_scores(np.stack([1 - values, values], axis=2) if values.ndim == 2 else values, 1)


def of_outputs(values, truth):
    outputs = as_outputs(values)
    arrays = {"truth": truth, "labels": outputs.labels}
    if outputs.scores is not None:
        arrays |= {"scores": outputs.scores, "polarity": np.ones(values.shape[1], np.int8)}
    return Dataset.holding("outputs", arrays, probabilities=outputs.scores is not None)


def of_features(features, truth, n_views=1):
    views = np.array_split(features.astype(np.float32), n_views, axis=1)
    arrays = {"truth": truth, **{f"features_{number}": view for number, view in enumerate(views)}}
    described = [{"name": f"v{number}", "width": view.shape[1]} for number, view in enumerate(views)]
    return Dataset.holding("features", arrays, views=described)


def inline(check, data, block_rows=4096, **options):
    return check(data, Runner(), slices(data.n_rows, block_rows), **options)


def read_table(path):
    """Return a real table's values and its classes as codes."""
    table = pd.read_csv(path)
    values = table.drop(columns=["id", "time", "label"], errors="ignore")
    return values.to_numpy(), pd.factorize(table["label"], sort=True)[0]
