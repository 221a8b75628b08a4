"""`polyfuse inspect`: what a store holds, and whether all of it can be read."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from polyfuse.core.codes import MISSING, REJECTED
from polyfuse.core.errors import InputError, listing
from polyfuse.core.interfaces.progress import stage
from polyfuse.flows.jobs.options import Location
from polyfuse.flows.report.document import Report, ReportTable, Section
from polyfuse.flows.report.observer import observer
from polyfuse.storage.folder import Folder
from polyfuse.storage.store import Store

_COUNTED = {"class": "classes", "member": "members", "group_name": "groups"}
_LISTED_FAILURES = 10


def inspect(
    store: Annotated[Location, Field(description="A store: a path or an s3:// URI.")],
) -> dict[str, Any]:
    """Describe a store and check every chunk."""
    root = Folder.at(store)
    opened = Store.open(root)
    return describe(opened, root, _verify(opened))


@stage("Checking every chunk")
def _verify(store: Store) -> list[str]:
    """Read everything, and return sentences on what was seen on the way."""
    seen = []
    for done, name in enumerate(store.manifest["arrays"], 1):
        n_rows = n_missing = n_rejected = 0
        for block in store.blocks(name):
            n_rows += len(block)
            if name == "labels":
                n_missing += int(np.count_nonzero(block == MISSING))
                n_rejected += int(np.count_nonzero(block == REJECTED))
        if n_rows != store.shape(name)[0]:
            raise InputError(f"{store.arrays.folder} is damaged: array {name!r} lacks rows. Write it again.")
        if name == "labels":
            seen.append(f"Outputs: {n_missing:,} missing, {n_rejected:,} rejected.")
        if name == "answer_label":
            seen.append(f"Outputs: {n_rows:,} answers, stored without their gaps.")
        observer().progress(done, len(store.manifest["arrays"]))
    return [*seen, "Every chunk is present and matches its checksum."]


def describe(store: Store, root: Folder, findings: list[str] | None = None) -> dict[str, Any]:
    """Show what a store holds, and return the same as plain data."""
    counts = {what: store.shape(name)[0] for name, what in _COUNTED.items() if name in store}
    sizes = ", ".join(f"{what}: {count:,}" for what, count in {"samples": store.n_rows, **counts}.items())
    details = [f"View {view.name!r}: {view.width:,} features." for view in store.views]
    details += [
        f"{_COUNTED[name].capitalize()}: {listing(store.read(name, slice(11)), 10)}"
        for name in ("member", "class")
        if counts.get(_COUNTED[name])
    ]
    details += store.manifest.get("read_as", [])
    warnings, failures = list(store.manifest.get("notes", [])), store.manifest.get("failures", [])
    if "truth" not in store:
        remedy = "give each identity a folder" if "images" in store.manifest else "pass --label or --truth"
        aim = "learn the fused labels' accuracy" if store.kind == "outputs" else "evaluate them"
        warnings.append(f"The samples have no truth. To {aim}, {remedy}.")
    if failures:
        warnings.append(f"Failures to acquire: {len(failures):,}.")
        warnings += [f"{failure['id']}: {failure['reason']}" for failure in failures[:_LISTED_FAILURES]]
    arrays = [
        [
            name,
            " x ".join(f"{size:,}" for size in store.shape(name)),
            ", ".join(store.dimensions(name)),
            layout["dtype"].replace("T", "text"),
        ]
        for name, layout in store.manifest["arrays"].items()
    ]
    table = Section("Arrays", [ReportTable(["Array", "Shape", "Dimensions", "Type"], arrays)], headline=True)
    if findings:
        details += [f"Version {store.manifest['version']}, SHA-256 {store.digest}.", *findings]
    report = Report(
        "Store", f"A store of {store.kind} ({sizes}).", details, warnings, [table] if findings else []
    )
    observer().show(report, str(root))
    return {
        "store": str(root),
        "kind": store.kind,
        "version": store.manifest["version"],
        "digest": store.digest,
        "samples": store.n_rows,
        **counts,
        "views": store.manifest.get("views", []),
        "notes": store.manifest.get("notes", []),
        "failures": failures,
    }
