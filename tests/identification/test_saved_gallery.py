import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from polyfuse import Gallery, load
from polyfuse.core.interfaces.model import BASE_COLUMNS

BASE_KEYS = {"recommended", "fuse", "kept", "estimate", "interval", "metric", "protocol", "rules", "tied"}


@pytest.mark.parametrize("rule", ["robust-windows", "rank-sum"])
def test_a_saved_gallery_answers_alike_when_loaded_and_applied(polyfuse, people, table, tmp_path, rule):
    templates, run = people(40, 4), tmp_path / "run"
    names = pd.Series([f"u{user}" for user in range(30)]).repeat(3)
    gallery, probes = Gallery(np.concatenate(templates[:30, :3]), names, rule=rule, fpir=0.2), templates[:, 3]
    gallery.save(run)
    loaded = load(run)
    assert isinstance(loaded, Gallery)
    assert_array_equal(loaded.classes_, names.unique())
    assert_array_equal(loaded.search(probes).scores, gallery.search(probes).scores)
    assert loaded.predict(probes).tolist() == gallery.decide(probes).label.tolist()
    assert loaded.predict(probes)[:30].tolist() == names.unique().tolist()
    polyfuse("apply", run, table("p.csv", templates[:, 3:], labels=False), "-o", tmp_path / "out.csv")
    applied = pd.read_csv(tmp_path / "out.csv")
    assert list(applied)[:8] == [
        "id",
        "label",
        "confidence",
        "rejected",
        "reason",
        "nearest",
        "score",
        "lead",
    ]
    assert set(BASE_COLUMNS) <= set(applied)
    assert_array_equal(applied["rejected"], loaded.decide(probes).rejected)
    assert set(json.loads((run / "summary.json").read_text())) >= BASE_KEYS


def test_a_loaded_gallery_needs_no_cluster_and_threads_may_share_it(people, tmp_path):
    templates = people(200, 2)
    Gallery(templates[:, 0], np.arange(200)).save(tmp_path / "run")
    loaded = load(tmp_path / "run")
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda probe: loaded.search([probe]).labels[0, 0], templates[:, 1])
    assert list(found) == list(range(200))
    program = (
        "import sys, polyfuse; polyfuse.load(sys.argv[1]).search([[0.0] * 48]);"
        "assert not {'dask', 'distributed', 'prefect', 'duckdb'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "run"], check=True)
