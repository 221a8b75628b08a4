"""Images to a store of features, and what became of those that gave none."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from polyfuse.core.codes import MISSING, Array, code_dtype
from polyfuse.core.errors import InputError, listing
from polyfuse.core.features.acquired import FailureToAcquire, rescaled
from polyfuse.core.interfaces.dataset import Dataset
from polyfuse.core.members.family import View
from polyfuse.core.reduction import slices
from polyfuse.flows.report.document import percent
from polyfuse.storage.folder import Folder
from polyfuse.storage.store import Store, StoreWriter

if TYPE_CHECKING:
    from polyfuse.flows.cluster.executor import Executor
    from polyfuse.storage.contact_sheet import ContactSheet
    from polyfuse.storage.formats.images import ImageFile

_IMAGES_PER_TASK = 64


class _Outcome(NamedTuple):
    file: "ImageFile"
    rows: dict[str, Array]  # This image's row of each of the store's arrays.
    failure: str | None
    tile: Array | None


def ingest_images(
    folder: str,
    kind: str,
    writer: StoreWriter,
    executor: "Executor",
    *,
    sheet: "ContactSheet | None" = None,
) -> Store:
    """Extract every image's views. An image that gives none gets no row, and is listed as a failure."""
    from polyfuse.storage.formats.images import find_images

    views = _pipeline(kind).VIEWS
    files, notes = find_images(Path(folder).expanduser().resolve())
    _require_shared(files, executor)
    acquired: list[ImageFile] = []
    failures: list[dict[str, Any]] = []
    for outcomes in executor.map(partial(_extract_batch, kind, bool(sheet)), _batches(files, executor)):
        good = [outcome for outcome in outcomes if not outcome.failure]
        for name in good[0].rows if good else ():
            axes = ["eye", "axis"] if name == "pupils" else [name.replace("features", "feature")]
            writer.append(name, np.stack([outcome.rows[name] for outcome in good]), ["sample", *axes])
        acquired += [outcome.file for outcome in good]
        for file, _, failure, tile in outcomes:
            if failure:
                failures.append({"id": file.id, "label": file.label, "reason": failure})
            if sheet and tile is not None:
                sheet.add(tile, failed=bool(failure))
    if sheet:
        sheet.save()
    if not acquired:
        reason, count = Counter(failure["reason"] for failure in failures).most_common(1)[0]
        raise InputError(
            f"No image in {folder} gave {kind} features. For {count:,} of {len(files):,}, {reason}. "
            "Check --kind; 'ingest images --contact-sheet sheet.png' shows each image."
        )
    _write_names(writer, acquired, views)
    return writer.publish(
        "features",
        origin=repr(failures),
        views=[asdict(view) for view in views],
        images=kind,
        failures=failures,
        notes=notes,
    )


def _pipeline(kind: str) -> Any:
    if find_spec("cv2") is None:
        raise InputError("Reading images needs OpenCV. Install it with: pip install 'polyfuse[images]'")
    return import_module(f"polyfuse.core.features.{kind}")


def _require_shared(files: list["ImageFile"], executor: "Executor") -> None:
    """A worker that cannot see the folder would report every image as a failure."""
    paths = (Path(file.path) for file in files)
    if readable := next((path for path in paths if path.is_file() and os.access(path, os.R_OK)), None):
        executor.require(Folder.at(readable.parent), readable.name)


def _batches(files: list["ImageFile"], executor: "Executor") -> list[list[tuple["ImageFile", bool]]]:
    """Share out the files, each with whether it is in the even sample that a contact sheet shows."""
    from polyfuse.storage.contact_sheet import SHEET_TILES

    every = math.ceil(len(files) / SHEET_TILES)
    marked = [(file, index % every == 0) for index, file in enumerate(files)]
    size = min(_IMAGES_PER_TASK, math.ceil(len(files) / executor.threads))
    return [marked[rows] for rows in slices(len(files), size)]


def _extract_batch(kind: str, with_sheet: bool, batch: list[tuple["ImageFile", bool]]) -> list[_Outcome]:
    from polyfuse.storage.contact_sheet import sheet_tile
    from polyfuse.storage.formats.images import read_image

    pipeline = _pipeline(kind)
    import_module("cv2").setNumThreads(0)  # Dask's threads already fill the cores.
    outcomes = []
    for file, shown in batch:
        image, outlines, rows, failure = None, {}, {}, None
        try:
            image, zoom = read_image(file.path)
            found = pipeline.extract(image)
        except FailureToAcquire as error:
            failure = str(error)
        else:
            outlines = found.outlines
            rows = {
                f"features_{index}": found.features[view.name] for index, view in enumerate(pipeline.VIEWS)
            }
            if found.pupils is not None:
                rows["pupils"] = rescaled(found.pupils, zoom).astype(np.float32)
        drawn = with_sheet and (shown or failure)
        outcomes.append(
            _Outcome(file, rows, failure, sheet_tile(image, outlines, file.id, failure) if drawn else None)
        )
    return outcomes


def _write_names(writer: StoreWriter, files: list["ImageFile"], views: Sequence[View]) -> None:
    writer.put("id", np.array([file.id for file in files], "T"), ["sample"])
    classes, truth = np.unique(
        np.array([file.label for file in files if file.label], str), return_inverse=True
    )
    writer.put("class", classes.astype("T"), ["class"])
    if len(classes):
        writer.put("truth", truth.astype(code_dtype(len(classes))), ["sample"])
    for index, view in enumerate(views):
        writer.put(f"feature_{index}", np.arange(view.width).astype("T"), [f"feature_{index}"])


def acquisition(
    store: Dataset, accuracy: float | None, enrolled: Array | None = None
) -> tuple[dict[str, Any], list[str]]:
    """Return summary entries and warnings on failures to acquire, given the other samples' accuracy.

    In a search, that accuracy covers only the probes whose label is `enrolled`.
    """
    if "failures" not in store.manifest:
        return {}, []
    failures = store.manifest["failures"]
    presented, overall = store.n_rows + len(failures), None
    if accuracy is not None and "truth" in store:
        truth = store.read("truth")
        acquired = store.read("class")[truth[truth != MISSING]].tolist()
        lost = [failure["label"] for failure in failures if failure["label"] is not None]
        scored, missed = (_count_among(labels, enrolled) for labels in (acquired, lost))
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


def _count_among(labels: list[str], enrolled: Array | None) -> int:
    if enrolled is None:
        return len(labels)
    from polyfuse.core.names import match_names, names_of

    counts = Counter(labels)
    found = match_names(list(counts), names_of(enrolled)) >= 0
    return int(found @ np.array(list(counts.values()), int))
