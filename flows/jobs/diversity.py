"""The `diversity` job."""

from dataclasses import replace
from typing import Any

from polyfuse.core.diversity.groups import REDUNDANT
from polyfuse.core.errors import InputError, counted
from polyfuse.flows.images import acquisition
from polyfuse.flows.options import Data, Members, Output, Overwrite, Scheduler, Seed, Subspace, Workers
from polyfuse.flows.redundancy import measure_diversity, require_room_for_pairs
from polyfuse.flows.report.model import Report, Section, some_names
from polyfuse.flows.session import Session, start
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
    with start("diversity", output, overwrite=overwrite, scheduler=scheduler, workers=workers) as session:
        store = session.open(data, reading)
        if "truth" not in store:
            raise InputError(
                "Diversity is measured within each true class. Name them with --label or --truth."
            )
        parameters = (
            {"members": members, "subspace": subspace, "seed": seed} if store.kind == "features" else {}
        )
        require_room_for_pairs(members if parameters else store.shape("member")[0])
        session.begin(**parameters)
        labels = _labels(session, store, members=members, subspace=subspace, seed=seed)
        if labels.shape("member")[0] < 2:
            raise InputError("Diversity takes two members or more, and there is one.")
        findings, sections = measure_diversity(session, labels)
        failures, warnings = acquisition(store, None)
        return session.publish({"diversity": findings, **failures}, _report(findings, sections, warnings))


def _labels(session: Session, store: Store, **building: Any) -> Store:
    if store.kind in ("scores", "trials"):
        from polyfuse.flows.matchers.diversity import matcher_labels

        return matcher_labels(session, store)
    if store.kind == "outputs":
        return store
    from polyfuse.flows.evaluation.stages import member_labels

    return member_labels(session, store, **building)


def _report(findings: dict[str, Any], sections: list[Section], warnings: list[str]) -> Report:
    details = []
    if pairs := findings["closest_pairs"]:
        details.append(
            f"Mean redundancy over {findings['samples']:,} samples is {findings['mean_redundancy']:z.2f} "
            f"(0 is independent, 1 a clone). The highest is {pairs[0]['redundancy']:z.2f}, between "
            f"{' and '.join(pairs[0]['members'])}."
        )
    if findings["groups"]:
        details.append("To learn what dropping members costs in accuracy, run evaluate with --keep.")
    if duplicates := findings["duplicates"]:
        groups = [some_names(group, 4, " = ") for group in duplicates]
        warnings = [*warnings, f"Identical outputs: {some_names(groups, 5)}."]
    if findings["constant"]:
        warnings = [*warnings, f"Always the same answer, or none: {some_names(findings['constant'])}."]
    sections = [replace(section, headline=position < 2) for position, section in enumerate(sections)]
    return Report(
        f"Diversity of {len(findings['accuracy']):,} members", _verdict(findings), details, warnings, sections
    )


def _verdict(findings: dict[str, Any]) -> str:
    n_members, groups = len(findings["accuracy"]), findings["groups"]
    if groups:
        return (
            f"{sum(map(len, groups)):,} of {n_members:,} members repeat others, in "
            f"{counted(len(groups), 'group')} led by {some_names([group[0] for group in groups], 3)}."
        )
    if not findings["closest_pairs"]:
        return "Redundancy cannot be measured: it takes members whose answers vary within a class."
    return f"None of the {n_members:,} members is redundant: every pair stays below {REDUNDANT}."
