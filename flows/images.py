"""Images to a store of features, and what became of those that gave none."""

from typing import Any

from polyfuse.core.codes import MISSING
from polyfuse.core.errors import listing
from polyfuse.flows.report.model import percent
from polyfuse.storage.store import Store


def acquisition(store: Store, accuracy: float | None) -> tuple[dict[str, Any], list[str]]:
    """Return summary entries and warnings about failures to acquire, given the accuracy on the other samples."""
    if "failures" not in store.manifest:
        return {}, []
    failures = store.manifest["failures"]
    presented, overall = store.n_rows + len(failures), None
    if accuracy is not None and "truth" in store:
        scored = int((store.read("truth") != MISSING).sum())
        missed = sum(failure["label"] is not None for failure in failures)
        overall = accuracy * scored / max(scored + missed, 1)
    entry = {
        "presented": presented,
        "failure_rate": len(failures) / presented,
        "accuracy_with_failures": overall,
        "failures": failures,
    }
    if not failures:
        return {"acquisition": entry}, []
    warning = (
        f"{len(failures):,} of {presented:,} samples failed to acquire "
        f"({listing(failure['id'] for failure in failures)}); summary.json gives each reason."
    )
    if overall is not None:
        warning += f" With them counted as errors, accuracy is {percent(overall)}."
    return {"acquisition": entry}, [warning]
