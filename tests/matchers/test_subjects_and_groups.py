"""Whose comparisons these are, figures for each group of them, and qualities beside their scores."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import polyfuse
from polyfuse.core import InputError
from polyfuse.held import read_held

COUNTRIES = np.array(["Peru", "Chad", "Laos"])


def pairs(count, seed=0, subjects=90, samples=40, name="s{:03}/take{}.wav".format):
    """Half are mated. Impostors come from the same country, and in Peru they score 0.8 higher."""
    rng, mated = np.random.default_rng(seed), np.arange(count) % 2
    left, takes = rng.integers(subjects, size=count), rng.integers(samples // 2, size=(2, count))
    right = np.where(mated, left, (left + 3 * rng.integers(1, subjects // 3, count)) % subjects)
    table = pd.DataFrame(
        {"probe": map(name, left, 2 * takes[0]), "reference": map(name, right, 2 * takes[1] + 1)}
    )
    scores = rng.normal(np.where(mated, 3, 0.8 * (left % 3 == 0)))
    return table.assign(label=mated, score=scores, country=COUNTRIES[left % 3]).drop_duplicates(
        ["probe", "reference"]
    )


def opaque(subject, take):
    return f"{take}x{subject}"


def evaluate(table, **options):
    return polyfuse.evaluate(table, kind="scores", replicates=2, **options)


def test_a_sparse_list_invents_no_subjects_and_is_promised_nothing():
    table = pairs(1500, name=opaque)
    run = evaluate(table, promise="fmr=0.1")
    assert run.summary["subjects"] is None
    assert "do not show whose" in run.summary["promise"]["reason"]
    assert "--subject-pattern" in run._repr_html_()
    named = evaluate(table, subject_pattern=r"x(\d+)", promise="fmr=0.1").summary
    assert (named["subjects"], named["promise"]["granted"]) == (90, True)
    with pytest.raises(InputError, match="finds no subject in the ids"):
        evaluate(table, subject_pattern="^1")


def test_a_dense_list_shows_its_subjects_by_its_mated_pairs():
    assert evaluate(pairs(9000, samples=8, name=opaque)).summary["subjects"] == 90
    assert (
        evaluate(pairs(12_000, name=opaque)).summary["subjects"] is None
    )  # Most samples are linked, not all.


@pytest.mark.parametrize("name", ["s{}/a/{}.wav", "wav/s{}/{}.wav", "Ann_s{}_{:04}", "s{}-a-{}"])
def test_ids_that_spell_their_subjects_are_read_so_only_if_every_label_agrees(name):
    table = pairs(1500, name=name.format)
    assert evaluate(table).summary["subjects"] == 90
    table.loc[1, "label"] = 0
    assert evaluate(table).summary["subjects"] is None


def test_countries_in_a_column_called_group_are_not_taken_for_subjects():
    table = pairs(9000)
    plain, found = (evaluate(own).summary for own in (table, table.rename(columns={"country": "group"})))
    assert (found["subjects"], found["rules"]) == (90, plain["rules"])
    assert list(found["by"]["groups"]) == sorted(COUNTRIES)
    anonymous = evaluate(table[["label", "score", "country"]], group="country")
    assert "only 3 subjects" in anonymous._repr_html_()


def test_each_group_has_its_rates_at_the_one_threshold(tmp_path):
    table = pairs(20_000)
    run = evaluate(table, by="country")
    by, threshold = run.summary["by"], run.summary["fuser"]["threshold"]
    for country, own in table.groupby("country"):
        group, matched = by["groups"][country], own["score"] >= threshold
        assert group["fmr"] == pytest.approx(matched[own["label"] == 0].mean())
        assert group["fnmr"] == pytest.approx(1 - matched[own["label"] == 1].mean())
        assert (
            group["fmr_interval"][0]
            < norm.sf(threshold - 0.8 * (country == "Peru"))
            < group["fmr_interval"][1]
        )
    worst = by["worst_ratio"]
    assert (worst["fmr"]["highest"], worst["fnmr"]["at_least"]) == ("Peru", 1)
    assert (
        2
        < worst["fmr"]["at_least"]
        < norm.sf(threshold - 0.8) / norm.sf(threshold)
        < worst["fmr"]["ratio"] * 1.2
    )

    people = pd.DataFrame({"country": np.tile(COUNTRIES, 30), "subject": [f"s{n:03}" for n in range(90)]})
    assert evaluate(table.drop(columns="country"), by="country", subjects=people).summary["by"] == by
    table[["probe", "reference", "label", "country"]][::-1].to_csv(tmp_path / "key.csv", index=False)
    keyed = evaluate(table[["probe", "reference", "score"]], truth=tmp_path / "key.csv", by="country")
    assert keyed.summary["by"] == by


def test_the_groups_of_a_fusion_are_held_out_and_add_up_to_the_whole():
    table = pairs(9000).rename(columns={"score": "x"})
    summary = evaluate(
        table.assign(y=np.random.default_rng(1).normal(2 * table["label"])), by="country"
    ).summary
    for counts in ("fmr_counts", "fnmr_counts"):
        total = np.sum([group[counts] for group in summary["by"]["groups"].values()], axis=0)
        assert total.tolist() == summary["fuser"]["expected"][counts]


def test_searches_are_grouped_by_their_probes(matrices):
    table = matrices(60, x=3)["x"].rename_axis("id").reset_index().assign(site=["a", "b", "b"] * 20)
    summary = evaluate(table, by="site").summary
    assert summary["task"] == "identification"
    assert [group["fnmr_counts"][1] for group in summary["by"]["groups"].values()] == [20, 40]


@pytest.mark.parametrize("kind", ["features", "outputs"])
def test_classifiers_data_stores_the_column_too(kind):
    table = pd.DataFrame({"label": [0, 1, 1, 0], "a": [0.1, 0.9, 0.6, 0.2], "b": [0.3, 0.7, 0.8, 0.4]})
    people = pd.DataFrame({"subject": ["y", "x"], "sex": ["f", "m"]})
    for extra, options in [
        ({"sex": ["m", "f", None, "m"]}, {}),
        ({"group": list("xyzx")}, {"subjects": people}),
    ]:
        data = read_held(table.assign(**extra), None, {"kind": kind, "by": "sex", **options})
        assert (data.manifest["by"], data.read("by_name").tolist()) == ("sex", ["f", "m"])
        assert data.read("by").tolist() == [1, 0, -2, 1]
        assert data.shape("features_0" if kind == "features" else "labels") == (4, 2)


def test_a_store_keeps_the_column_when_it_grows_and_refuses_another(polyfuse, save, tmp_path):
    first, second = (save({"x": f"label,a,sex\n0,0.5,{sex}\n1,1.5,m\n"}) for sex in "mf")
    polyfuse("ingest", "features", first, "--by", "sex", "-o", tmp_path / "s")
    polyfuse("ingest", "features", second, "--by", "sex", "--append", "-o", tmp_path / "s")
    assert read_held(tmp_path / "s", None, {"by": "sex"}).read("by").tolist() == [1, 1, 0, 1]
    with pytest.raises(InputError, match="made without this `by`"):
        read_held(tmp_path / "s", None, {"by": "age"})


def with_light(seed, count=6000):
    """In the dark, the face matcher knows nothing."""
    rng, mated = np.random.default_rng(seed), np.arange(count) % 3 == 0
    light = rng.random(count)
    scores = {"face": rng.normal(4 * light * mated), "voice": rng.normal(1.5 * mated)}
    return pd.DataFrame({"id": range(count), "label": mated, **scores, "light": 100 * light})


def test_a_quality_steers_the_fusion_and_is_no_matcher(tmp_path):
    run, new = evaluate(with_light(0), quality="light"), with_light(1, 200)[["face", "voice", "light"]]
    summary, recipe = run.summary, run.summary["fuser"]
    assert (summary["recommended"], list(summary["members"])) == ("quality-logistic", ["face", "voice"])
    assert summary["rules"]["quality-logistic"]["cllr"] < summary["rules"]["logistic"]["cllr"] - 0.03
    light, own = recipe["qualities"]["light"], recipe["matchers"].values()
    growth = np.outer(new["light"].clip(*light["range"]) - light["mean"], light["slopes"])
    weights, centres = ([matcher[name] for matcher in own] for name in ("weight", "centre"))
    fused = (
        recipe["offset"]
        + growth[:, 2]
        + ((growth[:, :2] + weights) * (new[["face", "voice"]] - centres)).sum(axis=1)
    )
    run.save(tmp_path / "run")
    fuser = polyfuse.load(tmp_path / "run")
    np.testing.assert_allclose(fuser.decide(new).score, fused)
    assert fuser.decide(dict(new.iloc[0])).score == pytest.approx(fused[0])
    assert light["slopes"][0] > 5 * abs(light["slopes"][1])
    with pytest.raises(InputError, match="quality 'light'"):
        fuser.decide(new[["face", "voice"]])
    with pytest.raises(InputError, match="'dark', which is no column"):
        evaluate(with_light(0), quality="dark")


def test_qualities_come_in_a_matchers_file_in_their_own_or_beside_a_matrix(matrices):
    table = pairs(300).drop(columns="country").assign(snr=np.arange(300.0)[: len(pairs(300))] / 7)
    options = {"kind": "scores", "quality": ["snr"]}
    both = read_held({"a": table, "b": table.assign(snr=-table["snr"])[::-1]}, None, options)
    assert both.read("quality_name").tolist() == ["a:snr", "b:snr"]
    np.testing.assert_array_equal(both.read("quality"), np.outer(table["snr"], [1, -1]))
    apart = read_held({"a": table.drop(columns="snr"), "q": table.drop(columns="score")[::-1]}, None, options)
    assert (apart.read("member").tolist(), apart.read("quality")[:, 0].tolist()) == (
        ["a"],
        table["snr"].tolist(),
    )
    matrix = read_held(matrices(30, x=3)["x"].assign(snr=np.arange(30) / 7), None, options)
    assert matrix.shape("scores") == (30, 1, 30)
    np.testing.assert_array_equal(matrix.read("quality")[:, 0].T, np.tile(np.arange(30) / 7, (30, 1)))


def test_voxceleb(real_data):
    folder, people = real_data / "speakers" / "voxceleb-h", real_data / "speakers" / "voxceleb-h-subjects.csv"
    summary = evaluate(folder, rules=["best-member"], by="nationality", subjects=people).summary
    light, v2 = summary["members"].values()
    assert (summary["subjects"], round(light["eer"], 5), round(v2["eer"], 5)) == (1190, 0.04373, 0.02402)
    costs = [round(member["min_dcf"][prior], 4) for prior in ("0.05", "0.01") for member in (light, v2)]
    assert costs == [0.2833, 0.1550, 0.4416, 0.2582]
    groups = v2["by"]["0.01"]["groups"]
    assert [round(100 * groups[name]["fmr"], 2) for name in ("USA", "UK", "India", "Italy")] == [
        0.62,
        1.75,
        3.40,
        5.12,
    ]


def test_sasv_from_dev_to_eval(real_data, tmp_path):
    from polyfuse.flows.jobs.apply import apply
    from polyfuse.storage.reading import Reading

    folder = real_data / "speakers" / "sasv"
    polyfuse.evaluate(folder / "dev", folder / "dev-key.txt", kind="scores").save(tmp_path / "run")
    reading = Reading(truth=str(folder / "eval-key.txt"))
    figures = apply(str(tmp_path / "run"), [str(folder / "eval")], str(tmp_path / "out.csv"), reading)[
        "figures"
    ]
    assert figures["eer"]["value"] < 0.01735
    assert figures["cllr"]["value"] < 0.1305
    assert {"spoof_fmr", "impostor_fmr", "act_dcf_0.05", "raw_cllr"} <= figures.keys()
