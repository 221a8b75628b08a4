"""Reruns both papers' experiments on folders of images, and prints our tables in Markdown.

FOLDER holds iris/<eye>/<image>, palm/<palm>/<image> or both. Palms may be in palm/session1 and palm/session2.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
from harness import POLYFUSE

from polyfuse.storage.folder import Folder
from polyfuse.storage.store import Store, write_store

TABLE_4 = {"cgd": (96.65, 99.52), "ddd": (96.55, 99.49), "both": (96.98, 99.64)}  # Class-based, rank-based.
BINS_RULES = ["bins", "rank-bins", "best-member", "vote", "smoothed-bins", "smoothed-rank-bins"]
PALM_RULES = {
    "whole-template-thresholded": "91 (at most 95)",
    "rank-sum": "99",
    "survivors": "99",
    "whole-template": "",
    "robust-windows": "",
}


def polyfuse(*arguments, output):
    done = subprocess.run([*POLYFUSE, *map(str, arguments), "-o", output], capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    return json.loads((output / "summary.json").read_text()) if arguments[0] != "ingest" else None


def ingest(folder, kind, output):
    polyfuse("ingest", "images", folder, "--kind", kind, output=output)
    store = Store.open(output)
    failed, identities = len(store.manifest["failures"]), store.shape("class")[0]
    print(
        f"{folder.name}: {store.n_rows} images of {identities} identities; {failed} more failed to acquire.\n"
    )
    return output


def part(source, output, views, rows):
    """Write a store of some rows and views of another."""
    store = Store.open(source)
    kept = [(index, view) for index, view in enumerate(store.views) if not views or view.name in views]
    classes, truth = np.unique(store.read("truth")[rows], return_inverse=True)
    with write_store(Folder.at(output)) as writer:
        writer.put("id", store.ids()[rows], ["sample"])
        writer.put("truth", truth.astype(store.dtype("truth")), ["sample"])
        writer.put("class", store.read("class")[classes], ["class"])
        for new, (old, _) in enumerate(kept):
            writer.put(f"features_{new}", store.read(f"features_{old}")[rows], ["sample", f"feature_{new}"])
            writer.put(f"feature_{new}", store.read(f"feature_{old}"), [f"feature_{new}"])
        writer.publish("features", views=[asdict(view) for _, view in kept])
    return output


def places(source):
    """Return each image's identity, its place among that identity's images, and their number."""
    truth = Store.open(source).read("truth")
    _, first, sizes = np.unique(truth, return_index=True, return_counts=True)
    return truth, np.arange(len(truth)) - first[truth], sizes[truth]


def table(title, header, rows):
    def cell(value):
        return f"{100 * value:.1f}" if isinstance(value, float) else "n/a" if value is None else str(value)

    print(f"### {title}\n")
    for cells in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(map(cell, cells)), "|")
    print(flush=True)


def bins_tables(title, store, run, replicates):
    summary = polyfuse(
        "evaluate",
        store,
        "--no-time",
        "--replicates",
        replicates,
        "--rules",
        ",".join(BINS_RULES),
        output=run,
    )
    views = {**summary["views"], "both": summary["rules"]}
    figures = ["apparent", "accuracy", "spread", "empty_cells", "accepted_accuracy"]
    table(
        f"{title}: the paper's rules, %",
        ["View", "Rule", "Paper", "Apparent", "Out of bag", "Spread", "Empty cells", "Right if accepted"],
        [
            [view, rule, f"{claim:.1f}", *(views[view][rule][figure] for figure in figures)]
            for view, claims in TABLE_4.items()
            for rule, claim in zip(BINS_RULES, claims, strict=False)
        ],
    )
    table(
        f"{title}: other rules on the same members, out of bag, %",
        ["View", *BINS_RULES[2:]],
        [[view, *(views[view][rule]["accuracy"] for rule in BINS_RULES[2:])] for view in TABLE_4],
    )


def vigneron(folder, work, replicates):
    eyes = ingest(folder, "iris", work / "iris")
    identity, place, _ = places(eyes)
    for name, rows in (("few", (identity < 6) & (place < 5)), ("all", ...)):  # The paper has 30 images.
        store = part(eyes, work / f"iris-{name}", ["cgd", "ddd"], rows)
        title = f"{Store.open(store).n_rows} images of {Store.open(store).shape('class')[0]} eyes"
        bins_tables(title, store, work / f"iris-{name}-run", replicates)
    summary = polyfuse("evaluate", eyes, "--no-time", "--folds", 5, output=work / "iris-default-run")
    row = [summary["recommended"], summary["estimate"], *summary["interval"]]
    table("With the iris code, default options, 5 folds, %", ["Rule", "Accuracy", "95% from", "to"], [row])


def bhatnagar(folder, work):
    sessions = sorted(folder.glob("session*")) or [folder]
    stores = [ingest(path, "palm", work / f"palm-{number}") for number, path in enumerate(sessions[:2], 1)]
    _, place, size = places(stores[0])
    enrols = place < np.ceil(0.7 * size)
    protocols = {"7 enrol, 3 probe": ((stores[0], enrols), (stores[0], ~enrols))}
    if stores[1:]:
        protocols["across sessions"] = ((stores[0], ...), (stores[1], ...))
    results = {}
    for number, (protocol, sides) in enumerate(protocols.items(), 1):
        for view in ("blocks", None):
            name = f"palm-{number}-{view or 'both'}"
            pair = [
                part(store, work / f"{name}-{role}", view and [view], rows)
                for role, (store, rows) in zip(("gallery", "probes"), sides, strict=True)
            ]
            results[protocol, view] = polyfuse(
                "identify", *pair, "--rules", ",".join(PALM_RULES), output=work / f"{name}-run"
            )
    rows = [
        [rule, claim, *(results[protocol, "blocks"]["rules"][rule]["accuracy"] for protocol in protocols)]
        for rule, claim in PALM_RULES.items()
    ]
    both = (results[protocol, None]["rules"]["robust-windows"]["accuracy"] for protocol in protocols)
    table(
        "Palms, 144 block features: rank-1, %",
        ["Rule", "Paper", *protocols],
        [*rows, ["robust-windows, with the line view", "", *both]],
    )
    for swept, title in (
        ("threshold", "Figure 3: by threshold, 12 windows"),
        ("windows", "Figure 4: by windows, threshold 0.5"),
    ):
        sweeps = {protocol: results[protocol, "blocks"]["sweeps"][swept] for protocol in protocols}
        rows = [
            [f"{rule}, {protocol}", *sweep[rule]]
            for protocol, sweep in sweeps.items()
            for rule in ("rank-sum", "survivors")
        ]
        table(f"{title}, %", ["Rule", *map(str, next(iter(sweeps.values()))[swept])], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", default=os.environ.get("POLYFUSE_DATA"), help="Default: POLYFUSE_DATA."
    )
    parser.add_argument("-o", "--output", help="Keep the stores and the runs' reports in this new folder.")
    parser.add_argument("--replicates", type=int, default=200)
    options = parser.parse_args()
    iris, palm = (Path(options.folder or "", name) for name in ("iris", "palm"))
    if not iris.is_dir() and not palm.is_dir():
        parser.error("name a folder that holds iris/ or palm/")
    if options.output and Path(options.output).exists():
        parser.error(f"{options.output} exists")
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(options.output or scratch)
        if iris.is_dir():
            vigneron(iris, work, options.replicates)
        if palm.is_dir():
            bhatnagar(palm, work)


if __name__ == "__main__":
    main()
