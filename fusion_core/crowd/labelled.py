"""The labelled samples as data of their own. The verdict needs no others, and they may be few among many."""

from functools import partial

import numpy as np

from polyfuse.core.codes import Array, code_dtype
from polyfuse.core.crowd.answers import AnswerSource
from polyfuse.core.crowd.consensus import Consensus, has_matrices
from polyfuse.core.crowd.headcount import Survey
from polyfuse.core.crowd.ranked import ranked
from polyfuse.core.interfaces.dataset import Dataset, layout_of
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.workspace import Workspace
from polyfuse.core.names import recode
from polyfuse.core.reduction import State, power_of_two_within, slices

CONSENSUS = "consensus"  # Its name in the scratch folder, whence workers load it: it is too large to send.
_BLOCK_VALUES = 2**22


@stage("Gathering the labelled samples")
def labelled_part(
    workspace: Workspace, survey: Survey, consensus: Consensus | None, n_places: int = 0
) -> Dataset:
    """With `n_places`, the members are a sample's answers, the most reliable first."""
    data, group = survey.source.data, (workspace.scratch / "labelled").arrays
    labelled = data.read("truth") >= 0
    small = {"class": survey.classes, "other_label": survey.other_labels}
    small |= {"consensus_prior": consensus.prior} if consensus else {}
    if n_places:
        small["member"] = np.array([f"answer {place + 1}" for place in range(n_places)], "T")
        small["polarity"] = np.ones(n_places, np.int8)
        small["consensus"] = np.zeros((n_places, survey.shape[1] + 2, survey.shape[2]))
    elif consensus and has_matrices(survey.shape):
        small["consensus"] = consensus.evidence()
    layouts = {}
    for name in data.manifest["arrays"]:
        if name not in small and data.dimensions(name)[0] not in ("sample", "answer"):
            small[name] = data.read(name)
    for name, values in small.items():
        dimensions = data.dimensions(name) if name in data else [f"{name}_{n}" for n in range(values.ndim)]
        group.put(name, values, dimensions)
        layouts[name] = layout_of(values.shape, values.dtype, dimensions)

    width = (n_places or survey.shape[0]) * (survey.shape[2] if n_places or "scores" in data else 1)
    step = power_of_two_within(_BLOCK_VALUES / width)
    blocks = [some for own in survey.source.blocks for some in slices(own.stop, step, own.start)]
    runner, n_rows, first = workspace.runner, int(labelled.sum()), 0
    shared = runner.submit(workspace.scratch.load, CONSENSUS) if n_places else None
    take = partial(_take, survey.source, survey.shape[1], n_places)
    for block in runner.map(take, [rows for rows in blocks if labelled[rows].any()], shared):
        rows = slice(first, first := first + len(block["truth"]))
        for name, values in block.items():
            if name not in layouts:
                shape, dimensions = (n_rows, *values.shape[1:]), ["sample", "member", "class"][: values.ndim]
                group.create(name, shape, values.dtype, dimensions)
                layouts[name] = layout_of(shape, values.dtype, dimensions)
            group.write(name, rows, values)
    found = {"rows": n_rows, "arrays": layouts}
    ranks = {"by_reliability": True, "probabilities": True, "whole_scores": True, "has_missing": True}
    return Dataset(group, data.manifest | found | (ranks if n_places else {}))


def _take(source: AnswerSource, n_labels: int, n_places: int, rows: slice, consensus: Consensus) -> State:
    data, codes = source.data, source.codes.astype(code_dtype(n_labels))
    own = data.read("truth", rows) >= 0
    block: dict[str, Array] = {
        name: data.read(name, rows)[own]
        for name in data.manifest["arrays"]
        if data.dimensions(name)[0] == "sample" and name not in ("labels", "answer_end")
    }
    block |= {"id": data.ids(rows)[own], "truth": recode(block["truth"], codes)}
    if not n_places:
        return block | {"labels": recode(data.read("labels", rows)[own], codes)}
    labels, scores = ranked(consensus, source.read(rows).rows(own), n_places, n_labels)
    return block | {"labels": labels, "scores": scores}
