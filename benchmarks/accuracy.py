"""`evaluate` with default options on the public data sets in POLYFUSE_DATA."""

import os
import tempfile
from pathlib import Path

from polyfuse.flows.jobs.demo import demo
from polyfuse.flows.jobs.evaluate import evaluate
from polyfuse.storage.reading import Reading

RULES = ("best-member", "vote", "bins", "smoothed-bins", "logistic-stacking")


def runs(data, work):
    def run(name, paths, keep=None, **reading):
        return name, evaluate(
            list(map(str, paths)), work, keep=keep, reading=Reading(**reading), overwrite=True
        )

    predictions = {"kind": "outputs", "truth": str(data / "mfeat-predictions/truth.csv")}
    yield "digits", demo(work)
    yield run("mfeat, six views", sorted(data.glob("mfeat/*.csv")))
    yield run("letter", [data / "letter/letter.dat"], header=False, label="-1")
    yield run("30 models on mfeat", [data / "mfeat-predictions/models"], **predictions)
    yield run("The same, `--keep 5`", [data / "mfeat-predictions/models"], keep=5, **predictions)
    yield run("The palm table", [data / "palm-features/session1.csv"])
    yield run("ORL faces", [data / "faces-orl"], kind="face")
    yield run("Iris images", [data / "iris"], kind="iris")
    yield run("Palm images", [data / "palm/session1"], kind="palm")


if __name__ == "__main__":
    print(
        "| Data, % right out of bag |",
        " | ".join(f"`{rule}`" for rule in RULES),
        "| Recommended | Estimate |",
    )
    print("|---" * (len(RULES) + 3) + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name, found in runs(Path(os.environ["POLYFUSE_DATA"]), f"{folder}/run"):
            figures = " | ".join(f"{100 * found['rules'][rule]['accuracy']:.1f}" for rule in RULES)
            estimate = "{:.1f} ({:.1f} to {:.1f})".format(
                *(100 * rate for rate in (found["estimate"], *found["interval"]))
            )
            print(f"| {name} | {figures} | `{found['recommended']}` | {estimate} |", flush=True)
