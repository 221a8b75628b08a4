"""`polyfuse serve`."""

from typing import Annotated, Any

from pydantic import Field

from polyfuse.storage.option_groups import Group


def serve(
    port: Annotated[
        int, Field(ge=0, le=65535, description="The UI's port on 127.0.0.1; 0 for any."), Group.USUAL
    ] = 4200,
    scheduler: Annotated[
        str | None,
        Field(description="The Dask scheduler for runs that name none (default: a local cluster)."),
        Group.USUAL,
    ] = None,
    limit: Annotated[
        int, Field(ge=1, description="How many runs may be under way at once."), Group.USUAL
    ] = 2,
) -> dict[str, Any]:
    """Start a Prefect server, or join the one at PREFECT_API_URL, and run what its UI asks for."""
    from polyfuse.flows.tracking.serving import serve_flows

    serve_flows(port, scheduler, limit)
    return {}
