"""Damage gets one clear refusal, and a damaged cache is rebuilt."""

import json
import shutil
import sys

import pytest
import zarr
from running.processes import run

from polyfuse.core.errors import InputError
from polyfuse.storage.arrays import Arrays
from polyfuse.storage.folder import Folder
from polyfuse.storage.models import load_model, model_in
from polyfuse.storage.store import Store


def edits(value):
    """Yield copies of a piece of JSON, in each of which one value is changed or one entry is gone."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield {name: other for name, other in value.items() if name != key}
            yield from ({**value, key: edited} for edited in edits(item))
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from ([*value[:place], edited, *value[place + 1 :]] for edited in edits(item))
    else:
        yield value + "x" if isinstance(value, str) else (value or 0) - 1


def assert_refused(path, texts, read):
    whole = path.read_text()
    for text in texts:
        path.write_text(text)
        with pytest.raises(InputError, match="damaged"):
            read()
    path.write_text(json.dumps(json.loads(whole), indent=4))  # Spacing does not count.
    read()


def test_any_edit_of_a_manifest_or_of_an_arrays_metadata_is_refused(polyfuse, released, tmp_path):
    polyfuse("ingest", "outputs", released / "new/labels.csv", "-o", tmp_path / "store")
    polyfuse("evaluate", tmp_path / "store", "--rules", "vote", "--replicates", 2, "-o", tmp_path / "run")
    fuser = tmp_path / "run/fuser.zarr"
    for folder, read in {
        tmp_path / "store": lambda: Store.open(tmp_path / "store"),
        fuser: lambda: load_model(Arrays(Folder.at(fuser))),
    }.items():
        group = json.loads((folder / "zarr.json").read_text())
        edited = [json.dumps(group | {"attributes": edit}) for edit in edits(group["attributes"])]
        assert len(edited) > 50
        assert_refused(folder / "zarr.json", [*edited, "", "[]"], read)
        array = min(folder.rglob("c")).with_name("zarr.json")
        assert_refused(array, [*map(json.dumps, edits(json.loads(array.read_text()))), "", "[]"], read)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("zarr.json", '"rows": 120', '"rows": 100'),
        ("zarr.json", '"width": 16', '"width": 15'),
        ("zarr.json", '"version": "', '"version": "../'),
        ("zarr.json", '"arrays"', '"other"'),
        ("zarr.json", '"truth"', '"other"'),
        ("*/features_0/zarr.json", "float64", "int64"),
        ("*/features_0/zarr.json", "little", "big"),
        ("*/truth/zarr.json", "120", "100"),
    ],
)
def test_edits_of_a_released_store_are_refused_where_they_show(polyfuse, released, tmp_path, file, old, new):
    (path,) = shutil.copytree(released / "stores/features", tmp_path / "store").glob(file)
    path.write_text(path.read_text().replace(old, new, 1))
    assert "is damaged" in polyfuse("inspect", tmp_path / "store", status=2).err


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("outputs-mean", '"mean"', '"max"'),
        ("outputs-mean", '"n_members": 5', '"n_members": 4'),
        ("outputs-mean", '"setting"', '"other"'),
        ("searches-z-sum", '"z-sum"', '"min-max-sum"'),
        ("gallery-survivors", '"survivors"', '"rank-sum"'),
    ],
)
def test_edits_of_a_released_fuser_are_refused_where_they_show(released, tmp_path, name, old, new):
    path = shutil.copytree(released / "runs" / name, tmp_path / "run") / "fuser.zarr/zarr.json"
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match="is damaged"):
        load_model(model_in(tmp_path / "run"))


@pytest.mark.parametrize("pipeline", ["BatchedCodecPipeline", "FusedCodecPipeline"])
def test_a_deleted_chunk_is_refused_under_any_pipeline(released, tmp_path, pipeline):
    if not hasattr(zarr.core.codec_pipeline, pipeline):
        pytest.skip(f"this Zarr has no {pipeline}")
    (chunk,) = shutil.copytree(released / "stores/features", tmp_path / "store").glob("*/truth/c/0")
    with zarr.config.set({"codec_pipeline.path": f"zarr.core.codec_pipeline.{pipeline}"}):
        assert Store.open(tmp_path / "store").read("truth").any()
        chunk.unlink()
        with pytest.raises(InputError, match="is missing"):
            Store.open(tmp_path / "store").read("truth")


KERNEL = """
import numba, numpy
from polyfuse.core.compiled import kernel, popcount

@kernel
def ones(word):
    return popcount(word)

print(ones(numpy.uint64(7)), len(ones.stats.cache_hits), numba.config.DISABLE_JIT)
"""


def test_kernels_run_with_the_jit_disabled_and_an_emptied_cache_is_rebuilt(tmp_path):
    def printed(**environment):
        return run(sys.executable, tmp_path / "script.py", NUMBA_CACHE_DIR=tmp_path, **environment).out

    (tmp_path / "script.py").write_text(KERNEL)
    assert printed(NUMBA_DISABLE_JIT=1) == "3 0 1\n"
    for ending in ("nbc", "nbi"):
        (path,) = tmp_path.rglob(f"*.{ending}")
        path.write_bytes(b"")
        assert printed() == "3 0 0\n"
    assert printed() == "3 1 0\n"
