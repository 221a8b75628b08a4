import csv
import shutil
import sys
from pathlib import Path

import drawings
import numpy as np
import pytest
from PIL import Image

from polyfuse.storage.store import Store

FAILURES = ["000/blank.png", "001/empty.jpg", "gone/link.png"]


@pytest.fixture(scope="module")
def eyes(tmp_path_factory):
    """The paper's shape, 30 images, among three that give nothing."""
    folder = drawings.write_folder(tmp_path_factory.mktemp("eyes"), drawings.eye, range(6), range(5))
    Image.new("L", (320, 240), 128).save(folder / FAILURES[0])
    (folder / FAILURES[1]).touch()
    (folder / "gone").mkdir()
    (folder / FAILURES[2]).symlink_to("nowhere")
    (folder / "000" / "Thumbs.db").touch()
    return folder


def test_failures_are_listed_and_get_no_row(polyfuse, eyes, tmp_path):
    printed = polyfuse("ingest", "images", eyes, "--kind", "iris", "-o", tmp_path / "store").out
    store = Store.open(tmp_path / "store")
    assert [failure["id"] for failure in store.manifest["failures"]] == FAILURES
    assert all(name in printed for name in FAILURES)
    assert store.ids().tolist() == [f"{who:03}/{shot}.png" for who in range(6) for shot in range(5)]
    assert store.read("class")[store.read("truth")].tolist() == [name[:3] for name in store.ids()]
    assert all(store.read(f"features_{view}").any(axis=1).all() for view in range(3))

    polyfuse("ingest", "images", eyes, "--kind", "iris", "-o", tmp_path / "again", "--workers", 5)
    assert Store.open(tmp_path / "again").digest == store.digest


def test_the_contact_sheet_shows_outlines_and_is_replaced_only_on_request(
    polyfuse, eyes, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    sheet = Path("sheet.png")
    sheet.write_text("mine")
    command = ["ingest", "images", eyes, "--kind", "iris", "-o", tmp_path / "store", "--contact-sheet", sheet]
    assert "not a contact sheet" in polyfuse(*command, "--overwrite", status=2).err
    assert sheet.read_text() == "mine"
    sheet.unlink()
    polyfuse(*command)
    assert "pass --overwrite" in polyfuse(*command, status=2).err
    polyfuse(*command, "--overwrite")
    tiles = np.asarray(Image.open(sheet)).reshape(5, -1, 8, 200, 3)
    outlined = (tiles == (0, 255, 0)).all(axis=4).any(axis=(1, 3)).ravel()
    assert outlined.tolist() == [False] * 3 + [True] * 30 + [False] * 7


def test_a_folder_with_nothing_to_acquire_gives_the_reason(polyfuse, tmp_path):
    palms = drawings.write_folder(tmp_path / "palms", drawings.palm, range(2), range(1))
    error = polyfuse("ingest", "images", palms, "--kind", "face", "-o", tmp_path / "store", status=2).err
    assert "For 2 of 2, no face was found" in error


def test_without_opencv_one_message_names_the_extra(polyfuse, eyes, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    error = polyfuse("ingest", "images", eyes, "--kind", "iris", "-o", tmp_path / "store", status=2).err
    assert "polyfuse[images]" in error


def test_evaluate_counts_failures_as_errors_and_apply_reads_images(polyfuse, eyes, tmp_path):
    summary = polyfuse("evaluate", eyes, "--kind", "iris", "--replicates", 20, "-o", tmp_path / "run").summary
    assert summary["estimate"] > 0.95
    assert summary["acquisition"]["accuracy_with_failures"] == pytest.approx(
        summary["estimate"] * 30 / 33, abs=0.02
    )
    by_loss = ("--metric", "log-loss", "--folds", 2, "--rules", "vote", "-o", tmp_path / "by-loss")
    summary = polyfuse("evaluate", eyes, "--kind", "iris", *by_loss).summary
    assert 0.8 < summary["acquisition"]["accuracy_with_failures"] < 30 / 33 + 1e-9

    probes = drawings.write_folder(tmp_path / "new", drawings.eye, [4], [10, 11]) / "004"
    shutil.copy(eyes / FAILURES[0], probes)
    polyfuse("apply", tmp_path / "run", probes, "-o", tmp_path / "out.csv")
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert {row["id"]: row["label"] for row in rows} == {"10.png": "004", "11.png": "004", "blank.png": ""}
    polyfuse("apply", tmp_path / "run", probes / "10.png", "-o", tmp_path / "one.csv")
    assert (tmp_path / "one.csv").read_text().splitlines()[1].startswith("10.png,004,")


def test_identify_takes_two_folders_of_palms(polyfuse, tmp_path):
    gallery = drawings.write_folder(tmp_path / "gallery", drawings.palm, range(8), range(3))
    probes = drawings.write_folder(tmp_path / "probes", drawings.palm, range(8), range(3, 5))
    summary = polyfuse("identify", gallery, probes, "--kind", "palm", "-o", tmp_path / "run").summary
    assert summary["rules"][summary["recommended"]]["accuracy"] == 1


def test_real_eyes(polyfuse, real_data, tmp_path):
    summary = polyfuse(
        "evaluate", real_data / "iris", "--kind", "iris", "--folds", 5, "-o", tmp_path / "run"
    ).summary
    assert summary["rules"][summary["recommended"]]["accuracy"] >= 0.995
    assert not summary["acquisition"]["failures"]


def test_real_palms_across_sessions(polyfuse, real_data, tmp_path):
    sessions = [real_data / "palm" / name for name in ("session1", "session2")]
    default_rule = "--rules", "robust-windows"
    summary = polyfuse("identify", *sessions, "--kind", "palm", *default_rule, "-o", tmp_path / "run").summary
    assert summary["acquisition"]["accuracy_with_failures"] >= 0.997


def test_real_faces(polyfuse, real_data, tmp_path):
    faces = real_data / "faces-orl"
    summary = polyfuse("evaluate", faces, "--kind", "face", "--folds", 5, "-o", tmp_path / "run").summary
    assert summary["acquisition"]["accuracy_with_failures"] >= 0.9


def test_pupils_are_stored_in_the_pixels_of_the_file(polyfuse, tmp_path):
    image, centre, _, _ = drawings.eye_with_truth(0, 0)
    (tmp_path / "eyes").mkdir()
    Image.fromarray(image).resize((3840, 2880)).save(tmp_path / "eyes" / "large.jpg")
    polyfuse("ingest", "images", tmp_path / "eyes", "--kind", "iris", "-o", tmp_path / "store")
    assert Store.open(tmp_path / "store").read("pupils")[0, 0] == pytest.approx(12 * centre + 5.5, abs=6)


def test_real_pupils_lie_where_the_owner_marked_them(polyfuse, real_data, tmp_path):
    polyfuse("ingest", "images", real_data / "faces-bioid", "--kind", "face", "-o", tmp_path / "store")
    store = Store.open(tmp_path / "store")
    marks = np.loadtxt(real_data / "faces-bioid" / "eyes.csv", str, delimiter=",", skiprows=1)
    assert store.ids().tolist() == marks[:, 0].tolist()
    marked = marks[:, 1:].astype(float).reshape(-1, 2, 2)
    worse = np.linalg.norm(store.read("pupils") - marked, axis=2).max(axis=1)
    errors = worse / np.linalg.norm(marked[:, 0] - marked[:, 1], axis=1)
    assert np.mean(errors <= 0.25) >= 0.9
    assert np.mean(errors <= 0.10) >= 0.8


def test_appended_images_keep_their_views_and_pupils(polyfuse, tmp_path):
    for name, identities in {"first": [0], "second": [1], "whole": [0, 1]}.items():
        folder = drawings.write_folder(tmp_path / name, drawings.eye, identities, range(2))
        store = tmp_path / ("at-once" if name == "whole" else "grown")
        polyfuse("ingest", "images", folder, "--kind", "iris", "-o", store, "--append")
    grown, at_once = Store.open(tmp_path / "grown"), Store.open(tmp_path / "at-once")
    assert grown.views == at_once.views
    for name in at_once.manifest["arrays"]:
        assert grown.read(name).tolist() == at_once.read(name).tolist(), name
