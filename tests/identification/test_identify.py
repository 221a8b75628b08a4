import csv
import shutil
from collections import Counter

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from polyfuse.core import Gallery, equal_error_rate
from polyfuse.core.identification import enrolment, searching
from polyfuse.core.identification.search_rules import SEARCH_RULES
from polyfuse.flows.jobs import identify as job


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_palms_across_sessions(polyfuse, real_data, tmp_path):
    gallery, probes = (real_data / "palm-features" / f"session{number}.csv" for number in (1, 2))
    run = tmp_path / "run"
    summary = polyfuse("identify", gallery, probes, "-o", run).summary
    accuracy = {name: figures["accuracy"] for name, figures in summary["rules"].items()}
    assert (summary["protocol"], summary["recommended"], list(accuracy)) == (
        "probes",
        "robust-windows",
        [*SEARCH_RULES],
    )
    assert summary["estimate"] == accuracy["robust-windows"] >= 0.91
    assert [accuracy[name] for name in ("whole-template", "rank-sum", "survivors")] == [0.72, 0.452, 0.451]
    windows, threshold = summary["sweeps"]["windows"], summary["sweeps"]["threshold"]
    assert (windows["windows"][-2:], windows["rank-sum"][-2:]) == ([12, 24], [0.452, 0.493])
    assert threshold["survivors"][threshold["threshold"].index(0.5)] == 0.451
    assert summary["rules"]["calibrated-survivors"]["distances_computed"] < 0.25
    truth = {row["id"]: row["label"] for row in rows(probes)}
    first = [row for row in rows(run / "candidates.csv") if row["rank"] == "1"]
    assert np.mean([row["label"] == truth[row["id"]] for row in first]) == summary["estimate"]
    polyfuse("apply", run, probes, "-o", tmp_path / "out.csv")
    assert rows(tmp_path / "out.csv") == rows(run / "decisions.csv")
    named = np.mean([row["label"] == truth[row["id"]] for row in rows(tmp_path / "out.csv")])
    assert named == pytest.approx(1 - summary["open_set"]["fnir"])
    assert named > 0.8


def test_palm_images_with_one_that_cannot_be_read(polyfuse, real_data, tmp_path):
    for session in ("session1", "session2"):
        for palm in sorted((real_data / "palm" / session).iterdir())[:12]:
            (tmp_path / session / palm.name).mkdir(parents=True)
            for image in sorted(palm.iterdir())[:3]:
                shutil.copyfile(image, tmp_path / session / palm.name / image.name)
    (tmp_path / "session2" / "p001" / "broken.jpg").write_bytes(b"no picture")
    stranger = tmp_path / "session2" / "p050"  # Neither it nor its failure counts in rank-1.
    stranger.mkdir()
    shutil.copyfile(real_data / "palm/session2/p050/01.jpg", stranger / "01.jpg")
    (stranger / "other.jpg").write_bytes(b"no picture")
    folders, run = (tmp_path / "session1", tmp_path / "session2"), tmp_path / "run"
    summary = polyfuse("identify", *folders, "--kind", "palm", "-o", run).summary
    assert summary["estimate"] == summary["views"]["lines"]["robust-windows"]["accuracy"] == 1
    assert summary["acquisition"]["accuracy_with_failures"] == pytest.approx(36 / 37)
    polyfuse("apply", run, folders[1], "-o", tmp_path / "out.csv")
    assert rows(tmp_path / "out.csv") == rows(run / "decisions.csv")
    assert [row["rejected"] for row in rows(run / "decisions.csv") if "broken" in row["id"]] == ["true"]


@pytest.mark.parametrize("rule", ["robust-windows", "survivors"])
@pytest.mark.dask
def test_any_plan_gives_the_result_of_the_gallery_in_memory(
    polyfuse, people, table, tmp_path, monkeypatch, rule
):
    monkeypatch.setattr(enrolment, "BLOCK_VALUES", 64 * 210)  # Two blocks, each with a shortlist.
    templates = people(140, 4, noise=1).astype(np.float32)
    gallery, probes = table("g.csv", templates[:, :3], shuffle=True), table("p.csv", templates[:, 3:])
    known = rows(gallery)
    values = np.array([list(row.values())[2:] for row in known], float)
    expected = Gallery(values, [row["label"] for row in known], rule=rule).search(templates[:, 3], 3)
    whole = polyfuse(
        "identify", gallery, probes, "-o", tmp_path / "a", "--rules", rule, "--candidates", 3, "--workers", 1
    )
    monkeypatch.setattr(searching, "_PROBE_VALUES", 48 * 64)
    cut = polyfuse(
        "identify", gallery, probes, "-o", tmp_path / "b", "--rules", rule, "--candidates", 3, "--workers", 3
    )
    assert cut.summary["execution"]["tasks"] >= whole.summary["execution"]["tasks"] + 8
    for name in ("candidates.csv", "decisions.csv"):
        assert rows(tmp_path / "a" / name) == rows(tmp_path / "b" / name)
    assert [
        row["label"] for row in rows(tmp_path / "b/candidates.csv")
    ] == expected.labels.compressed().tolist()
    assert [
        row["rejected"] == "false" for row in rows(tmp_path / "b/decisions.csv")
    ] == expected.enrolled.tolist()


def test_nothing_is_chosen_on_the_probes(polyfuse, people, table, tmp_path):
    templates = people(30, 6, noise=1)
    gallery = table("g.csv", templates[:, :4])
    options = "--rules", "weighted-rank-sum", "--choose-windows"
    many = polyfuse(
        "identify", gallery, table("p.csv", templates[:, 4:]), "-o", tmp_path / "a", *options
    ).summary
    few = table("q.csv", templates[:2, 4:], labels=False, columns=range(47, -1, -1))
    bare = polyfuse("identify", gallery, few, "-o", tmp_path / "b", *options).summary
    assert (bare["estimate"], bare["probes"]["unlabelled"]) == (None, 4)
    assert bare["window_choice"] == many["window_choice"]
    assert (
        len(bare["window_weights"]) == bare["window_choice"]["best"] == bare["sweeps"]["threshold"]["windows"]
    )
    assert rows(tmp_path / "b/decisions.csv") == rows(tmp_path / "a/decisions.csv")[:4]


def test_strangers_are_counted_apart(polyfuse, people, table, tmp_path):
    templates = people(120, 4)
    gallery, probes = table("g.csv", templates[:60, :3]), table("p.csv", templates[:, 3:])
    summary = polyfuse("identify", gallery, probes, "-o", tmp_path / "run").summary
    assert (summary["estimate"], summary["probes"]["strangers"], summary["open_set"]["fnir"]) == (1, 60, 0)
    refused = [row for row in rows(tmp_path / "run/decisions.csv") if row["rejected"] == "true"]
    assert len(refused) == round(60 * (1 - summary["open_set"]["fpir"])) >= 48
    assert {(row["label"], row["reason"]) for row in refused} == {("", "not enrolled")}
    closed = polyfuse("identify", gallery, probes, "-o", tmp_path / "closed", "--fpir", 1).summary
    assert closed["open_set"]["named"] == 120


def test_probes_that_are_enrolled_templates_are_found(polyfuse, people, table, tmp_path):
    templates = people(30, 5, noise=1.8)
    gallery, found = table("g.csv", templates[:, :3], shuffle=True), {}
    for name, part in {"new": slice(3, 5), "mixed": slice(2, 5), "old": slice(0, 2)}.items():
        probes = table(f"{name}.csv", templates[:, part], columns=range(47, -1, -1))
        found[name] = polyfuse(
            "identify", gallery, probes, "-o", tmp_path / name, "--rules", "robust-windows"
        )
    honest = found["new"].summary["estimate"]
    assert found["mixed"].summary["estimate"] > honest
    assert found["mixed"].summary["copies"] == {"checked": 90, "found": 30, "accuracy_without": honest}
    assert [("Copies of" in run.out, "own templates" in run.out) for run in found.values()] == [
        (False, False),
        (True, False),
        (False, True),
    ]


def test_renaming_two_tied_identities_changes_no_figure(polyfuse, people, table, tmp_path):
    templates, summaries = people(8, 4, noise=0.2), []
    templates[1] = templates[0]
    for names in (list("abcdefgh"), list("zacdefgh")):
        files = table("g.csv", templates[:, :3], names), table("p.csv", templates[:, 3:], names)
        summaries.append(polyfuse("identify", *files, "-o", tmp_path / names[0]).summary)
    assert summaries[0]["rules"] == summaries[1]["rules"]
    assert summaries[0]["rules"]["robust-windows"]["cmc"][:2] == [0.75, 1]
    assert summaries[0]["rules"]["rank-sum"]["accuracy"] == 0.75
    assert [row["reason"] for row in rows(tmp_path / "a/decisions.csv")[:3]] == ["tie", "tie", ""]


@pytest.mark.parametrize(("n_users", "n_templates"), [(3, 2), (3, 1), (1, 3), (1, 1), (15, 2)])
def test_tiny_galleries_list_no_more_users_than_they_have(
    polyfuse, people, table, tmp_path, n_users, n_templates
):
    templates = people(n_users, 4, noise=0.1)
    files = table("g.csv", templates[:, :n_templates]), table("p.csv", templates[:, 3:])
    assert polyfuse("identify", *files, "-o", tmp_path / "run", "--candidates", 6).summary["estimate"] == 1
    listed = rows(tmp_path / "run/candidates.csv")
    assert list(listed[0]) == ["id", "rank", "label", "score"]
    assert [int(row["rank"]) for row in listed] == [*range(1, min(n_users, 6) + 1)] * n_users
    named = {bool(row["label"]) for row in rows(tmp_path / "run/decisions.csv")}
    assert named == {n_users > 1}  # One user alone cannot be told from a stranger.


def test_views_are_matched_by_name_and_fused(polyfuse, people, table, tmp_path):
    for view, seed in (("left", 0), ("right", 1)):
        templates = people(60, 6, width=24, noise=1.2, seed=seed)
        table(f"g/{view}.csv", templates[:, :4])
        table(f"p/{view}.csv", templates[:, 4:], shuffle=bool(seed))
    summary = polyfuse("identify", tmp_path / "g", tmp_path / "p", "-o", tmp_path / "run").summary
    for rule in ("robust-windows", "rank-sum"):
        alone = max(summary["views"][view][rule]["accuracy"] for view in ("left", "right"))
        assert summary["rules"][rule]["accuracy"] > alone + 0.1
    views = tmp_path / "p/right.csv", tmp_path / "p/left.csv"
    polyfuse("apply", tmp_path / "run", *views, "-o", tmp_path / "out.csv")
    by_id = [{row["id"]: row for row in rows(tmp_path / name)} for name in ("out.csv", "run/decisions.csv")]
    assert by_id[0] == by_id[1]
    polyfuse("apply", tmp_path / "run", views[0], "-o", tmp_path / "right.csv")
    right = {row["id"]: row for row in rows(tmp_path / "right.csv")}
    assert {row["members_used"] for row in right.values()} == {"1"}

    # The first file lacks three probes, and has a row of empty cells for a fourth.
    header, *lines = (tmp_path / "p/left.csv").read_text().splitlines()
    emptied = ",".join(lines[3].split(",")[:2]) + "," * 24
    (tmp_path / "p/left.csv").write_text("\n".join([header, emptied, *lines[4:]]))
    gaps = polyfuse("identify", tmp_path / "g", tmp_path / "p", "-o", tmp_path / "gaps").summary
    polyfuse("apply", tmp_path / "run", tmp_path / "p", "-o", tmp_path / "gaps.csv")
    expected = by_id[0] | {name: right[name] for name in ("0-0", "0-1", "1-0", "1-1")}
    assert gaps["probes"]["incomplete"] == 4
    for name in ("gaps.csv", "gaps/decisions.csv"):
        assert {row["id"]: row for row in rows(tmp_path / name)} == expected


def test_answers_are_counted_and_the_mistakes_listed(polyfuse, people, table, tmp_path):
    templates = people(80, 6, noise=1.6)
    files = table("g.csv", templates[:60, :3]), table("p.csv", templates[:, 3:])
    summary = polyfuse("identify", *files, "-o", tmp_path / "run", "--fpir", 0.3).summary
    truth, enrolled = {row["id"]: row["label"] for row in rows(files[1])}, {f"u{n}" for n in range(60)}
    counts, wrong = Counter(), {}
    for row in rows(tmp_path / "run/decisions.csv"):
        own, label = truth[row["id"]], row["label"]
        counts[
            "enrolled" if own in enrolled else "strangers",
            "right" if label == own else "wrong" if label else "unnamed",
        ] += 1
        if label != (own if own in enrolled else ""):
            wrong[row["id"]] = own, label
    assert len(counts) == 5
    assert counts == {(kind, answer): summary["open_set"]["counts"][kind][answer] for kind, answer in counts}
    mistakes = rows(tmp_path / "run/mistakes.csv")
    assert list(mistakes[0])[:3] == ["id", "truth", "label"]
    assert {row["id"]: (row["truth"], row["label"]) for row in mistakes} == wrong
    assert float(mistakes[0]["lead"]) == max(float(row["lead"]) for row in mistakes)
    assert f">{mistakes[0]['id']}<" in (tmp_path / "run/report.html").read_text()


def test_templates_give_a_det(polyfuse, people, table, tmp_path):
    templates = people(40, 3, noise=1.5)
    files = table("g.csv", templates[:, :1]), table("p.csv", templates[:, 1:])
    options = "--metric", "cosine", "--rules", "robust-windows"
    found = polyfuse("identify", *files, "-o", tmp_path / "run", *options).summary["verification"]
    scores = -cdist(np.concatenate(templates[:, 1:]), templates[:, 0], "cosine")
    mated = np.arange(80)[:, None] // 2 == np.arange(40)
    assert (found["mated"], found["non_mated"]) == (80, 80 * 39)
    assert found["eer"] == pytest.approx(equal_error_rate(scores[mated], scores[~mated]), abs=1e-3)


def test_probes_may_lack_the_label_column_that_the_option_names(polyfuse, tmp_path, people):
    templates = people(6, 3, noise=0.1)
    np.savetxt(tmp_path / "g.csv", np.c_[np.concatenate(templates[:, :2]), np.arange(12) // 2], delimiter=",")
    np.savetxt(tmp_path / "p.csv", templates[:, 2], delimiter=",")
    polyfuse(
        "identify",
        tmp_path / "g.csv",
        tmp_path / "p.csv",
        "-o",
        tmp_path / "run",
        "--no-header",
        "--label",
        -1,
    )
    assert [row["label"] for row in rows(tmp_path / "run/decisions.csv")] == list("012345")


def test_an_interrupted_run_resumes_without_searching_again(polyfuse, people, table, tmp_path, monkeypatch):
    templates = people(20, 4, noise=1)
    command = "identify", table("g.csv", templates[:, :3]), table("p.csv", templates[:, 3:]), "-o"
    expected = polyfuse(*command, tmp_path / "a").summary

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(job, "identify_report", interrupt)
        polyfuse(*command, tmp_path / "b", status=130)
    with monkeypatch.context() as patch:
        patch.delattr(searching.GallerySearch, "submit")
        assert polyfuse(*command, tmp_path / "b").summary["rules"] == expected["rules"]
    polyfuse("apply", tmp_path / "b", command[2], "-o", tmp_path / "out.csv")
    assert rows(tmp_path / "out.csv") == rows(tmp_path / "a/decisions.csv")


def test_bad_input_gets_one_message_and_leaves_no_run(polyfuse, people, table, tmp_path):
    templates = people(5, 1)
    good = table("good.csv", templates)
    for gallery, probes, options, message in [
        (table("bare.csv", templates, labels=False), good, [], "--label"),
        (table("gap.csv", templates, ["a", "", "b", "c", "d"]), good, [], "'1-0'"),
        (good, table("short.csv", templates, columns=range(47)), [], "'f47'"),
        (good, good, ["--rules", "borda"], "rank-sum"),
        (good, good, ["--rules", "calibrated-survivors"], "several templates"),
        (good, good, ["--choose-windows"], "several templates"),
        (good, good, ["--windows", 0], "windows"),
    ]:
        failed = polyfuse("identify", gallery, probes, "-o", tmp_path / "run", *options, status=2)
        assert message in failed.err
        assert failed.summary is None
