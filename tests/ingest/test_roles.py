"""What a table's columns are taken for, and that no way of saving it gives another result."""

import numpy as np
import pandas as pd
import pytest
from twins.ingest import decoded

from polyfuse.core import InputError
from polyfuse.flows.jobs.apply import apply
from polyfuse.flows.jobs.evaluate import evaluate
from polyfuse.storage.formats.kinds import guess_kind
from polyfuse.storage.reading import Reading

SEEDS = 3
CLASSES = np.array(["ant", "bee", "cat"])
IDS, TRUTH = np.arange(30) + 100, CLASSES[np.arange(30) // 10]
NOISE = np.random.default_rng(0).random((3, 30, 6)).round(3) + 0.0005
SAID = CLASSES[(NOISE[:, :, 0] * 2.9).astype(int)]


def frame(**columns):
    return pd.DataFrame(columns)


def saved(table):
    return table.to_csv(index=False)


@pytest.mark.parametrize("name", ["...1", "X", "row_nr", "V1", "_c0"])
@pytest.mark.parametrize("place", [0, 2])
def test_whole_numbers_that_only_rise_are_an_index(read, name, place):
    table = frame(a=NOISE[0, :, 0], label=TRUTH, b=np.arange(30) // 2)
    table.insert(place, name, np.arange(30) * 40 + np.arange(30) % 7)
    store = read("features", saved(table))
    assert store.read("feature_0").tolist() == ["a", "b"]
    assert repr(name) in store.manifest["notes"][0]


def test_a_feature_that_rises_at_first_or_tomorrow_stays_one(read, tmp_path):
    rng = np.random.default_rng(0)
    table = frame(age=np.arange(120) % 110, mass=rng.random(120), n=np.arange(120) * 2, label=[0, 1] * 60)
    table.to_csv(tmp_path / "today.csv", index=False)
    evaluate([str(tmp_path / "today.csv")], str(tmp_path / "run"), rules=["vote"], members=2, replicates=2)
    for n_rows in (2, 50):
        table[5 : 5 + n_rows].to_csv(tmp_path / "new.csv", index=False)
        found = apply(str(tmp_path / "run"), [str(tmp_path / "new.csv")], str(tmp_path / f"{n_rows}.csv"))
        assert found["samples"] == n_rows
    assert read("features", saved(table)).read("feature_0").tolist() == ["age", "mass"]


def test_a_column_of_amounts_is_not_taken_for_ids(refused):
    refused(
        "is not a number",
        "features",
        saved(frame(price=[f"${n}" for n in IDS], a=NOISE[0, :, 0], label=TRUTH)),
    )


def test_text_that_disagrees_is_never_joined_by_position(read, refused):
    sites = np.resize(["north", "south", "east"], 30)
    files = {
        "a.csv": saved(frame(site=sites, pred=SAID[0])),
        "b.csv": saved(frame(site=sites[::-1], pred=SAID[1])),
    }
    refused("'site' shows other rows", "outputs", files)
    assert read("outputs", files, ignore=["site"]).shape("labels") == (30, 2)


@pytest.mark.parametrize(("heading", "options"), [("worker", {}), ("model", {}), ("who", {"member": "who"})])
def test_a_crowds_answers_are_a_long_table(read, heading, options):
    rows = [frame(task=IDS, **{heading: worker}, label=SAID[worker]) for worker in range(3)]
    store = read(
        "outputs", saved(pd.concat(rows)), truth=saved(frame(task=IDS, label=TRUTH)[::-1]), **options
    )
    assert decoded(store, "labels") == SAID.T[::-1].tolist()
    assert "a row per sample and member" in store.manifest["read_as"][0]


def test_a_member_may_be_called_judge(read):
    store = read("outputs", saved(frame(id=IDS, label=TRUTH, judge=SAID[0], model=SAID[1])))
    assert store.read("member").tolist() == ["judge", "model"]


def test_letter_case_counts_only_where_the_truth_makes_it(read):
    store = read("outputs", "label,m,n / cat,cat,Cat / a,CAT,A / A,a,a")
    assert decoded(store, "labels") == [["cat", "cat"], ["cat", "A"], ["a", "a"]]
    assert store.shape("other_label") == (0,)


def test_letter_case_does_not_count_tomorrow_either(tmp_path):
    frame(label=TRUTH, m=TRUTH, n=TRUTH).to_csv(tmp_path / "today.csv", index=False)
    evaluate([str(tmp_path / "today.csv")], str(tmp_path / "run"), rules=["vote"], replicates=2)
    (tmp_path / "new.csv").write_text("m,n\ncat,Cat\nCAT,Cat\n")
    apply(str(tmp_path / "run"), [str(tmp_path / "new.csv")], str(tmp_path / "out.csv"))
    assert pd.read_csv(tmp_path / "out.csv").label.tolist() == ["cat", "cat"]


@pytest.mark.parametrize("header", ["a,b", "0,1"])
def test_a_probability_may_be_rounded_past_one(read, header):
    store = read("outputs", f"label,{header} / 0,1.0000001,-1e-8 / 1,0.25,0.75")
    assert store.manifest["probabilities"]
    assert (store.read("scores").min(), store.read("scores").max()) == (0, 1)


def test_a_number_that_is_no_probability_is_named(refused):
    refused(r"table.csv, row 2: 1.0002 in column 'b'", "outputs", "label,a,b / 0,0.1,0.2 / 1,0.5,1.0002")


def shares(headings):
    return pd.DataFrame(NOISE[0, :, :3] / NOISE[0, :, :3].sum(1, keepdims=True), columns=headings)


DIGITS = np.arange(30) // 10


@pytest.mark.parametrize(
    ("table", "truth", "kind"),
    [
        (shares([0, 1, 2]), DIGITS, "outputs"),
        (shares(["p_cat", "p_ant", "p_bee"]) * 5, TRUTH, "outputs"),
        (frame(m=SAID[0], n=SAID[1]), TRUTH, "outputs"),
        (shares(["f0", "f1", "f2"]).assign(label=DIGITS, f0=-1.5), None, "features"),
        (pd.DataFrame(NOISE[0]), DIGITS % 2, "features"),
        (pd.DataFrame(NOISE[0] > 0.5).astype(int).add_prefix("f"), DIGITS % 2, "features"),
        (frame(probe=IDS, reference=IDS, score=NOISE[0, :, 0]), None, "scores"),
        (shares([0, 1, 2]) * 5, DIGITS, None),
        (shares([0, 1, 2]), DIGITS % 2, None),
        (shares(CLASSES).assign(prediction=SAID[0]), TRUTH, None),
        (pd.DataFrame(NOISE[0] > 0.5).add(1).add_prefix("judge"), DIGITS % 2 + 1, None),
        (shares(["x", "y", "z"]), DIGITS, None),
        (frame(m=DIGITS, n=np.roll(DIGITS, 1)), DIGITS, None),
        (pd.DataFrame((NOISE[0] + 2 * (DIGITS[:, None] % 2)) / 3.1).add_prefix("m"), DIGITS % 2, None),
    ],
)
def test_outputs_are_not_taken_for_features(tmp_path, table, truth, kind):
    table.assign(id=IDS).to_csv(tmp_path / "a.csv", index=False)
    frame(id=IDS, label=truth).to_csv(tmp_path / "y.csv", index=False)
    arguments = [str(tmp_path / "a.csv")], Reading(truth=None if truth is None else str(tmp_path / "y.csv"))
    if kind:
        assert guess_kind(*arguments) == kind
    else:
        with pytest.raises(InputError, match="--kind"):
            guess_kind(*arguments)


def test_real_data_needs_no_kind(real_data):
    folder = real_data / "mfeat-predictions"
    assert guess_kind([str(folder / "models")], Reading(truth=str(folder / "truth.csv"))) == "outputs"
    for features in ("mfeat", "speakers/i-vectors.csv"):
        assert guess_kind([str(real_data / features)], Reading()) == "features"


def layouts(ids):
    """Return the kind and the files of every layout. The file `truth` is found by its name."""
    truth, gallery = frame(id=ids, label=TRUTH), [f"g{n}" for n in range(6)]
    mates = frame(id=ids, label=np.repeat(gallery, 5))
    scores = NOISE + 0.8 * np.repeat(np.eye(6), 5, axis=0)
    matrices = {
        name: pd.DataFrame(scores[at], columns=gallery).assign(id=ids) for at, name in enumerate("ab")
    }
    pairs = {
        name: table.melt("id", var_name="reference", value_name="score").rename(columns={"id": "probe"})
        for name, table in matrices.items()
    }
    mated = np.repeat(np.eye(6, dtype=int), 5, axis=0).T.ravel()
    few = (mated == 1) | (NOISE[2].ravel() < 0.3)
    labelled = {name: table.assign(label=mated) for name, table in pairs.items()}
    key = labelled["a"].drop(columns="score").replace({"label": {0: "nontarget", 1: "target"}})
    views = {
        name: pd.DataFrame(NOISE[at, :, :2], columns=["u", "v"]).assign(id=ids)
        for at, name in enumerate("ab")
    }
    members = {name: frame(id=ids, prediction=SAID[at]) for at, name in enumerate("ab")}
    classes = {
        name: pd.DataFrame(NOISE[at, :, :3], columns=CLASSES).assign(id=ids) for at, name in enumerate("ab")
    }
    detectors = {name: frame(id=ids, score=NOISE[at, :, 0] + DIGITS % 2) for at, name in enumerate("ab")}

    def long(tables, heading):
        return pd.concat([table.assign(**{heading: name}) for name, table in tables.items()])

    return {
        "views": ("features", {name: table.assign(label=TRUTH) for name, table in views.items()}),
        "views and truth": ("features", views | {"truth": truth}),
        "wide": ("outputs", {"all": truth.assign(a=SAID[0], b=SAID[1])}),
        "long": ("outputs", {"all": long(members, "member"), "truth": truth}),
        "labels": ("outputs", members | {"truth": truth}),
        "classes": ("outputs", classes | {"truth": truth}),
        "classes and labels": ("outputs", {n: t.assign(label=TRUTH) for n, t in classes.items()}),
        "matrices": ("scores", matrices | {"truth": mates}),
        "searches": ("scores", labelled),
        "searches and mates": ("scores", pairs | {"truth": mates}),
        "trials": ("scores", {name: table[few] for name, table in labelled.items()}),
        "trials and key": ("scores", {name: table[few] for name, table in (pairs | {"truth": key}).items()}),
        "matchers in rows": ("scores", {"all": long({n: t[few] for n, t in labelled.items()}, "matcher")}),
        "detectors": ("scores", detectors | {"truth": frame(id=ids, label=DIGITS % 2)}),
    }


def meaning(store):
    """Return a store's content with no regard to order. Rows of features or outputs may lose their ids."""
    if store.kind == "features":
        names = [
            (view.name, name) for at, view in enumerate(store.views) for name in store.read(f"feature_{at}")
        ]
        values = np.hstack([store.read(f"features_{at}") for at in range(len(store.views))])
    else:
        names = store.read("member").tolist()
        values = store.read("scores") if "scores" in store else np.array(decoded(store, "labels"))
    values = values[:, sorted(range(len(names)), key=names.__getitem__)]
    if "truth" not in store:
        raise InputError("Evaluation refuses a store without a truth.")
    if store.kind == "scores":  # A search is no trial, but the two must hold the same comparisons.
        mated = store.read("truth")[:, None] == np.arange(values.shape[2])
        rows = zip(
            mated.ravel().tolist(), values.transpose(0, 2, 1).reshape(-1, len(names)).tolist(), strict=True
        )
        assert values.shape[::2] == (30, 6)
    else:
        truth = store.read("truth") == 1 if store.kind == "trials" else np.array(decoded(store, "truth"))
        rows = zip(truth.tolist(), values.tolist(), strict=True)
    return sorted(names), sorted(rows)


def disguised(files, rng):
    """Shuffle rows and columns, rename the columns of ids, and split files into parts."""
    names = rng.choice(["sample", "file_x", "name", "utt", "nr", "left"], 3, replace=False)
    renamed, found = rng.random() < 0.7, {}
    splits = rng.random() < 0.25
    for name, table in files.items():
        table = table.sample(frac=1, random_state=rng) if rng.random() < 0.7 else table
        table = table.sample(frac=1, axis=1, random_state=rng) if rng.random() < 0.7 else table
        names = np.roll(names, int(rng.random() < 0.2))
        table = table.rename(
            columns=dict(zip(["id", "probe", "reference"], names, strict=True)) if renamed else {}
        )
        half = len(table) // 2
        parts = {"_1": table[:half], "_2": table[half:]} if splits and name != "truth" else {"": table}
        found |= {f"{name}{part}.csv": saved(rows) for part, rows in parts.items()}
    return found


@pytest.mark.parametrize("layout", layouts(IDS))
def test_no_way_of_saving_gives_another_result(read, layout):
    n_read = 0
    for ids in (IDS, np.char.add("s", IDS.astype(str))):
        kind, files = layouts(ids)[layout]
        clean = meaning(read(kind, {f"{name}.csv": saved(table) for name, table in files.items()}))
        for seed in range(SEEDS):
            messy = disguised(files, np.random.default_rng([seed, len(layout), ids.itemsize]))
            try:
                found = meaning(read(kind, messy))
            except InputError:
                continue
            assert found == clean, {name: text[:80] for name, text in messy.items()}
            n_read += 1
    assert n_read > 0
