"""Makes a Prefect flow of a job, so that a job's stages and their order are written once."""

import inspect
from contextlib import nullcontext
from functools import cache, wraps
from typing import Any

import httpx
from prefect import Flow, State
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.states import Cancelled, Failed

from polyfuse.core.errors import InputError, RunError
from polyfuse.flows.cluster.failures import RESUME, explained
from polyfuse.flows.jobs.parameters import job_named, model_of, recordable, validated
from polyfuse.flows.report.escaping import printable
from polyfuse.flows.report.observer import observed_by, observer
from polyfuse.flows.tracking.connection import await_record, connected
from polyfuse.flows.tracking.deployments import filled_in
from polyfuse.flows.tracking.form import Form
from polyfuse.flows.tracking.placement import place
from polyfuse.flows.tracking.prefect_observer import PrefectObserver
from polyfuse.flows.tracking.processes import served_scheduler, sign


class _Flow(Flow[..., dict[str, Any]]):
    form: Form

    @property
    def __signature__(self) -> inspect.Signature:
        return self.form.signature

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """With no server set, Prefect would start one that has no password. Start ours instead."""
        is_subflow = FlowRunContext.get() is not None  # It has its parent's server.
        with nullcontext() if is_subflow else connected(from_python=True):
            try:
                return super().__call__(*args, **kwargs)
            except httpx.TransportError as error:
                raise RunError(f"The connection to the Prefect server was lost. {RESUME}") from error

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {name: recordable(value) for name, value in parameters.items() if value is not None}

    def with_options(self, **options: Any) -> "_Flow":
        changed = super().with_options(**options)
        changed.__class__ = _Flow  # Prefect makes a plain flow, which would lose both safeguards.
        changed.form = self.form  # type: ignore[attr-defined]
        return changed  # type: ignore[return-value]


@cache
def flow_named(name: str) -> _Flow:
    job = job_named(name)
    model, signature = model_of(job), inspect.signature(job)
    form = Form(model)

    def tracked(given: dict[str, Any], flow_run: FlowRun) -> dict[str, Any]:
        values, previous = place(validated(model, given), flow_run)
        watcher = PrefectObserver(name, str(flow_run.id), previous, observer())
        try:
            with observed_by(watcher):
                return job(**values)
        finally:
            await_record(watcher.last_task)

    def deployed(flow_run: FlowRun) -> dict[str, Any] | State[Any]:
        """It ends in a state, so that the UI shows a message as it is, and a stop as no crash."""
        try:
            with explained():
                served = {"scheduler": served_scheduler()} if "scheduler" in form.fields else {}
                return tracked(served | form.parameters(filled_in(form, flow_run)), flow_run)
        except (InputError, RunError, OSError) as error:
            message = printable(form.worded(str(error)))
            return Failed(message=message, data=RunError(message))
        except KeyboardInterrupt:
            return Cancelled(message="The run was interrupted.")

    @wraps(job)
    def run(*args: Any, **kwargs: Any) -> Any:
        context = FlowRunContext.get()
        flow_run = context.flow_run if context and context.flow and context.flow.fn is run else None
        if flow_run:
            sign(flow_run)
            if flow_run.deployment_id:
                return deployed(flow_run)
        loose = form.parameters(form.filled({field: kwargs.pop(field, None) for field in form.loose}))
        given = signature.bind(*args, **kwargs).arguments
        for parent, inner in loose.items():
            given[parent] = dict(given.get(parent, {})) | inner
        with explained():
            return tracked(given, flow_run) if flow_run else job(**validated(model, given))

    loose = (inspect.Parameter(field, inspect.Parameter.KEYWORD_ONLY, default=None) for field in form.loose)
    run.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *loose])  # type: ignore[attr-defined]
    run.__module__ = "polyfuse.flows"  # Deployments find it there.
    # Prefect's own validation would log every parameter of a run that fails it.
    flow = _Flow(
        run,
        name=name,
        description=inspect.getdoc(job),
        validate_parameters=False,
        persist_result=False,
        result_serializer="json",  # Prefect stores a failure regardless, and by default as a pickle.
    )
    flow.form = form
    return flow
