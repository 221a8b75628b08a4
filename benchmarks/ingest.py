"""Ingest, from files to a published store, beside the time that its reader alone takes to parse them.

The target is at most 1.5 times the reader's time, which is a ratio of 0.67. DuckDB is timed twice: as it
is usually called, and told every column's type, which is the least time in which it can parse a file.
"""

import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from harness import HEADER, POLYFUSE, process_seconds, row, seconds

from polyfuse.flows.jobs.ingest import ingest
from polyfuse.storage.formats.dialect import database
from polyfuse.storage.store import Store

TARGET = 0.67
rng = np.random.default_rng(0)


def table(values, prefix, **columns):
    return pa.table({**columns, **{f"{prefix}{at}": column for at, column in enumerate(values.T)}})


def features(n_rows, width):
    values = rng.normal(size=(n_rows, width))
    return {"view": table(values, "f", label=rng.integers(10, size=n_rows))}, "features_0", values


def labels(n_rows, n_members, names=None):
    truth, codes = np.arange(n_rows) % 10, rng.integers(10, size=(n_rows, n_members))
    names = np.arange(10) if names is None else np.array(names)
    return {"wide": table(names[codes], "m", id=np.arange(n_rows), label=names[truth])}, "labels", codes


def probabilities(n_rows, n_members):
    """A file per member, each in its own row order."""
    scores = rng.dirichlet(np.ones(10), size=(n_rows, n_members))
    ids = np.char.add("sample-", np.arange(n_rows).astype(str))
    files = {
        f"m{m:03}": table(scores[:, m], "", id=ids).take(rng.permutation(n_rows)) for m in range(n_members)
    }
    return {**files, "truth": pa.table({"id": ids, "label": np.arange(n_rows) % 10})}, "scores", scores


WORDS = ["ant", "bee", "cat", "dog", "eel", "fox", "giraffe", "hedgehog", "iguana", "jellyfish"]
CASES = {
    "tall features, 500k x 20": ("features", ".csv", lambda: features(500_000, 20)),
    "wide features, 2k x 4,000": ("features", ".csv", lambda: features(2000, 4000)),
    "small features, 2k x 256": ("features", ".csv", lambda: features(2000, 256)),
    "tall labels, 300k x 50": ("outputs", ".csv", lambda: labels(300_000, 50)),
    "wide text labels, 10k x 1,000": ("outputs", ".csv", lambda: labels(10_000, 1000, WORDS)),
    "30 shuffled files of 2k x 10": ("outputs", ".csv", lambda: probabilities(2000, 30)),
    "100 shuffled files of 10k x 10": ("outputs", ".csv", lambda: probabilities(10_000, 100)),
    "tall features, 500k x 20, Parquet": ("features", ".parquet", lambda: features(500_000, 20)),
    "tall labels, 300k x 50, Parquet": ("outputs", ".parquet", lambda: labels(300_000, 50)),
}


def save(tables, folder, suffix):
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    for name, content in tables.items():
        if suffix == ".csv":
            pyarrow.csv.write_csv(content, folder / f"{name}.csv", options)
        else:
            pq.write_table(content, folder / f"{name}.parquet")
    return {folder / f"{name}{suffix}": content.schema for name, content in tables.items()}


def readers(files, suffix):
    """Each reads all files into Arrow, on one thread, and returns the number of rows."""
    if suffix == ".parquet":
        return {"pyarrow": lambda: sum(len(pq.read_table(path, use_threads=False)) for path in files)}
    connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    names = {"string": "VARCHAR", "int64": "BIGINT", "double": "DOUBLE"}
    types = {path: {field.name: names[str(field.type)] for field in files[path]} for path in files}

    def parse(options):
        queries = (f"FROM read_csv('{path}', header=true{options(path)})" for path in files)
        return sum(len(connection.sql(query).to_arrow_table()) for query in queries)

    return {
        "DuckDB": lambda: parse(lambda path: ""),
        "DuckDB, told the types": lambda: parse(lambda path: f", auto_detect=false, columns={types[path]}"),
    }


def compare(name, kind, suffix, make, folder):
    tables, array, expected = make()
    files, store = save(tables, folder, suffix), str(folder / "store")
    ours, _ = seconds(lambda: ingest(kind, list(map(str, files)), store, overwrite=True))
    found = Store.open(store).read(array)
    np.testing.assert_array_equal(found, expected.astype(found.dtype))
    for peer, parse in readers(files, suffix).items():
        theirs, n_rows = seconds(parse, budget=0.5)
        assert n_rows == sum(map(len, tables.values()))
        row(f"Ingest {name}", ours, peer, theirs, TARGET)
    if " 2k x 10" in name or "small" in name:
        whole = process_seconds([*POLYFUSE, "ingest", kind, *files, "-o", store, "--overwrite"])
        print(f"| Ingest {name}, whole process, wall time | {whole:.2f} | | | | |")


if __name__ == "__main__":
    database().execute("SET threads = 1")
    print(HEADER)
    for name, case in CASES.items():
        if all(word in name for word in sys.argv[1:]):
            with tempfile.TemporaryDirectory() as folder:
                compare(name, *case, Path(folder))
