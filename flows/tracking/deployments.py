"""A flow's deployment, and the defaults that users save on it."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound

from polyfuse.flows.tracking.form import Form

if TYPE_CHECKING:
    from prefect.runner import Runner

_RELEASED_NAME = "polyfuse"  # What release 0.1 called every deployment.


def deploy(flow: Any, runner: "Runner") -> None:
    """Name a deployment as its job. The schedules and defaults that were set in the UI outlive a restart."""
    from prefect.deployments.runner import RunnerDeployment
    from prefect.types.entrypoint import EntrypointType

    with get_client(sync_client=True) as client:
        current = _found(client, f"{flow.name}/{flow.name}")
        released = _found(client, f"{flow.name}/{_RELEASED_NAME}")
        earlier = current or released
        saved = flow.form.filled(earlier.parameters) if earlier else {}
        if not current:
            saved.pop("scheduler", None)  # There, `serve --scheduler` left its address behind.
        deployment = RunnerDeployment.from_flow(
            flow,
            flow.name,
            parameters={name: value for name, value in saved.items() if name in flow.form.fields},
            tags=earlier.tags if earlier else None,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        if released and not current:
            kept = {"schedule", "active", "parameters", "slug", "max_scheduled_runs"}
            deployment.schedules = [
                DeploymentScheduleCreate(
                    **each.model_dump(include=kept) | {"parameters": flow.form.filled(each.parameters)}
                )
                for each in released.schedules
            ]
        else:
            deployment.model_fields_set.discard("schedules")  # The server keeps what is not sent.
        runner.add_deployment(deployment)
        if released and not current:
            client.delete_deployment(released.id)


def _found(client: SyncPrefectClient, name: str) -> DeploymentResponse | None:
    with suppress(ObjectNotFound):
        return client.read_deployment_by_name(name)
    return None


def filled_in(form: Form, run: FlowRun) -> dict[str, Any]:
    """Return a run's fields. Prefect lets a null replace the deployment's default; here the default holds."""
    saved: dict[str, Any] = {}
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        saved = client.read_deployment(str(run.deployment_id)).parameters
    own = {name: value for name, value in run.parameters.items() if value != saved.get(name)}
    return form.filled(saved) | form.filled(own)
