import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from polyfuse.core import InputError
from polyfuse.storage.folder import Folder
from polyfuse.storage.formats.scores import ingest_scores
from polyfuse.storage.reading import Reading
from polyfuse.storage.store import Store, write_store

SCORES = [[0.9, 0.2, 0.1], [0.3, 0.8, 0.4], [0.15, 0.25, 0.7]]
PAIRS = [(p, r, SCORES[i][j]) for i, p in enumerate("abc") for j, r in enumerate("abc")]
MATRIX = ",a,b,c\na,0.9,0.2,0.1\nb,0.3,0.8,0.4\nc,0.15,0.25,0.7\n"


def lines(pattern, header=None):
    rows = [pattern.format(p=p, r=r, s=s, m=int(p == r)) for p, r, s in PAIRS]
    return "\n".join([header, *rows] if header else rows) + "\n"


@pytest.fixture
def ingest(save, tmp_path):
    numbers = itertools.count()

    def run(files, **options):
        folder = save(files) if isinstance(files, dict) else files
        with write_store(Folder.at(tmp_path / f"store{next(numbers)}")) as writer:
            return ingest_scores([folder], Reading(**options), writer)

    return run


LAYOUTS = {
    "matrix": {"m": MATRIX},
    "matrix with a named corner": {"m": "Who" + MATRIX},
    "matrix with semicolons": {"m": "Scores\n" + MATRIX.replace(",", ";").replace(".", ",")},
    "matrix with labels": {"m": "id,label,a,b,c\nx,a,0.9,0.2,0.1\ny,b,0.3,0.8,0.4\nz,c,0.15,0.25,0.7\n"},
    "matrix without ids": {"m": "0.9,0.2,0.1\n0.3,0.8,0.4\n0.15,0.25,0.7\n"},
    "matrix with ids above": {"m": "a,b,c\n0.9,0.2,0.1\n0.3,0.8,0.4\n0.15,0.25,0.7\n"},
    "matrix with a row index": {"m": ",id,a,b,c\n0,a,0.9,0.2,0.1\n1,b,0.3,0.8,0.4\n2,c,0.15,0.25,0.7\n"},
    "long": {"m": lines("{p},{r},{s}", "probe,reference,score")},
    "long in other words": {"m": lines("{s}\t{r}\t{p}\tx", "Score\tGallery ID\tQuery\tnote")},
    "long with unknown names": {"m": lines("{p},{r},{s}", "left,right,value")},
    "long with labels": {"m": lines("p{p},r{r},{s},{m}", "probe,reference,score,label")},
    "long with a truth file": {
        "m": lines("p{p},{r},{s}", "probe,reference,score"),
        "truth": "id,label\npa,a\npb,b\npc,c\n",
    },
    "bob, four columns": {"m.txt": lines("{r} {p} {p}/1 {s}")},
    "bob, five columns": {"m.txt": lines("{r} model_{r} {p} {p}/1 {s}")},
    "bob, CSV": {
        "m": lines(
            "{p}1,{p},{r},{s},7", "probe_template_id,probe_subject_id,bio_ref_subject_id,score,probe_age"
        )
    },
    "pyeer": {"m.txt": lines("q{p} t{r} {s}"), "mates.txt": "qa ta\nqb tb\nqc tc\n"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_searches(ingest, layout):
    store = ingest(LAYOUTS[layout])
    assert (store.kind, store.read("member").tolist()) == ("scores", ["m"])
    assert_array_equal(store.read("scores")[:, 0], SCORES)
    assert store.read("truth").tolist() == [0, 1, 2]


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "csv.gz", "npy"])
def test_other_file_formats(ingest, save, suffix):
    path, table = save({}) / f"m.{suffix}", pd.DataFrame(PAIRS, columns=["probe", "reference", "score"])
    if suffix == "npy":
        np.save(path, SCORES)
    else:
        {"parquet": table.to_parquet, "xlsx": table.to_excel, "csv.gz": table.to_csv}[suffix](path)
    assert_array_equal(ingest(path).read("scores")[:, 0], SCORES)


@pytest.mark.parametrize("corner", ["", "Gallery"])
def test_probes_may_be_the_columns(ingest, corner):
    assert_array_equal(ingest({"m": corner + MATRIX}, probes="columns").read("scores")[:, 0].T, SCORES)


@pytest.mark.parametrize(
    "files",
    [
        {"m.txt": "1 0.9\n1 nan\n-1 0.2\n-1 0.3\n-1 0.1\n"},
        {"m": "score,label\n0.9,Genuine\n,genuine\n0.2,impostor\n0.3,impostor\n0.1,impostor\n"},
        {"m_true.txt": "0.9\nnan\n", "m_false.txt": "0.2\n0.3\n0.1\n"},
        {"m-mated.txt": "a b 0.9\nc d nan\n", "m-non-mated.txt": "a d 0.2\nc b 0.3\ne b 0.1\n"},
        {"m.txt": "a b 0.9 target\nc d nan target\na d 0.2 imp\nc b 0.3 imp\ne f 0.1 imp\n"},
        {"m.txt": "1 a b 0.9\n1 c d nan\n0 a d 0.2\n0 c b 0.3\n0 e f 0.1\n"},
    ],
)
def test_every_layout_gives_the_same_trials(ingest, files):
    store = ingest(files)
    assert (store.kind, store.read("member").tolist()) == ("trials", ["m"])
    assert_array_equal(store.read("scores")[:, 0], [0.9, np.nan, 0.2, 0.3, 0.1])
    assert store.read("truth").tolist() == [1, 1, 0, 0, 0]


def test_mated_pairs_show_who_is_who(ingest):
    store = ingest({"m": "probe,reference,score,label\na1,a2,9,1\na2,a3,8,1\nb1,b2,9,1\na3,b1,1,0\n"})
    probes, references = store.read("group"), store.read("reference_group")
    assert len({*probes[[0, 1, 3]], *references[:2]}) == len({probes[2], *references[2:]}) == 1
    assert store.shape("group_name") == (2,)


@pytest.mark.parametrize(
    "table",
    [
        lines("5,6,{p},{r},{s},{s}1", "Unnamed: 0,id,probe,reference,x,y"),
        lines("{p},{r},y,{s}1", "probe,reference,matcher,score") + lines("{p},{r},x,{s}"),
    ],
)
def test_one_table_may_hold_several_matchers(ingest, table):
    store = ingest({"all": table})
    assert store.read("member").tolist() == ["x", "y"]
    assert store.read("scores")[0, :, 0].tolist() == [0.9, 0.91]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=8)
@given(st.sampled_from([4, 9]), st.permutations(range(9)))
def test_files_join_by_id_in_any_order(ingest, count, order):
    chosen = [0, 1, 4, 8] if count == 4 else range(9)
    table = pd.DataFrame(PAIRS, columns=["probe", "reference", "score"])
    store = ingest({"x": table.iloc[chosen], "y": table.iloc[[at for at in order if at in chosen]]})
    assert store.kind == ("trials" if count == 4 else "scores")
    assert_array_equal(store.read("scores")[:, 0], store.read("scores")[:, 1])


def test_ids_keep_their_zeros_and_unmatched_ones_are_named(ingest):
    store = ingest({"x": ",007,7\n007,0.9,0.1\n7,0.2,0.8\n", "y": ",7,007\n7,0.7,0.3\n"})
    assert store.ids().tolist() == store.read("class").tolist() == ["007", "7"]
    assert_array_equal(store.read("scores")[:, 1], [[np.nan, np.nan], [0.3, 0.7]])
    assert "y has no scores for 1 probes: '007'." in store.manifest["notes"]


def test_a_sample_is_not_its_own_mate(ingest):
    ids = ["a1", "a2", "b1", "b2"]
    scores = pd.DataFrame(np.kron(np.eye(2), np.full((2, 2), 0.5)) + np.eye(4) / 2, ids, ids)
    store = ingest({"m": scores, "truth": "id,label\na1,A\na2,A\nb1,B\nb2,B\n"})
    assert store.read("truth").tolist() == [1, 0, 3, 2]
    assert np.isnan(store.read("scores")[:, 0].diagonal()).all()


def test_failure_codes_and_infinities(ingest, matrices):
    files = matrices(12, found=3, infinite=3, signed=3)
    files["found"] = files["found"].abs()
    files["found"].iloc[2, 3], files["infinite"].iloc[0, 1], files["signed"].iloc[2, 3] = -1, -np.inf, -1
    store = ingest(files)
    assert_array_equal(store.read("failure_code"), [-1, np.nan, np.nan])
    assert -10 < store.read("scores")[0, 1, 1] < np.sort(files["infinite"], None)[1]
    assert np.isnan(ingest(files, failure_code=[-1]).read("scores")[2, [0, 2], 3]).all()


def test_polarity_is_checked_against_the_truth(ingest, matrices):
    files = matrices(30, face=3, iris=-3)
    with pytest.raises(InputError, match="--distance iris"):
        ingest(files)
    with pytest.raises(InputError, match="'face' is reversed"):
        ingest(files, distance=["*"])
    assert ingest(files, distance=["iris.csv"]).read("polarity").tolist() == [1, -1]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"m": MATRIX + "a,1,2,3\n"}, {}, "several rows named 'a'"),
        (
            {"m": lines("{p},{r},{s}", "probe,reference,score") + "a,b,0.5\n"},
            {},
            "one score for 'a against b'",
        ),
        ({"m": MATRIX.replace("0.8", "high")}, {}, "'high' in column 'b'"),
        ({"m": MATRIX}, {"distance": ["n"]}, "--distance names 'n'"),
        (
            {"m": MATRIX, "n": MATRIX.upper().replace("A", "x").replace("B", "y").replace("C", "z")},
            {},
            "no sample in common",
        ),
        ({"m": ",a,b,c,d\na,9,1,2,1\nb,1,8,1,1\nc,1,1,7,1\nTotal,11,10,10,3\n"}, {}, "last row is the sum"),
        ({"m": "label,score\n1,(0.5)\n0,(0.7)\n"}, {}, "is not a number"),
        ({"m": "reference" + MATRIX}, {}, "--probes columns"),
        ({"m": "0.5\n0.7\n"}, {}, "nothing says which are mated"),
        ({"m": "1 0.9\n-1 0.2\n", "n": "-1 0.2\n1 0.9\n"}, {}, "disagree"),
        ({"m": "1 0.9\n-1 0.2\n", "n": "1 0.9\n-1 0.2\n-1 0.3\n"}, {}, "m has 2, n has 3"),
        ({"m": "a a p 0.9\nb b p 0.8\n"}, {}, "several subjects"),
        ({"m": MATRIX, "truth": "id,label\nx,a\n"}, {}, "--probes columns"),
        ({"m": ",a,b\na,,\nb,,\n"}, {}, "every one is missing"),
        ({"m": "9,1,2,1,1,2\n1,9,1,2,2,1\n"}, {}, "--no-header"),
    ],
)
def test_bad_files_get_a_clear_message(ingest, files, options, message):
    with pytest.raises(InputError, match=message):
        ingest(files, **options)


def test_appended_probes_give_the_store_of_all_probes(polyfuse, matrices, save, tmp_path):
    files = matrices(12, x=3, y=3)
    first, second = (
        save({name: table.iloc[rows] for name, table in files.items()}) for rows in np.s_[:7, 7:]
    )
    polyfuse("ingest", "scores", save(files), "-o", tmp_path / "whole")
    polyfuse("ingest", "scores", first, "-o", tmp_path / "grown")
    polyfuse("ingest", "scores", second, "-o", tmp_path / "grown", "--append")
    grown, whole = (Store.open(tmp_path / name) for name in ("grown", "whole"))
    for name in ("scores", "truth", "id", "class"):
        assert_array_equal(grown.read(name), whole.read(name))
    assert_array_equal(grown.read("group"), grown.read("reference_group"))
    assert (
        "already has"
        in polyfuse("ingest", "scores", second, "-o", tmp_path / "grown", "--append", status=2).err
    )
