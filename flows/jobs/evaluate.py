"""`polyfuse evaluate`: which members to keep, how to fuse them, and how good the result is."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from polyfuse.core.classifiers.contenders import RULE_NAMES
from polyfuse.core.classifiers.evaluation import evaluate_classifiers
from polyfuse.core.classifiers.source import Source
from polyfuse.core.errors import InputError
from polyfuse.core.matchers.matcher_rules import MATCHER_RULES
from polyfuse.core.rules.rule import valid_rank_edges
from polyfuse.core.splits import Resampling
from polyfuse.flows.jobs.extraction import acquisition
from polyfuse.flows.jobs.options import (
    CommaSeparated,
    Data,
    Members,
    Output,
    Overwrite,
    Scheduler,
    Seed,
    Subspace,
    Workers,
)
from polyfuse.flows.jobs.session import start
from polyfuse.flows.report.pages.classifier_page import classifier_report
from polyfuse.storage.models import save_model
from polyfuse.storage.reading import Reading

_MEASURES = {"features": "accuracy", "outputs": "accuracy", "scores": "fmr", "trials": "fmr"}


def _parse_promise(text: str) -> tuple[str, float]:
    measure, _, value = (part.strip() for part in text.lower().partition("="))
    try:
        rate = float(value[:-1]) / 100 if value.endswith("%") else float(value)
    except ValueError:
        rate = 0
    if measure not in _MEASURES.values() or not 0 < rate < 1:
        raise ValueError("write accuracy=0.995 or fmr=1e-3, with a rate between 0 and 1")
    return measure, rate


def _valid_promise(text: str | None) -> str | None:
    if text:
        _parse_promise(text)
    return text


RuleName = Literal[tuple(dict.fromkeys([*RULE_NAMES, *MATCHER_RULES]))]  # type: ignore[valid-type]
Rules = Annotated[
    list[RuleName],  # type: ignore[valid-type]
    CommaSeparated,
    Field(description="Rules to compare (default: all that apply)."),
]
Replicates = Annotated[int, Field(ge=1, le=10_000, description="Bootstrap replicates.")]


def evaluate(
    data: Data,
    output: Output,
    rules: Rules = [],  # noqa: B006
    keep: Annotated[int | None, Field(ge=1, description="Keep only so many members.")] = None,
    promise: Annotated[
        str | None,
        AfterValidator(_valid_promise),
        Field(description="A rate to guarantee with a threshold: accuracy=0.995, or fmr=1e-3 for matchers."),
    ] = None,
    replicates: Replicates = 200,
    folds: Annotated[
        int | None,
        Field(ge=2, le=10_000, description="Cross-validate with so many folds, in place of the bootstrap."),
    ] = None,
    stratify: Annotated[bool, Field(description="Resample within each class. The paper does not.")] = True,
    members: Members = 100,
    subspace: Subspace = None,
    rank_edges: Annotated[
        list[int],
        CommaSeparated,
        Field(min_length=1, description="The last place of each interval of the rank-based tables."),
    ] = [1, 2],  # noqa: B006
    seed: Seed = 0,
    reading: Reading = Reading(),
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
) -> dict[str, Any]:
    """Compare fusion rules on held-out data, and save the best fuser."""
    edges = valid_rank_edges(rank_edges)
    promised = _parse_promise(promise) if promise else None
    paths = [*data, reading.truth]
    with start(
        "evaluate", output, paths, overwrite=overwrite, scheduler=scheduler, workers=workers
    ) as session:
        store = session.open(data, reading)
        if promised and promised[0] != _MEASURES[store.kind]:
            raise InputError(
                f"On {store.kind}, a promise is about {_MEASURES[store.kind]}, not {promised[0]}."
            )
        built = {"members": members, "subspace": subspace} if store.kind == "features" else {}
        splitting = {"folds": folds} if folds else {"replicates": replicates}
        session.begin(
            rules=rules,
            keep=keep,
            promise=promise,
            **splitting,
            stratify=stratify,
            **built,
            rank_edges=rank_edges,
            seed=seed,
        )
        target = promised[1] if promised else None
        if _MEASURES[store.kind] == "fmr":
            from polyfuse.core.matchers.matcher_evaluation import evaluate_matchers
            from polyfuse.flows.report.pages.matcher_page import matcher_report

            findings, matchers, curves = evaluate_matchers(
                session.workspace,
                store,
                rules=rules,
                folds=folds,
                replicates=replicates,
                keep=keep,
                promise=target,
                seed=seed,
            )
            save_model(matchers, session.run.fuser)
            return session.publish(findings, matcher_report(findings, curves))
        source = Source.of(store, members=members, subspace=subspace, seed=seed, rank_edges=edges)
        resampling = Resampling(folds or replicates, bool(folds), stratify, seed)
        findings, fuser, plots = evaluate_classifiers(
            session.workspace, source, resampling, rules=rules, keep=keep, promise=target
        )
        save_model(fuser, session.run.fuser)
        acquired, failures = acquisition(store, findings["estimate"])
        return session.publish(findings | acquired, classifier_report(findings, plots), failures)
