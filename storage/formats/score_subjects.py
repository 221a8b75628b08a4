"""Who is who: probes and references that the files link, in any of their ways, belong to one subject."""

from dataclasses import dataclass

import numpy as np

from polyfuse.core.codes import MISSING, Array
from polyfuse.core.errors import InputError, listing
from polyfuse.core.names import UNKNOWN, match_names
from polyfuse.storage.formats.labels import Vocabulary
from polyfuse.storage.formats.score_cells import Cells, check_filled, read_columns
from polyfuse.storage.formats.score_layouts import ScoreLayout
from polyfuse.storage.formats.score_sheets import Names, Sheet


@dataclass(frozen=True)
class Subjects:
    of_probe: Array  # MISSING where the truth does not say.
    of_reference: Array
    names: list[str]
    itself: Array  # For each probe, the reference that is the very same sample, or UNKNOWN.


def add_truth(layout: ScoreLayout, names: Names) -> list[tuple[Array, Array]]:
    """Read a file that gives each probe's mate or subject. Return its (probes, references) that are mates."""
    columns = read_columns(layout)[0]
    check_filled(layout, columns)
    labels, ids = columns["group"], columns.get("id")
    label = labels.codes
    if ids:
        probes, references = (_places(ids, known)[ids.codes] for known in (names.probe, names.reference))
    elif len(label) == len(names.probe.names):
        probes, references = np.arange(len(label)), np.full(len(label), UNKNOWN)
    else:
        raise InputError(
            f"{layout.table} has no ids, and {len(label):,} labels for {len(names.probe.names):,} probes."
        )
    if ids and (probes < 0).all():
        raise InputError(
            f"{layout.table} names {listing(ids.names)}, and the probes are {listing(names.probe.names)}. "
            "Are the probes a matrix's columns (--probes columns), or a list's second ids (--probes second)?"
        )
    if "by" in columns:
        names.probe_by.append((probes[probes >= 0], columns["by"].coded_in(names.by)[probes >= 0]))
    probes, references, label = (part[label != MISSING] for part in (probes, references, label))
    mates, subjects = _places(labels, names.reference)[label], names.subject.codes(labels.names)[label]
    n_references = len(names.reference.names)
    covers_gallery = len(np.unique(references[references >= 0])) == n_references
    if covers_gallery and ((mates < 0).all() or 2 * len(labels.names) <= n_references):
        names.reference_subjects.append((references, subjects))
        mates[:] = UNKNOWN
    names.probe_subjects.append((probes[mates < 0], subjects[mates < 0]))
    return [(probes, mates)]


def find_subjects(
    names: Names, sheets: list[Sheet], mates: list[tuple[Array, Array]], notes: list[str]
) -> Subjects | None:
    """Return None if nothing says which comparisons are mated, or if the files have no ids."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    n_probes, n_references = len(names.probe.names), len(names.reference.names)
    if not n_probes or not (n_references or names.probe_subjects):
        return None
    namesakes = _places(names.probe, names.reference)
    labelled = [(one.probes, one.references, one.mated) for one in sheets if one.has_pairs and len(one.mated)]
    mates = mates + [(probes[mated == 1], references[mated == 1]) for probes, references, mated in labelled]
    stated = bool(mates or names.probe_subjects or names.reference_subjects)
    unrelated = not names.equal_ids_mate or (names.by_position and n_probes != n_references)
    if not stated and (unrelated or (namesakes < 0).all()):
        return None
    # In a list of pairs a sample stands on either side, unless its namesake there is somebody else.
    if not stated or (labelled and not any((namesakes[p] == r)[m == 0].any() for p, r, m in labelled)):
        mates.append((np.arange(n_probes), namesakes))
    probe_subjects = names.probe_subjects or _by_name(names.probe, names.subject)
    reference_subjects = names.reference_subjects or _by_name(names.reference, names.subject)

    # Subjects come first, then references, then probes: a group is named after its first node.
    first_reference = len(names.subject.names)
    first_probe = first_reference + n_references
    edges = np.hstack(
        [
            *(_edges(link, first_probe, 0) for link in probe_subjects),
            *(_edges(link, first_reference, 0) for link in reference_subjects),
            *(_edges(link, first_probe, first_reference) for link in mates),
        ]
    )
    nodes = [*names.subject.names, *names.reference.names, *names.probe.names]
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(len(nodes), len(nodes)))
    groups = connected_components(graph, directed=False)[1]
    if (mixed := np.bincount(groups[:first_reference]) > 1).any():
        both = np.flatnonzero(groups == mixed.argmax())
        raise InputError(
            f"The files give {listing(nodes[node] for node in both[both >= first_reference])} to several "
            f"subjects: {listing(nodes[node] for node in both[both < first_reference])}."
        )
    of_probe, of_reference = groups[first_probe:].copy(), groups[first_reference:first_probe]
    if stated and not labelled:
        of_probe[np.bincount(edges.ravel(), minlength=len(nodes))[first_probe:] == 0] = MISSING
        if len(unknown := np.flatnonzero(of_probe == MISSING)):
            who = listing(names.probe.names[probe] for probe in unknown)
            notes.append(f"The truth does not cover {len(unknown):,} probes, which no figure counts: {who}.")

    # Scores of all samples against all hold each sample against itself, which is no real comparison.
    own = np.append(of_reference, -1)[np.maximum(namesakes, -1)] == of_probe
    all_against_all = stated and own.any() and np.bincount(of_reference)[of_probe[own]].max() > 1
    group_names = [nodes[node] for node in np.unique(groups, return_index=True)[1]]
    return Subjects(of_probe, of_reference, group_names, np.where(own & all_against_all, namesakes, UNKNOWN))


def _places(names: Vocabulary | Cells, known: Vocabulary) -> Array:
    return match_names(names.names, known.names)


def _by_name(ids: Vocabulary, subjects: Vocabulary) -> list[tuple[Array, Array]]:
    return [(np.arange(len(ids.names)), _places(ids, subjects))]


def _edges(link: tuple[Array, Array], first_left: int, first_right: int) -> Array:
    left, right = link
    known = (left >= 0) & (right >= 0)
    # A long table repeats each link many times; most repeats agree with the last one.
    left, right, last = left[known], right[known], np.zeros(left.max(initial=0) + 1, right.dtype)
    last[left] = right
    ids, other = np.flatnonzero(np.bincount(left)), last[left] != right
    return np.stack(
        [np.append(ids, left[other]) + first_left, np.append(last[ids], right[other]) + first_right]
    )
