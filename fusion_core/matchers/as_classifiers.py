"""Matchers as classifiers, for measuring their redundancy: each says match or not, at its own EER threshold.

Identities would not do as the classes: with one probe each, nothing varies within a class.
"""

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.matchers.det import Det
from polyfuse.core.matchers.panel import TRIAL_LABELS, Panel

_COMPARISONS, _SCORES = 2**17, 2**23


@stage("Turning scores into decisions")
def matcher_labels(workspace: Workspace, data: Dataset) -> Dataset:
    """Return outputs whose samples are comparisons: all, or an even sample of each kind."""
    labels, truth = workspace.runner.run(_decisions, data)
    values = {"labels": labels, "truth": truth, "member": data.read("member"), "class": TRIAL_LABELS}
    workspace.scratch.remove("matcher-labels")
    return Dataset.holding("outputs", values, (workspace.scratch / "matcher-labels").arrays)


def _decisions(data: Dataset) -> tuple[Array, Array]:
    most = min(_COMPARISONS, _SCORES // data.shape("member")[0])
    examples = Panel.of_everyone(data).examples(most).matchers
    scores = np.hstack([examples.non_mated, examples.mated])
    thresholds = [
        np.inf if np.isnan(mated).all() or np.isnan(others).all() else Det(mated, others).at_eer().threshold
        for mated, others in zip(examples.mated, examples.non_mated, strict=True)
    ]
    labels = np.where(np.isnan(scores.T), MISSING, thresholds <= scores.T).astype(np.int8, order="C")
    return labels, (np.arange(len(labels)) >= examples.non_mated.shape[1]).astype(np.int8)
