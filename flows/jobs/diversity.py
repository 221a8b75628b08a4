"""The `diversity` job."""

from typing import Any

from polyfuse.core.diversity.study import measure_diversity, require_room_for_pairs
from polyfuse.core.errors import InputError
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.flows.jobs.extraction import acquisition
from polyfuse.flows.jobs.options import Data, Members, Output, Overwrite, Scheduler, Seed, Subspace, Workers
from polyfuse.flows.jobs.session import Session, start
from polyfuse.flows.report.pages.diversity_page import diversity_report
from polyfuse.storage.reading import Reading
from polyfuse.storage.store import Store


def diversity(
    data: Data,
    output: Output,
    members: Members = 100,
    subspace: Subspace = None,
    seed: Seed = 0,
    reading: Reading = Reading(),
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> dict[str, Any]:
    """Measure how much each pair of members repeats the other, and group the redundant ones."""
    paths = [*data, reading.truth, reading.subjects]
    with start(
        "diversity", output, paths, overwrite=overwrite, scheduler=scheduler, workers=workers
    ) as session:
        store = session.open(data, reading)
        if "truth" not in store:
            raise InputError(
                "Diversity is measured within each true class. Name them with --label or --truth."
            )
        parameters = (
            {"members": members, "subspace": subspace, "seed": seed} if store.kind == "features" else {}
        )
        require_room_for_pairs(members if parameters else store.shape("member")[0], session.executor)
        session.begin(**parameters)
        labels = _labels(session, store, members=members, subspace=subspace, seed=seed)
        if labels.shape("member")[0] < 2:
            raise InputError("Diversity takes two members or more, and there is one.")
        found = measure_diversity(session.workspace, labels)
        failures, warnings = acquisition(store, None)
        return session.publish({"diversity": found.findings, **failures}, diversity_report(found), warnings)


def _labels(session: Session, store: Store, **building: Any) -> Dataset:
    if store.kind in ("scores", "trials"):
        from polyfuse.core.matchers.as_classifiers import matcher_labels

        return matcher_labels(session.workspace, store)
    if store.kind == "outputs":
        return store
    from polyfuse.core.classifiers.passes import member_labels
    from polyfuse.core.classifiers.source import Source

    return member_labels(session.workspace, Source.of(store, **building))
