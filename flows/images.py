"""Images to a store of features, and what became of those that gave none."""

import os
from collections import Counter
from dataclasses import asdict
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from polyfuse.core.codes import MISSING, Array, code_dtype
from polyfuse.core.errors import InputError, listing
from polyfuse.core.features.extraction import Extraction, FailureToAcquire
from polyfuse.core.reduction import slices
from polyfuse.flows.executor import Executor
from polyfuse.flows.report.model import percent
from polyfuse.storage.folder import Folder
from polyfuse.storage.store import Store, StoreWriter

if TYPE_CHECKING:
    from polyfuse.storage.formats.images import ImageFile

SHEET_TILES = 1000
_IMAGES_PER_TASK = 64


class _Outcome(NamedTuple):
    file: "ImageFile"
    features: dict[str, Array]
    failure: str | None
    tile: Array | None


def ingest_images(
    folder: str,
    kind: str,
    writer: StoreWriter,
    executor: Executor,
    *,
    contact_sheet: str | None = None,
    overwrite: bool = False,
) -> Store:
    """Extract every image's views. An image that gives none gets no row, and is listed as a failure."""
    from polyfuse.storage.formats.images import contact_sheet_bytes, find_images, sheet_format

    views = _pipeline(kind).VIEWS
    if contact_sheet:
        file_format = sheet_format(contact_sheet)
        parent, sheet_name = os.path.split(contact_sheet)
        sheet_folder = Folder.at(parent)
        if sheet_name in sheet_folder.names() and not overwrite:
            raise InputError(f"{contact_sheet} exists. Use --overwrite to replace it.")
    files, notes = find_images(Path(folder).expanduser().resolve())
    # Failures are always drawn; the other tiles are spread evenly over the folder.
    every = -(-len(files) // SHEET_TILES)
    jobs = [(file, index % every == 0) for index, file in enumerate(files)]
    batches = [
        jobs[rows] for rows in slices(len(jobs), min(_IMAGES_PER_TASK, -(-len(jobs) // executor.threads)))
    ]
    _require_shared(files, executor)

    acquired: list[ImageFile] = []
    failures: list[dict[str, Any]] = []
    tiles: list[tuple[bool, Array]] = []
    for outcomes in executor.map(partial(_extract_batch, kind, bool(contact_sheet)), batches):
        good = [outcome for outcome in outcomes if not outcome.failure]
        for index, view in enumerate(views if good else ()):
            block = np.stack([outcome.features[view.name] for outcome in good])
            writer.append(f"features_{index}", block, ("sample", f"feature_{index}"))
        acquired += [outcome.file for outcome in good]
        failures += [
            {"id": file.id, "label": file.label, "reason": why} for file, _, why, _ in outcomes if why
        ]
        tiles += [(not outcome.failure, outcome.tile) for outcome in outcomes if outcome.tile is not None]
        tiles = sorted(tiles, key=lambda tile: tile[0])[:SHEET_TILES]
    if contact_sheet:
        sheet_folder.put(sheet_name, contact_sheet_bytes([tile for _, tile in tiles], file_format))
    if not acquired:
        reason, count = Counter(failure["reason"] for failure in failures).most_common(1)[0]
        raise InputError(
            f"No image in {folder} gave {kind} features. For {count:,} of {len(files):,}, {reason}. "
            "Check --kind; 'ingest images --contact-sheet sheet.png' shows each image."
        )
    _write_names(writer, acquired)
    for index, view in enumerate(views):
        writer.put(f"feature_{index}", np.arange(view.width).astype("T"), (f"feature_{index}",))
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


def _require_shared(files: list["ImageFile"], executor: Executor) -> None:
    """A worker that cannot see the folder would report every image as a failure."""
    paths = (Path(file.path) for file in files)
    if readable := next((path for path in paths if path.is_file() and os.access(path, os.R_OK)), None):
        executor.require(Folder.at(readable.parent), readable.name)


def _extract_batch(kind: str, with_sheet: bool, batch: list[tuple["ImageFile", bool]]) -> list[_Outcome]:
    from polyfuse.storage.formats.images import read_image, sheet_tile

    extract = _pipeline(kind).extract
    import_module("cv2").setNumThreads(0)  # Dask's threads already fill the cores.
    outcomes = []
    for file, shown in batch:
        image, found, failure = None, Extraction({}), None
        try:
            image = read_image(file.path)
            found = extract(image)
        except FailureToAcquire as error:
            failure = str(error)
        tile = (
            sheet_tile(image, found.outlines, file.id, failure) if with_sheet and (shown or failure) else None
        )
        outcomes.append(_Outcome(file, found.features, failure, tile))
    return outcomes


def _write_names(writer: StoreWriter, files: list["ImageFile"]) -> None:
    writer.put("id", np.array([file.id for file in files], "T"), ("sample",))
    if files[0].label is not None:
        classes, truth = np.unique([str(file.label) for file in files], return_inverse=True)
        writer.put("class", classes.astype("T"), ("class",))
        writer.put("truth", truth.astype(code_dtype(len(classes))), ("sample",))


def acquisition(store: Store, accuracy: float | None) -> tuple[dict[str, Any], list[str]]:
    """Return summary entries and warnings on failures to acquire, given the other samples' accuracy."""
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
