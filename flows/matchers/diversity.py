"""Matchers as classifiers, for measuring their redundancy: each says match or not, at its own EER threshold.

Identities would not do as the classes: with one probe each, nothing varies within a class.
"""

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.matchers.det import Det
from polyfuse.core.matchers.panel import Panel, Subjects
from polyfuse.flows.jobs.session import Session
from polyfuse.storage.store import Store, write_store

_COMPARISONS, _SCORES = 2**17, 2**23


def subjects_of(store: Store) -> Subjects:
    """Refuse a store that does not have both kinds of comparison."""
    if "truth" not in store:
        raise InputError(
            "Nothing says which scores are mated: no probe has the id of a reference. "
            "Give each probe's mate with --truth FILE, or in a 'label' column."
        )
    subjects = Subjects.of(store)
    everyone = Panel(store, subjects)
    if not (everyone.n_mated and everyone.n_non_mated):
        raise InputError(
            f"There are {everyone.n_mated:,} mated and {everyone.n_non_mated:,} non-mated comparisons, "
            "and both kinds are needed. Does the truth name the references as the score files do?"
        )
    return subjects


@stage("Turning scores into decisions")
def matcher_labels(session: Session, store: Store) -> Store:
    """Return a store of outputs whose samples are comparisons: all, or an even sample of each kind."""
    labels, truth = session.executor.run(_decisions, store)
    with write_store(session.run.scratch / "matcher-labels", overwrite=True) as writer:
        writer.put("labels", labels, ["sample", "member"])
        writer.put("truth", truth, ["sample"])
        writer.put("member", store.read("member"), ["member"])
        writer.put("polarity", np.ones(labels.shape[1], np.int8), ["member"])
        writer.put("class", np.array(["non-mated", "mated"], "T"), ["class"])
        writer.put("other_label", np.array([], "T"), ["other_label"])
        return writer.publish("outputs", probabilities=False, has_missing=bool((labels == MISSING).any()))


def _decisions(store: Store) -> tuple[Array, Array]:
    most = min(_COMPARISONS, _SCORES // store.shape("member")[0])
    examples = Panel(store, subjects_of(store)).examples(most)
    scores = np.hstack([examples.non_mated, examples.mated])
    thresholds = [
        np.inf if np.isnan(mated).all() or np.isnan(others).all() else Det(mated, others).at_eer().threshold
        for mated, others in zip(examples.mated, examples.non_mated, strict=True)
    ]
    labels = np.where(np.isnan(scores.T), MISSING, thresholds <= scores.T).astype(np.int8, order="C")
    return labels, (np.arange(len(labels)) >= examples.non_mated.shape[1]).astype(np.int8)
