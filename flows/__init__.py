"""Prefect flows, the Dask executor, the report and the command line.

Each flow is made from its job on first use, so importing the package does not import Prefect.
"""

from typing import Any

FLOWS = ("ingest", "diversity", "evaluate", "identify", "enrol", "verify", "apply", "demo")
__all__ = list(FLOWS)


def __getattr__(name: str) -> Any:
    if name not in FLOWS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from polyfuse.flows.tracking.flow import flow_named

    return flow_named(name)


def __dir__() -> list[str]:
    return sorted({*globals(), *FLOWS})
