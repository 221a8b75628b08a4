"""Folders, data sets, typed files, encodings and limits."""

import gzip
import json
import uuid
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from twins.ingest import decoded

from polyfuse.core.errors import InputError
from polyfuse.flows.jobs.ingest import ingest
from polyfuse.storage import limits
from polyfuse.storage.formats.tables import open_table
from polyfuse.storage.reading import Reading
from polyfuse.storage.store import Store

FRAME = pd.DataFrame(
    {"id": [f"{n:03}" for n in range(24)], "label": ["a/b", "007"] * 12, "x": np.arange(24) * 7 % 24 / 8}
)


def from_folder(kind, folder, **options):
    ingest(kind, [str(folder)], str(folder.parent / "store"), Reading(**options), overwrite=True)
    return Store.open(folder.parent / "store")


def rows(table):
    """Return every row of a table as text."""
    blocks = table.blocks(range(len(table.names)))
    return [row for block in blocks for row in zip(*(cells.to_pylist() for cells in block.text), strict=True)]


def in_parts(pattern, save, frame=FRAME):
    def write(folder):
        folder.mkdir()
        for name in ("_SUCCESS", ".part-00000.crc"):
            (folder / name).touch()
        for nth in range(14):  # The first part and the last are empty.
            save(frame[max(2 * nth - 2, 0) : 2 * nth], folder / pattern.format(nth))

    return write


def parquet(frame, path):
    frame.to_parquet(path, index=False)


def lines(frame, path):
    frame.to_json(path, orient="records", lines=True)


DATA_SETS = {
    "Spark": in_parts("part-{:05}-c000.snappy.parquet", parquet),
    "Spark's CSV": in_parts("part-{:05}-c000.csv", lambda frame, path: frame.to_csv(path, index=False)),
    "Spark's JSON": in_parts("part-{:05}-c000.json", lines),
    "Dask": in_parts("part.{}.parquet", parquet),
    "Arrow's partitions": lambda folder: FRAME.to_parquet(folder, partition_cols=["label"], index=False),
    "partitions by a number": lambda folder: FRAME.to_parquet(folder, partition_cols=["label", "x"]),
    "polars' partitions": lambda folder: pl.from_pandas(FRAME).write_parquet(folder, partition_by="label"),
}


@pytest.mark.parametrize("writer", DATA_SETS)
@pytest.mark.parametrize("name", ["gbt", "gbt.parquet"])
def test_a_data_set_folder_is_one_table(tmp_path, writer, name):
    (tmp_path / "views").mkdir()
    DATA_SETS[writer](tmp_path / "views" / name)
    for given in (tmp_path / "views", tmp_path / "views" / name):
        store = from_folder("features", given)
        assert [view.name for view in store.views] == ["gbt"]
        found = list(zip(store.ids(), decoded(store, "truth"), *store.read("features_0").T, strict=True))
        assert (sorted(found) if "partitions" in writer else found) == list(FRAME.itertuples(index=False))


def test_a_partitions_key_is_read_without_the_other_columns(tmp_path):
    frame = pd.DataFrame({"image": [b"\xff", b"\xfe", b"\xfd"], "label": ["a", "a", None]})
    frame.to_parquet(tmp_path / "data", partition_cols=["label"])
    blocks = open_table(tmp_path / "data", Reading()).blocks([1])
    assert sorted(cell for block in blocks for cell in block.text[0].to_pylist()) == ["", "a", "a"]


def test_parts_must_have_the_same_columns_in_any_order(tmp_path):
    DATA_SETS["Dask"](folder := tmp_path / "gbt")
    clean = from_folder("features", folder).digest
    parquet(FRAME[8:10][["x", "label", "id"]], folder / "part.5.parquet")
    assert from_folder("features", folder).digest == clean
    parquet(FRAME[8:10].assign(y=1), folder / "part.5.parquet")
    with pytest.raises(InputError, match=r"part\.5\.parquet differs .* 'y'"):
        from_folder("features", folder)


@pytest.mark.parametrize(("beside", "message"), [("svm.csv", "parts of one table"), ("_delta_log", "Delta")])
def test_parts_never_become_members(tmp_path, beside, message):
    DATA_SETS["Spark"](folder := tmp_path / "models")
    (folder / beside).write_text("id,label\n000,007\n")
    with pytest.raises(InputError, match=message):
        from_folder("outputs", folder)


def test_no_member_of_a_folder_vanishes(tmp_path):
    (folder := tmp_path / "models").mkdir()
    said = FRAME[["id", "label"]]
    in_parts("part-{:05}.parquet", parquet, said)(folder / "gbt.parquet")
    lines(said, folder / "bert.jsonl")
    lines(said, folder / "llm.jsonl.gz")
    said.to_feather(folder / "xgb.feather")
    with pa.ipc.new_stream(folder / "stream.arrow", (table := pa.table(said)).schema) as stream:
        stream.write(table)
    for name in ("license_plate_cnn", "readme_model", "truth"):
        said.to_csv(folder / f"{name}.csv", index=False)
    skipped = ["LICENSE.txt", "README.md", "config.json", "svm.pkl"]
    for name in skipped:
        (folder / name).write_text("{}")
    (folder / "old").mkdir()
    store = from_folder("outputs", folder)
    members = ["bert", "gbt", "license_plate_cnn", "llm", "readme_model", "stream", "xgb"]
    assert store.read("member").tolist() == members
    assert decoded(store, "labels") == [[label] * len(members) for label in FRAME.label]
    assert all(repr(name) in " ".join(store.manifest["notes"]) for name in [*skipped, "old"])


def test_json_lines_keep_their_values_wherever_a_key_first_shows(tmp_path, monkeypatch):
    monkeypatch.setattr("polyfuse.storage.formats.jsonl._CHUNK_CHARACTERS", 1)
    records = [
        {"id": 2**64 - 3, "day": "2024-01-31", "p": {"cat": 1, "dog": np.nan}, "said": None},
        {"p": {"dog": 0.25, "cat": 0.75}, "id": 7, "said": 'é" NaN', "day": "2024-02-01", "late": True},
    ]
    (tmp_path / "a.jsonl.gz").write_bytes(
        gzip.compress("\r\n\n".join(map(json.dumps, records)).encode("utf-16"))
    )
    table = open_table(tmp_path / "a.jsonl.gz", Reading())
    assert table.names == ["id", "day", "p_cat", "p_dog", "said", "late"]
    assert rows(table) == [
        (str(2**64 - 3), "2024-01-31", "1", "", None, None),
        ("7", "2024-02-01", "0.75", "0.25", 'é" NaN', "True"),
    ]


@pytest.mark.parametrize("text", ['[{"a": 1}]', '{"a": {"0": 1, "1": 2}}', '{"a": 1}\n{"a": "x"}', '{"a": 1'])
def test_other_json_is_refused(refused, text):
    refused("JSON Lines", "features", {"a.json": text})


def test_arrows_own_types(read, refused):
    ids, values = [uuid.UUID(int=n) for n in (5, 2**100)], np.arange(8, dtype="f4").reshape(2, 2, 2) / 4
    vector = {"type": 1, "size": None, "indices": None, "values": [0.5]}
    table = pa.table(
        {
            "id": pa.array([one.bytes for one in ids], pa.uuid()),
            "label": pa.array([b"cat", b"dog"], pa.large_binary()),
            "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(values),
            "spark": [vector, vector],
            "image": pa.array([b"\xff\xd8", b"\x89PNG"], pa.large_binary()),
            "tokens": [[1], [1, 2]],
        }
    )
    files = {"a.parquet": lambda path: pq.write_table(table, path)}
    store = read("features", files, ignore=["image", "Tokens"])
    assert (store.ids().tolist(), decoded(store, "truth")) == (list(map(str, ids)), ["cat", "dog"])
    assert store.read("features_0").tolist() == [[0, 0.25, 0.5, 0.75, 0.5], [1, 1.25, 1.5, 1.75, 0.5]]
    refused("'tokens' differ in length", "features", files, ignore=["image"])
    refused("'image' holds large_binary", "features", files, ignore=["tokens"])
    refused("'image' holds large_binary", "features", files, ignore=["tokens", "id"], id="image")


WORDS = ["José", "café", "Müller", "São", "naïve", "Åsa", "£5", "20°C", "l\u2019été", "größe", "œuf", "ñ"]


@pytest.mark.parametrize(
    "encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_short_files_keep_their_accents(tmp_path, encoding):
    for word in WORDS:
        (tmp_path / "a.csv").write_bytes(f"id,label\n1,{word}\n2,dog\n".encode(encoding))
        table = open_table(tmp_path / "a.csv", Reading())
        assert rows(table) == [("1", word), ("2", "dog")]
        assert any("cp1252" in note for note in table.notes) == (encoding == "cp1252")


@pytest.mark.parametrize(("word", "encoding"), [("кошка", "cp1251"), ("győr", "cp1250"), ("いぬ", "cp932")])
def test_other_code_pages_must_be_named(read, refused, word, encoding):
    content = f"id,label,a\n1,{word},0.5\n".encode(encoding)
    refused("--encoding", "features", content)
    assert decoded(read("features", content, encoding=encoding), "truth") == [word]


@pytest.mark.parametrize("options", [{}, {"encoding": "cp1252"}])
def test_each_file_has_its_own_encoding(read, options):
    text = "id,label\n1,café\n2,naïve\n3,über\n"
    files = {"a.csv": text.encode(), "b.txt": text.encode("utf-16"), "truth.csv": text.encode("cp1252")}
    store = read("outputs", files, **options)
    assert decoded(store, "labels") == [[word, word] for word in ("café", "naïve", "über")]
    assert store.read("class").tolist() == ["café", "naïve", "über"]
    assert any("truth.csv was read as cp1252" in note for note in store.manifest["notes"]) == (not options)


def test_a_label_typed_another_way_is_its_class(read):
    store = read("outputs", "label,llm / dog,Dog. / cat,\uff43\uff41\uff54 / cat,cat")
    assert decoded(store, "labels") == [["dog"], ["cat"], ["cat"]]


def test_a_late_accent_is_read(read):
    assert read("features", b"label,b\n" + b"x,2\n" * 70_000 + b"caf\xe9,2\n").read("class")[0] == "café"


def test_ids_join_however_their_accents_are_composed(read):
    store = read("outputs", "id,svm / Jose\u0301,a / Zoë,b", truth="id,label / Zoe\u0308,b / José,a")
    assert store.ids().tolist() == ["Zoë", "José"]


@pytest.mark.parametrize("cell", ["é" * 1_999_000, '"' + "a line, of a prompt\n" * 10_000 + '"'], ids=len)
@pytest.mark.parametrize("above", [0, 300])
def test_a_cell_may_be_as_long_as_a_line(read, cell, above):
    store = read("features", "prompt,a\n" + "x,1\n" * above + f"{cell},2\ny,3\n", ignore=["prompt"])
    assert store.read("features_0")[-2:].tolist() == [[2], [3]]


def test_a_row_of_many_lines_has_a_limit(refused):
    cell = '"' + ("x" * 999 + "\n") * 8001 + '"'
    refused("bytes in one row", "features", "prompt,a\n" + "x,1\n" * 300 + f"{cell},2\n", ignore=["prompt"])


@pytest.mark.parametrize(("shape", "what"), [((2, 4097, 4096), "scores a"), ((2, 2, 30_001), "different")])
def test_an_array_is_refused_from_its_header(refused, monkeypatch, shape, what):
    monkeypatch.delattr("polyfuse.storage.formats.npy.Matrix")
    refused(what, "outputs", {"a.npy": lambda path: np.lib.format.open_memmap(path, "w+", "u1", shape)})


def test_too_many_classes_are_counted_before_they_are_named(read, refused, tiny_blocks, monkeypatch):
    monkeypatch.setattr("polyfuse.storage.formats.shared_column._MANY_NAMES", 10)
    monkeypatch.setattr("polyfuse.storage.limits.IDENTITIES", replace(limits.IDENTITIES, most=50))
    lines = ["label,a", ",0.5", *(f"c{n},0.5" for n in range(200))]
    refused("column 'label', has at least 200 classes", "features", "\n".join(lines))
    assert len(read("features", "\n".join(lines[:52])).read("class")) == 50


def test_without_dev_fd_text_is_refused_and_parquet_read(read, refused, monkeypatch):
    monkeypatch.setattr("polyfuse.storage.formats.delimited._PIPES", "/no/such/folder")
    refused("On Windows, use WSL or Parquet", "features", "a,b / 1,2")
    assert read("features", {"a.parquet": FRAME.to_parquet}).n_rows == len(FRAME)
