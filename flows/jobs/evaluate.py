"""`polyfuse evaluate`: which members to keep, how to fuse them, and how good the result is."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from polyfuse.core.classifiers.contenders import RULE_NAMES
from polyfuse.core.errors import InputError, listing
from polyfuse.core.matchers.aim import MATCHER_METRICS
from polyfuse.core.matchers.matcher_rules import MATCHER_RULES
from polyfuse.core.metrics import METRICS
from polyfuse.core.request import Request, parse_promise
from polyfuse.flows.jobs.options import (
    CommaSeparated,
    Data,
    Location,
    Members,
    Output,
    Overwrite,
    Scheduler,
    Seed,
    Subspace,
    Workers,
)
from polyfuse.flows.jobs.outcome import outcome_of
from polyfuse.flows.jobs.parameters import model_of, validated
from polyfuse.flows.jobs.session import start
from polyfuse.storage.option_groups import Group
from polyfuse.storage.reading import Reading

# Options that name a table of costs, and its key columns.
_TABLES = {"error_costs": ("true", "predicted"), "costs": ("member",)}


def _valid_promise(text: str | None) -> str | None:
    if text:
        parse_promise(text)
    return text


RuleName = Literal[tuple(dict.fromkeys([*RULE_NAMES, *MATCHER_RULES]))]  # type: ignore[valid-type]
Rules = Annotated[
    list[RuleName],  # type: ignore[valid-type]
    CommaSeparated,
    Field(description="Rules to compare (default: all that apply)."),
]
Replicates = Annotated[
    int | None,
    Field(
        ge=1,
        le=10_000,
        description="Bootstrap replicates (default: as many as the verdict needs, up to 200).",
    ),
]
MetricName = Literal[(*METRICS, *MATCHER_METRICS)]  # type: ignore[valid-type]


def evaluate(
    data: Data,
    output: Output,
    rules: Rules = [],  # noqa: B006
    keep: Annotated[int | None, Field(ge=1, description="Keep only so many members."), Group.USUAL] = None,
    promise: Annotated[
        str | None,
        AfterValidator(_valid_promise),
        Field(description="A rate to guarantee: accuracy=0.995, recall=0.9, precision=0.9 or fmr=1e-3."),
        Group.USUAL,
    ] = None,
    replicates: Replicates = None,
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
    metric: Annotated[
        MetricName | None,
        Field(
            description="What to judge and fit the rules by (default: accuracy, or cost with error costs)."
        ),
        Group.USUAL,
    ] = None,
    error_costs: Annotated[
        Location | None, Field(description="A file with the columns true, predicted and cost."), Group.USUAL
    ] = None,
    no_time: Annotated[
        bool,
        Field(description="The rows' order, and any time column, say nothing about new data."),
        Group.COLUMNS,
    ] = False,
    costs: Annotated[
        Location | None,
        Field(description="A file with the columns member and cost: what an answer costs. Fits a cascade."),
        Group.OUTPUTS,
    ] = None,
    budget: Annotated[
        float | None,
        Field(
            ge=0,
            allow_inf_nan=False,
            description="The mean cost that a sample may have (default: the most accurate member's price).",
        ),
        Group.OUTPUTS,
    ] = None,
    prior: Annotated[
        list[Annotated[float, Field(gt=0, lt=1)]],
        CommaSeparated,
        Field(description="For detection costs, the share of mated trials (default: 0.05,0.01)."),
        Group.SCORES,
    ] = [],  # noqa: B006
    reading: Reading = Reading(),
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
) -> dict[str, Any]:
    """Compare fusion rules on held-out data, and save the best fuser."""
    request = _request(locals())
    if no_time and reading.time:
        raise InputError("Pass `time` or `no_time`, not both.")
    paths = [*data, reading.truth, reading.subjects, error_costs, costs]
    with start(
        "evaluate", output, paths, overwrite=overwrite, scheduler=scheduler, workers=workers
    ) as session:
        store = session.open(data, reading)
        session.begin(**request.parameters(store.kind))
        found = outcome_of(session.workspace, store, request)
        found.write(session.run)
        return session.publish(found.findings, found.report, found.warnings)


def request_of(options: dict[str, Any]) -> Request:
    """Check options that were given in Python, as the command checks its own."""
    if unknown := sorted(options.keys() - vars(Request()).keys()):
        raise InputError(f"`{unknown[0]}` is no option. Choose from {listing(vars(Request()), 99)}.")
    tables = {name: options[name] for name in _TABLES if name in options}
    others = {name: value for name, value in options.items() if name not in tables}
    return _request(validated(model_of(evaluate), {"data": "-", "output": "-", **others}) | tables)


def _request(values: dict[str, Any]) -> Request:
    if any(values[name] is not None for name in _TABLES):
        from polyfuse.storage.formats.prices import read_prices

        given = {name: columns for name, columns in _TABLES.items() if values[name] is not None}
        values = values | {name: read_prices(values[name], name, columns) for name, columns in given.items()}
    return Request.among(values)
