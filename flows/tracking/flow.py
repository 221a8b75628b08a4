"""Makes a Prefect flow of a job, so that a job's stages and their order are written once."""

import inspect
from contextlib import nullcontext
from functools import cache, wraps
from typing import Any

import httpx
from prefect import Flow
from prefect.context import FlowRunContext

from polyfuse.core.errors import RunError
from polyfuse.flows.cluster.failures import RESUME, explained
from polyfuse.flows.jobs.parameters import job_named, model_of, recordable, validated
from polyfuse.flows.report.observer import observed_by, observer
from polyfuse.flows.tracking.connection import await_record, connected
from polyfuse.flows.tracking.observer import PrefectObserver
from polyfuse.flows.tracking.placement import place


class _Flow(Flow[..., dict[str, Any]]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """With no server set, Prefect would start one that has no password. Start ours instead."""
        is_subflow = FlowRunContext.get() is not None  # It has its parent's server.
        with nullcontext() if is_subflow else connected(from_python=True):
            try:
                return super().__call__(*args, **kwargs)
            except httpx.TransportError as error:
                raise RunError(f"The connection to the Prefect server was lost. {RESUME}") from error

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return dict(recordable(parameters))

    def with_options(self, **options: Any) -> "_Flow":
        changed = super().with_options(**options)
        changed.__class__ = _Flow  # Prefect makes a plain flow, which would lose both safeguards.
        return changed  # type: ignore[return-value]


@cache
def flow_named(name: str) -> _Flow:
    job = job_named(name)
    model = model_of(job)

    @wraps(job)
    def run(*args: Any, **kwargs: Any) -> dict[str, Any]:
        context = FlowRunContext.get()
        given = inspect.signature(job).bind(*args, **kwargs).arguments
        with explained():
            values = validated(model, given)
            if context is None or context.flow_run is None:  # Called as `flow.fn`.
                return job(**values)
            values, previous = place(name, values, context.flow_run)
            watcher = PrefectObserver(name, str(context.flow_run.id), previous, observer())
            try:
                with observed_by(watcher):
                    return job(**values)
            finally:
                await_record(watcher.last_task)

    run.__module__ = "polyfuse.flows"  # Deployments find it there.
    # Prefect's own validation would log every parameter of a run that fails it.
    return _Flow(
        run,
        name=name,
        description=inspect.getdoc(job),
        validate_parameters=False,
        persist_result=False,
        result_serializer="json",  # Prefect stores a failure regardless, and by default as a pickle.
    )
