from typing import Annotated, Literal

import pytest
from prefect.utilities.callables import generate_parameter_schema
from pydantic import Field

from polyfuse.core.errors import InputError
from polyfuse.flows.jobs.options import Location, Output
from polyfuse.flows.jobs.parameters import model_of, validated
from polyfuse.flows.tracking.form import Form
from polyfuse.storage.option_groups import Group
from polyfuse.storage.reading import Reading


def job(
    probes: Annotated[Location, Field(description="Probes.")],
    output: Output,
    rank_edges: Annotated[int, Field(description="Edges.")] = 2,
    reading: Reading = Reading(),
    metric: Annotated[Literal["a", "b"] | None, Field(description="Metric."), Group.USUAL] = None,
): ...


MODEL = model_of(job)
FORM = Form(MODEL)


def test_usual_fields_come_first_and_choices_are_choices_that_start_empty():
    schema = generate_parameter_schema(FORM.signature, {})
    names = list(schema.properties)
    assert names[:2] == schema.required == ["probes", "output"]
    assert names.index("metric") < names.index("id") < names.index("rank_edges")
    assert {"kind", "reading_probes"} <= set(names)
    metric = schema.properties["metric"]
    assert (metric["type"], metric["enum"], "default" in metric) == ("string", ["a", "b"], False)
    assert schema.properties["rank_edges"]["default"] == 2


def test_fields_reach_the_job_whether_loose_or_gathered():
    given = {"probes": "p", "output": "o", "metric": None, "kind": "scores", "label": "", "header": False}
    filled = FORM.filled({**given, "reading": {"kind": None, "probes": "columns"}})
    values = validated(MODEL, FORM.parameters(filled))
    assert values["reading"] == Reading(kind="scores", probes="columns", header=False)
    assert (values["probes"], values["metric"]) == ("p", None)


def test_an_unknown_or_missing_field_is_named():
    with pytest.raises(InputError, match="no field 'knid'"):
        FORM.parameters(FORM.filled({"reading": {"knid": "scores"}}))
    with pytest.raises(InputError, match="`output` needs a value"):
        validated(MODEL, FORM.parameters({"probes": "p"}))


@pytest.mark.parametrize(
    ("message", "worded"),
    [
        ("Pass --reject-label, or `metric`.", "Pass `reject_label`, or `metric`."),
        ("Try --no-header (--probes columns).", "Try `header` switched off (`reading_probes` columns)."),
        ("rank-edges cannot be 'x'.", "`rank_edges` cannot be 'x'."),
        ("Choose another -o.", "Choose another `output`."),
        ("a--kind.csv has no column '--label' or --port.", "a--kind.csv has no column '--label' or --port."),
    ],
)
def test_a_message_names_fields_and_not_flags(message, worded):
    assert FORM.worded(message) == worded
