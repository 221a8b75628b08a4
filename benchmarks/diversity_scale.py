"""The diversity job on large stores, with two one-thread worker processes that may use 1 GB each.

It needs Linux, and about 3 GB of disk in the temporary folder.
"""

import tempfile
import time

import numpy as np
from harness import small_workers, usage

from polyfuse.core import redundancy
from polyfuse.core.codes import code_dtype
from polyfuse.core.reduction import slices
from polyfuse.flows.jobs.diversity import diversity
from polyfuse.storage.arrays import Arrays
from polyfuse.storage.folder import Folder
from polyfuse.storage.store import write_store

SHAPES = [  # Rows, members and classes.
    (100_000, 100, 10),
    (1_000_000, 100, 10),
    (20_000_000, 100, 10),
    (20_000_000, 100, 100),
    (100_000, 1000, 10),
    (1_000_000, 100, 1000),
    (20_000, 1000, 1000),
]
CHECKED = [0, 1, -1]  # The members whose pairs are worked out again in memory.


def write_labels(folder, n_rows, n_members, n_classes):
    """Members are 80% right, and the last copies the first half of the time."""
    rng, dtype, checked = np.random.default_rng(0), code_dtype(n_classes), []
    truth = rng.integers(n_classes, size=n_rows, dtype=dtype)
    with write_store(Folder.at(folder)) as writer:
        for rows in slices(n_rows, 2**24 // n_members):
            labels = rng.integers(n_classes, size=(len(truth[rows]), n_members), dtype=dtype)
            right = np.frombuffer(rng.bytes(labels.size), np.uint8).reshape(labels.shape) < 205
            labels += right * (truth[rows, None] - labels)
            labels[::2, -1] = labels[::2, 0]
            writer.append("labels", labels, ["sample", "member"])
            checked.append(labels[:, CHECKED])
        writer.put("truth", truth, ["sample"])
        writer.put("class", np.arange(n_classes), ["class"])
        writer.put("member", np.arange(n_members).astype(str), ["member"])
        writer.publish("outputs")
    return redundancy(np.concatenate(checked), truth)


def measure(client, shape):
    with tempfile.TemporaryDirectory() as folder:
        expected = write_labels(f"{folder}/store", *shape)
        before, start = client.run(usage), time.perf_counter()
        summary = diversity([f"{folder}/store"], f"{folder}/run", scheduler=client)
        wall, after = time.perf_counter() - start, client.run(usage)
        found = Arrays(Folder.at(f"{folder}/run/results.zarr")).read("redundancy")
    np.testing.assert_array_equal(found[np.ix_(CHECKED, CHECKED)], expected)
    cpu = sum(after[worker][0] - before[worker][0] for worker in before)  # Fails if a worker was restarted.
    peak = max(megabytes for _, megabytes in after.values())
    sizes = " | ".join(f"{size:,}" for size in shape)
    return f"| {sizes} | {wall:.1f} | {cpu:.1f} | {summary['execution']['tasks']} | {peak:.0f} |"


if __name__ == "__main__":
    print("| Rows | Members | Classes | Wall, s | Workers' CPU, s | Tasks | A worker's peak so far, MB |")
    print("|---|---|---|---|---|---|---|")
    with small_workers() as client:
        measure(client, SHAPES[0])  # Workers import and compile.
        for shape in SHAPES:
            print(measure(client, shape), flush=True)
