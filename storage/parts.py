"""How polyfuse knows a folder that it wrote, and which of the names in it are its own.

Each function returns no names for any other folder. A damaged output is still known, so that it can be
written again.
"""

import json
import re
from typing import Any

from polyfuse.storage.arrays import ARRAY_CHECKSUMS, MANIFEST
from polyfuse.storage.folder import Folder

SUMMARY, REPORT, RESULTS, FUSER = "summary.json", "report.html", "results.zarr", "fuser.zarr"
VERSION = re.compile(r"v\d{10}-[0-9a-f]{8}")  # Names a version of a store.


def own_attributes(group: Folder) -> dict[str, Any]:
    """Return a Zarr group's attributes, unchecked, or none if polyfuse did not write it."""
    return _ours(_json(group, MANIFEST).get("attributes"))


def store_parts(folder: Folder) -> list[str]:
    names = folder.names()
    versions = list(filter(VERSION.fullmatch, names))
    if not versions and not VERSION.fullmatch(str(own_attributes(folder).get("version"))):
        return []
    return [name for name in names if name == MANIFEST] + versions


def run_parts(folder: Folder) -> list[str]:
    summary, results = _ours(_json(folder, SUMMARY)), own_attributes(folder / RESULTS)
    if not results and "job" not in summary:
        return []
    listed = results.get("files")
    if not isinstance(listed, list):  # Release 0.1.0 kept no list.
        searched = summary.get("job") == "identify"
        listed = [REPORT, FUSER, *(["candidates.csv", "decisions.csv"] if searched else [])]
    return [name for name in folder.names() if name in (SUMMARY, RESULTS, *listed)]


def decisions_parts(folder: Folder) -> list[str]:
    attributes = own_attributes(folder)
    if attributes.get("kind") != "decisions":
        return []
    names = folder.names()
    arrays = attributes.get(ARRAY_CHECKSUMS) or [name for name in names if (folder / name).get(MANIFEST)]
    return [name for name in names if name == MANIFEST or name in arrays]


def _json(folder: Folder, name: str) -> dict[str, Any]:
    try:
        found = json.loads(folder.get(name) or b"")
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def _ours(record: Any) -> dict[str, Any]:
    return record if isinstance(record, dict) and isinstance(record.get("format_version"), int) else {}
