import numpy as np
import pytest

from polyfuse.flows.jobs.drift import with_drift
from polyfuse.flows.report.document import Report
from polyfuse.storage.folder import Folder
from polyfuse.storage.run import write_run

ORIGIN = {"inputs": {"data": "first"}, "parameters": {"seed": 0}}


def findings(recommended, **rules):
    described = {
        name: {"accuracy": value, "interval": [value - 0.02, value + 0.02]} for name, value in rules.items()
    }
    return {"recommended": recommended, "estimate": rules[recommended], "rules": described}


def store_redundancy(run, members, pairs):
    values = np.eye(len(members))
    for (left, right), value in pairs.items():
        first, second = members.index(left), members.index(right)
        values[first, second] = values[second, first] = value
    run.results.put("member", np.array(members))
    run.results.put("redundancy", values)


def test_drift_matches_rules_and_members_by_name(tmp_path):
    before, now = Folder.at(tmp_path / "before"), Folder.at(tmp_path / "now")
    with write_run(before, overwrite=False) as run:
        store_redundancy(run, ["a", "b", "c", "gone"], {"ab": 0.1, "ac": 0.2, "bc": 0.3})
        run.publish({**findings("bins", vote=0.90, bins=0.95), **ORIGIN}, "")
    with write_run(now, overwrite=False) as run:
        store_redundancy(run, ["new", "c", "b", "a"], {"ab": 0.7, "ac": 0.2, "bc": np.nan})
        origin = {**ORIGIN, "inputs": {"data": "second"}}
        found, report = with_drift(
            findings("vote", vote=0.89, bins=0.80, mean=0.7), Report("", ""), run, origin, before
        )
    drift = found["drift"]
    assert (drift["same_data"], drift["same_parameters"]) == (False, True)
    assert drift["estimate"]["change"] == pytest.approx(-0.06)
    assert {name: rule["beyond_noise"] for name, rule in drift["rules"].items()} == {
        "vote": False,
        "bins": True,
    }
    assert drift["redundancy"]["mean"] == pytest.approx({"before": 0.15, "now": 0.45, "change": 0.3})
    assert [pair["members"] for pair in drift["redundancy"]["pairs"]] == [["a", "b"]]
    assert report.warnings == ["Accuracy has moved beyond noise since the run before: bins."]
    notes, table = report.sections[-1].blocks
    assert "was bins, and is now vote" in notes
    assert ["Accuracy of bins", "95.0%", "80.0%", "-15.0 points, beyond noise"] in table.rows


def test_verification_runs_which_have_no_accuracy_drift_in_their_eer(tmp_path):
    def verification(eer):
        return {"estimate": None, "rules": {"sum": {"accuracy": None, "interval": None, "eer": eer}}}

    before = Folder.at(tmp_path / "before")
    with write_run(before, overwrite=False) as run:
        run.publish({**verification(0.01), **ORIGIN}, "")
    with write_run(Folder.at(tmp_path / "now"), overwrite=False) as run:
        _, report = with_drift(verification(0.04), Report("", ""), run, ORIGIN, before)
    assert report.sections[-1].blocks[1].rows == [["EER of sum", "1.0%", "4.0%", "+3.0 points"]]


@pytest.mark.parametrize("earlier", ["log-loss", "accuracy"])
def test_drift_is_in_the_metric_that_was_asked_for(tmp_path, earlier):
    def judged(metric, loss):
        rule = {"accuracy": 0.9, "log_loss": loss, "interval": [loss - 0.02, loss + 0.02]}
        return {"metric": metric, "estimate": loss, "rules": {"mean": rule}}

    before = Folder.at(tmp_path / "before")
    with write_run(before, overwrite=False) as run:
        run.publish({**judged(earlier, 0.3), **ORIGIN}, "")
    with write_run(Folder.at(tmp_path / "now"), overwrite=False) as run:
        _, report = with_drift(judged("log-loss", 0.5), Report("", ""), run, ORIGIN, before)
    _, *tables = report.sections[-1].blocks
    if earlier == "accuracy":
        assert (report.warnings, tables) == ([], [])
    else:
        assert report.warnings == ["Log loss has moved beyond noise since the run before: mean."]
        assert tables[0].rows == [
            ["Log loss of the recommendation", "0.3", "0.5", "+0.2"],
            ["Log loss of mean", "0.3", "0.5", "+0.2, beyond noise"],
        ]


def test_a_damaged_earlier_run_costs_only_the_comparison(tmp_path):
    before = Folder.at(tmp_path / "before")
    with write_run(before, overwrite=False) as run:
        store_redundancy(run, ["a", "b"], {"ab": 0.1})
        run.publish({**findings("vote", vote=0.9), **ORIGIN}, "")
    (tmp_path / "before/results.zarr/redundancy/c/0/0").unlink()
    with write_run(Folder.at(tmp_path / "now"), overwrite=False) as run:
        store_redundancy(run, ["a", "b"], {"ab": 0.1})
        found, report = with_drift(findings("vote", vote=0.9), Report("", ""), run, ORIGIN, before)
    assert "drift" not in found
    assert "Drift is not measured" in report.warnings[0]
