"""Lists of comparisons and their keys, as the field's tools save them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from twins.ingest import trials_of

from polyfuse.flows.jobs.apply import apply
from polyfuse.flows.jobs.evaluate import evaluate
from polyfuse.flows.jobs.ingest import ingest
from polyfuse.storage.reading import Reading
from polyfuse.storage.store import Store


def speakers(share=0.4, seed=0):
    """Return trials of 12 models against 3 utterances of each, with the mated ones first."""
    rng = np.random.default_rng(seed)
    rows = [
        (f"m{model}", f"u{own}-{take}", int(model == own))
        for model in range(12)
        for own in range(12)
        for take in range(3)
        if model == own or rng.random() < share
    ]
    table = pd.DataFrame(rows, columns=["e", "t", "m"]).sort_values("m", ascending=False)
    for name in "sz":
        table[name] = (rng.normal(size=len(table)) + 2 * table.m).round(4)
    return table.assign(w=np.where(table.m, "target", "nontarget"))


TRIALS = speakers()


def lines(table, pattern, header=None, seed=None):
    table = table if seed is None else table.sample(frac=1, random_state=seed)
    return "\n".join([*[header] * bool(header), *(pattern.format(**row) for row in table.to_dict("records"))])


def expected(table=TRIALS, scores="s"):
    return {
        frozenset((row.e, row.t)): (row.m, *(row[name] for name in scores)) for _, row in table.iterrows()
    }


@pytest.mark.parametrize(
    ("scores", "key"),
    [
        (["{e} {t} {s}"], ["{e} {t} {w}"]),  # Kaldi
        (["{s} {e} {t}"], ["{m} {e} {t}"]),  # VoxCeleb
        (["{e} {t} {s}"], ["{t} {e} {m}"]),
        (["{e} {t} {s}"], ["{e},{t},{w}", "one,other,answer"]),
        (["{t},{e},{s}", "probe,reference,score"], ["{e} {t} bonafide {w}"]),
        (
            ["{e}\t{t}\ta\t{s}", "modelid\tsegmentid\tside\tLLR"],  # NIST SRE
            ["{e}\t{t}\ta\t{w}\tY\tmale", "modelid\tsegmentid\tside\ttargettype\tphone_num_match\tgender"],
        ),
    ],
)
def test_a_key_labels_pairs_in_any_order(read, tiny_blocks, scores, key):
    files = {"a.txt": lines(TRIALS, *scores, seed=1)}
    for store in (
        read("scores", files, truth=lines(TRIALS, *key)),
        read("scores", files | {"key.txt": lines(TRIALS, *key, seed=2)}),
    ):
        assert trials_of(store) == expected()
        assert store.shape("group_name") == (12,)
    assert store.manifest["read_as"][0].endswith("; mated by key.txt.")


def test_the_reading_is_said_in_a_line(read):
    store = read("scores", {"a.txt": lines(TRIALS, "{s} {e} {t}")}, truth=lines(TRIALS, "{m} {e} {t}"))
    assert store.manifest["read_as"] == ["'a.txt': read as score, probe, reference; mated by y.csv."]
    store = read("scores", {"a.csv": lines(TRIALS, "{e},{t},{s},{m},x", "left,right,sc,lab,note")})
    said = "read as probe ('left'), reference ('right'), score ('sc'), label ('lab'), unused ('note')"
    assert said in store.manifest["read_as"][0]


@pytest.mark.parametrize(
    "header", ["ref_file,com_file,sc,lab", "file_x,file_y,score,label", "a,b,value,label"]
)
def test_systems_join_by_pair_when_one_is_sorted_within_each_class(read, header):
    other = TRIALS.sort_values(["m", "z"], ascending=False)
    files = {
        "a.csv": lines(TRIALS, "{e},{t},{s},{m}", header),
        "b.csv": lines(other, "{e},{t},{z},{m}", header),
    }
    assert trials_of(read("scores", files)) == expected(scores="sz")


def test_numbered_rows_and_mated_files_join_by_pair_too(read):
    other = TRIALS.sort_values(["m", "z"], ascending=False)
    numbered = {
        f"{name}.csv": lines(
            table.assign(n=range(len(table))), "{n},{e},{t},{" + name + "},{m}", "id,x,y,score,label"
        )
        for name, table in (("s", TRIALS), ("z", other))
    }
    halves = {
        f"{name}_{word}.txt": lines(table[table.m == mated], "{e} {t} {" + name + "}")
        for name, table in (("s", TRIALS), ("z", other))
        for mated, word in enumerate(["false", "true"])
    }
    assert trials_of(read("scores", numbered)) == trials_of(read("scores", halves)) == expected(scores="sz")


def test_text_that_disagrees_is_never_joined_by_position(read, refused):
    table, header = TRIALS.assign(site=np.resize(["north", "south", "east"], len(TRIALS))), "site,score,label"
    files = {
        "a.csv": lines(table, "{site},{s},{m}", header),
        "b.csv": lines(table.sort_values(["m", "z"], ascending=False), "{site},{z},{m}", header),
    }
    refused("same way and order.*--ignore", "scores", files)
    assert read("scores", files, ignore=["site"]).shape("scores") == (len(table), 2)


def test_a_dense_kaldi_list_waits_to_be_told_its_probes(read):
    dense = speakers(share=1)
    files = {"a.txt": lines(dense, "{e} {t} {s} {w}")}
    waiting = read("scores", files)
    assert trials_of(waiting) == expected(dense)
    assert "--probes first or --probes second" in waiting.manifest["notes"][0]
    matrix = dense.pivot(index="t", columns="e", values="s")
    for store in (read("scores", files, probes="second"), read("scores", files, id="1")):
        assert_array_equal(store.read("scores")[:, 0], matrix.loc[store.ids(), store.read("class")])
        assert store.habits["probes"] == "second"
    assert read("scores", files, probes="first").shape("scores") == (12, 1, 36)


def test_an_option_wins_or_is_refused(read, refused):
    table = TRIALS.assign(decision=(TRIALS.s > 1).astype(int))
    named = lines(table, "{e},{t},{s},{decision},{m}", "probe,reference,score,label,correct")
    assert trials_of(read("scores", named, label="correct")) == expected()
    assert read("scores", named, label="correct", probes="second").read("probe_name")[0].startswith("u")
    refused("--probes columns applies to none.*--probes first or second", "scores", named, probes="columns")
    refused("no column 'nope'", "scores", named, id="nope")
    refused("--probes rows or columns", "scores", ",a,b / a,0.9,0.1 / b,0.2,0.8", probes="second")
    unnamed = lines(table, "{decision} {e} {t} {m} {s}")
    assert trials_of(read("scores", unnamed, label="3", ignore=["0"])) == expected()
    refused("name different columns", "scores", lines(table, "{e} {t} {s} {w}"), id="1", probes="first")


def test_a_column_of_decisions_is_not_taken_for_the_truth(read):
    store = read("scores", lines(TRIALS.assign(d=TRIALS.s > 1), "{e},{t},{s},{d}", "x,y,score,accepted"))
    assert "truth" not in store
    assert "'accepted'" in store.manifest["notes"][0]


def test_what_only_the_key_or_only_the_scores_have_is_named(read):
    store = read("scores", lines(TRIALS[1:], "{e} {t} {s}"), truth=lines(TRIALS[:-1], "{e} {t} {w}"))
    assert store.read("truth").tolist() == [*TRIALS.m[1:-1], -2]
    for note, row in zip(store.manifest["notes"], (TRIALS.iloc[0], TRIALS.iloc[-1]), strict=False):
        assert f"'{row.e} against {row.t}'" in note


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (lines(TRIALS, "{e}.wav {t}.wav {w}"), "does not name the comparisons that were scored"),
        (lines(TRIALS, "{e} {t} {w}") + "\nm0 u0-0 nontarget", "give one trial two labels"),
        (lines(TRIALS, "{e} {t} {w}") + "\nm0 u0-0 targt", "it has 'targt'"),
        (lines(TRIALS.drop_duplicates("t"), "{t} {w}"), "needs both"),
    ],
    ids=range(4),
)
def test_a_key_that_does_not_fit_is_refused(refused, key, message):
    refused(message, "scores", lines(TRIALS, "{e} {t} {s}"), truth=key)


def test_a_key_picks_its_pairs_from_a_matrix(read):
    dense = speakers(share=1)
    some = dense[(dense.m == 1) | (dense.z > 0.5)]
    matrix = dense.pivot(index="t", columns="e", values="s").to_csv()
    assert trials_of(read("scores", matrix, truth=lines(some, "{e} {t} {w}"))) == expected(some)


def test_the_two_sides_of_a_call_are_two_probes(read):
    scores = "modelid,segmentid,side,LLR / m,s,a,1.5 / m,s,b,-0.5 / n,t,a,0.25 / o,u,a,0.5"
    key = (
        "modelid,segmentid,side,targettype / m,s,b,nontarget / n,t,a,nontarget / m,s,a,target / o,u,a,target"
    )
    assert read("scores", scores, truth=key).read("truth").tolist() == [1, 0, 0, 1]


def test_copies_of_a_row_count_once(read):
    assert trials_of(read("scores", lines(pd.concat([TRIALS, TRIALS[:2]]), "{e} {t} {s} {w}"))) == expected()


SPOOFED = pd.concat(
    [
        pd.DataFrame({"e": "m1", "t": [f"f{n}" for n in range(150)], "m": 0, "s": -0.5, "w": "spoof"}),
        TRIALS,
    ]
).assign(cm=lambda table: np.where(table.w == "spoof", "spoof", "bonafide"))
SPOOFED["attack"] = np.where(SPOOFED.w == "spoof", "A01", "bonafide")


@pytest.mark.parametrize(
    "key",
    [["{e} {t} {attack} {w}"], ["{w} {e} {t} {cm}"], ["{e} {t} {cm} {w}", "spk filename cm-label asv-label"]],
)
def test_spoofs_are_a_third_kind_of_trial(read, key):
    store = read("scores", lines(SPOOFED, "{e} {t} {s}"), truth=lines(SPOOFED, *key))
    assert trials_of(store) == expected(SPOOFED)
    assert_array_equal(store.read("spoof"), SPOOFED.w == "spoof")


@pytest.mark.parametrize(
    ("scores", "key"),
    [
        (["{t}\t{s}", "filename\tcm-score"], ["{t}\t{cm}", "filename\tcm-label"]),
        (["{t} {s}"], ["{e} {t} - {attack} {cm}"]),
        (["{t} {attack} {cm} {s}"], None),
    ],
)
def test_a_spoof_detector_joins_its_key_by_trial(read, scores, key):
    table = SPOOFED.drop_duplicates("t")
    store = read("scores", lines(table, *scores), **({"truth": lines(table, *key, seed=0)} if key else {}))
    assert store.ids().tolist() == table.t.tolist()
    assert_array_equal(store.read("spoof"), table.w == "spoof")
    assert_array_equal(store.read("truth"), table.w != "spoof")


@pytest.mark.parametrize(
    "header",
    [
        "probe_reference_id,probe_key,bio_ref_reference_id,probe_attack_type,score",
        "probe_subject_id,probe_template_id,bio_ref_subject_id,probe_attack_type,score",
    ],
)
def test_bobs_attacks_are_never_mated(read, header):
    store = read("scores", f"{header} / 1,a,1,,0.9 / 1,a,2,,0.1 / 2,b,2,None,0.8 / 2,c,2,print,0.7")
    assert (store.read("truth").tolist(), store.read("spoof").tolist()) == ([1, 0, 1, 0], [0, 0, 0, 1])


def test_a_histogram_is_not_taken_for_scores(read, refused):
    rng = np.random.default_rng(0)
    mated, non_mated = rng.poisson(90, 300), rng.poisson(30, 5000)

    def files(second):
        return {"x_true.txt": "\n".join(map(str, mated)), "x_false.txt": "\n".join(map(str, second))}

    refused("histogram", "scores", files(np.bincount(non_mated)))
    for scores in (non_mated, np.sort(non_mated), np.sort(non_mated)[::-1]):
        assert read("scores", files(scores)).n_rows == 5300


def top_lists(scores, pattern, header, depth=3):
    best = np.argsort(-scores, axis=1)[:, :depth]
    rows = [
        {"p": p, "r": r, "k": k, "s": scores[p, r]}
        for p, own in enumerate(best)
        for k, r in enumerate(own, 1)
    ]
    return lines(pd.DataFrame(rows), pattern, header)


SEARCHES = (np.random.default_rng(0).normal(size=(40, 40)) + np.eye(40)).round(3)


@pytest.mark.parametrize("sign", [1, -1])
def test_unlisted_is_just_worse_than_the_lists_last_and_padding_is_nothing(read, sign):
    text = top_lists(SEARCHES, "{p},{r},{k}," + "-" * (sign < 0) + "{s}", "probe,reference,rank,score")
    text = text.replace("--", "") + "\n0,-1,4,3.4028235e38\n0,-1,5,3.4028235e38"
    store = read("scores", text, distance=["table"] * (sign < 0))
    found = sign * store.read("scores")[:, 0, np.argsort(store.read("class"))]
    last = np.sort(SEARCHES)[:, -3, None]
    np.testing.assert_allclose(found, np.maximum(SEARCHES, last), atol=1e-3)
    assert ((found >= last).sum(1) == 3).all()


def test_a_mate_in_no_list_is_missed_and_not_a_stranger(read):
    store = read("scores", top_lists(SEARCHES, "{p},{r},{k},{s}", "probe,reference,rank,score", depth=1))
    assert len(set(SEARCHES.argmax(1))) < 40
    assert_array_equal(store.read("class")[store.read("truth")], store.ids())


def test_candidates_as_identify_writes_them(read):
    candidates = top_lists(SEARCHES[:, :20], "{p},{k},{r},{s}", "id,rank,label,score", depth=10)
    assert "truth" not in read("scores", candidates)
    store = read("scores", candidates, truth="id,label\n" + "\n".join(f"{n},{n}" for n in range(40)))
    assert_array_equal(store.read("class")[store.read("scores")[:, 0].argmax(1)], SEARCHES[:, :20].argmax(1))
    assert store.read("class")[store.read("truth")[:20]].tolist() == list(range(20))
    assert (store.read("truth")[20:] == -1).all()


def equal_error_rate(scores, mated):
    order = np.argsort(scores)
    fnmr, fmr = np.cumsum(mated[order]) / mated.sum(), 1 - np.cumsum(~mated[order]) / (~mated).sum()
    return ((fnmr + fmr) / 2)[np.abs(fnmr - fmr).argmin()]


def test_voxceleb_loads_as_saved(real_data, tmp_path):
    ingest("scores", [str(real_data / "speakers/voxceleb-h")], str(tmp_path))
    store = Store.open(tmp_path)
    rates = [equal_error_rate(scores, store.read("truth") == 1) for scores in store.read("scores").T]
    assert rates == pytest.approx([0.04373, 0.02402], abs=1e-5)
    assert store.n_rows == 550_894


def test_sasv_fitted_on_dev_and_applied_to_eval(real_data, tmp_path):
    folder, run, output = real_data / "speakers/sasv", str(tmp_path / "run"), str(tmp_path / "out.parquet")
    reading = Reading(kind="scores", truth=str(folder / "dev-key.txt"))
    evaluate([str(folder / "dev")], run, reading=reading, folds=2)
    apply(run, [str(folder / "eval")], output)
    key = pd.read_csv(folder / "eval-key.txt", sep=" ", names=["probe", "reference", "attack", "kind"])
    found = pd.read_parquet(output).merge(key, validate="1:1")
    assert len(found) == len(key)
    assert equal_error_rate(found.score.to_numpy(), (found.kind == "target").to_numpy()) < 0.01735


def test_numbers_that_may_be_ids_are_not_fused(read, refused):
    numbered = TRIALS.assign(e=pd.factorize(TRIALS.e)[0], t=pd.factorize(TRIALS.t)[0] * 7 % 36 + 100)
    text = lines(numbered, "{e},{t},{s},{m}", "left,right,value,label", seed=0)
    refused("may be ids.*--matcher", "scores", text)
    assert trials_of(read("scores", text, matcher=["value"])) == expected(numbered)


def test_a_first_row_without_a_score_is_no_header(read):
    assert read("scores", "m0,x,n/a,target\n" + lines(TRIALS, "{e},{t},{s},{w}")).n_rows == len(TRIALS) + 1


def test_ids_in_a_frames_index_join_too(read):
    files = {
        f"{name}.csv": lines(TRIALS, "{e},{t},{m},{" + name + "}", ",,label,score", ord(name))
        for name in "sz"
    }
    assert trials_of(read("scores", files)) == expected(scores="sz")


def test_whole_scores_beside_a_label_are_not_bobs_columns(read):
    table = TRIALS.assign(s=(TRIALS.s * 100).astype(int))
    assert trials_of(read("scores", lines(table, "{e} {t} {s} {m}"))) == expected(table)
    assert read("scores", "1 1 p 1 / 2 1 p 0 / 1 2 q 0 / 2 2 q 1").kind == "scores"


def test_a_matrixs_numbered_probes_may_stand_anywhere(read):
    store = read("scores", "a,nr,b,label / 0.9,7,0.1,a / 0.2,5,0.8,b / 0.7,6,0.3,a")
    assert (store.ids().tolist(), store.read("class").tolist()) == ([7, 5, 6], ["a", "b"])


def test_remarks_do_not_make_a_matrix_a_list(read):
    store = read("scores", ",a,b,remarks / a,0.9,0.1,checked / b,0.2,0.8,")
    assert (store.kind, store.read("class").tolist()) == ("scores", ["a", "b"])
    assert "'remarks'" in store.manifest["notes"][0]
