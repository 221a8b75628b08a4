import pickle
import shutil
import stat
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from polyfuse import Gallery, InputError, load
from polyfuse.core.identification import enrolment, searching
from polyfuse.core.identification.changing import without
from polyfuse.flows.jobs.enrol import enrol
from polyfuse.storage.folder import Folder
from polyfuse.storage.models import change_model
from polyfuse.storage.store import Store

STEADY_RULES = ["robust-windows", "calibrated-survivors", "whole-template", "whole-template-thresholded"]


def flat(templates, first=0):
    return np.concatenate(templates), np.repeat(np.arange(first, first + len(templates)), templates.shape[1])


def scores_of(gallery, probes):
    """Return a frame with a row a probe and a column a user."""
    found = gallery.search(probes, len(gallery.labels))
    listed = zip(found.labels, found.scores, strict=True)
    return pd.DataFrame(
        [dict(zip(own.compressed().tolist(), scores, strict=False)) for own, scores in listed]
    )


def assert_same_scores(before, after, but=()):
    users = [user for user in before if user not in but]
    assert_array_equal(after[users], before[users])


@pytest.mark.parametrize("rule", STEADY_RULES)
@pytest.mark.parametrize("block_values", [2**24, 64 * 50])
def test_no_change_moves_anybody_elses_scores(people, monkeypatch, rule, block_values):
    monkeypatch.setattr(enrolment, "BLOCK_VALUES", block_values)
    templates = people(60, 5)
    gallery, probes = Gallery(*flat(templates[:40, :3]), rule=rule, ids=np.arange(120)), templates[:, 4]
    before, threshold = scores_of(gallery, probes), gallery.model.gate.threshold
    for user in range(40, 60):
        gallery.enrol(*flat(templates[user : user + 1, :3], user))
    gallery.enrol(templates[[30, 5], 3], [30, 5])
    gallery.remove([7, 45], ids=[0, 3, 4, 5])  # One of user 0's templates, and all of user 1's.
    after = scores_of(gallery, probes)
    assert sorted(gallery.labels) == sorted(set(range(60)) - {1, 7, 45})
    assert_same_scores(before, after, but={0, 1, 5, 7, 30})
    assert (gallery.search(probes[gallery.labels]).labels[:, 0] == gallery.labels).filled(False).mean() > 0.9
    assert gallery.model.gate.threshold == threshold
    assert len(gallery.model.shelves) <= 5


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"rule": "whole-template-thresholded"}])
@pytest.mark.parametrize("magnitudes", [False, True])
def test_enrolling_in_steps_and_refitting_gives_the_gallery_made_at_once(people, options, magnitudes):
    templates = people(50, 5, noise=1)
    if magnitudes:
        templates = np.maximum(templates + 1, 0) * np.random.default_rng(0).lognormal(0, 0.5, (50, 5, 1))
    gallery = Gallery(*flat(templates[:30, :2]), **options)
    gallery.enrol(*flat(templates[:, :4]))  # It has some of these already.
    gallery.refit()
    at_once = Gallery(*flat(templates[:, :4]), **options)
    assert gallery.model.size == at_once.model.size
    assert_allclose(*(scores_of(own, templates[:, 4])[range(50)] for own in (gallery, at_once)), atol=2e-3)


@pytest.mark.parametrize("options", [{}, {"rule": "whole-template"}])
def test_removing_a_template_leaves_no_trace_in_its_users_others(people, options):
    templates = people(40, 5, noise=1)
    gallery = Gallery(*flat(templates[:, :3]), **options)
    before = scores_of(gallery, templates[:, 4])
    gallery.enrol(templates[:1, 3], [0], ids=["extra"])
    assert not np.allclose(scores_of(gallery, templates[:, 4])[0], before[0], atol=1e-3)
    gallery.remove(ids="extra")
    assert_allclose(scores_of(gallery, templates[:, 4])[before.columns], before, atol=1e-5)


def test_the_gate_follows_a_gallery_that_starts_from_one_user_or_shrinks_to_it(people):
    templates = people(330, 3, noise=0.3)
    gallery, strangers = Gallery(*flat(templates[:1, :2])), templates[30:, 0]
    assert not gallery.search(templates[:, 2]).enrolled.any()
    for user in range(1, 30):
        gallery.enrol(*flat(templates[user : user + 1, :2], user))
    assert gallery.search(templates[:30, 2]).enrolled.all()
    for remaining in (30, 2, 1):
        gallery.remove(gallery.labels[remaining:])
        assert gallery.search(strangers).enrolled.mean() <= 0.02
    with pytest.raises(InputError, match="empty"):
        gallery.remove(0)


def test_names_of_any_type_join_and_letter_case_tells_users_apart(people):
    templates = people(23, 1)[:, 0]
    gallery = Gallery(templates[:20], np.arange(20))
    gallery.remove("3")
    gallery.enrol(templates[20:], ["Ann", "ann", "007"])
    gallery.remove([7, "ann"])
    assert gallery.labels.tolist() == [*map(str, sorted(set(range(20)) - {3, 7})), "Ann", "007"]
    with pytest.raises(InputError, match="'ANN'"):
        gallery.remove(["Ann", "ANN"])
    assert "Ann" in pickle.loads(pickle.dumps(gallery)).labels


def arrays_in(run):
    return [zarr.open_array(path.parent)[...] for path in (run / "fuser.zarr").glob("*/zarr.json")]


def holds(run, row):
    rows = (array for array in arrays_in(run) if array.shape[1:] == row.shape)
    return any(np.isclose(array, row).all(1).any() for array in rows)


@pytest.fixture
def small(people, tmp_path):
    templates = people(45, 4)
    names = np.repeat([f"u{user}" for user in range(40)], 3)
    Gallery(np.concatenate(templates[:40, :3]), names).save(tmp_path / "run")
    return tmp_path / "run", templates


def test_the_command_adds_and_really_removes(polyfuse, small, table):
    (run, templates), names = small, [f"u{user}" for user in range(40, 45)]
    model, before = load(run).model, scores_of(load(run), templates[:, 3])
    block = model.shelves[0].read()
    traces = [templates[3, 0], block["templates"][block["starts"][3]]]
    assert holds(run, traces[1])
    new = table("new.csv", templates[40:, :3], names)
    for _ in range(2):  # Enrolling a file again adds nothing.
        assert "45 users (135 templates)" in " ".join(polyfuse("enrol", run, new).out.split())
    polyfuse("enrol", run, "--remove", "u3", "--remove-template", "0-1")
    assert_same_scores(before, scores_of(load(run), templates[:, 3]), but={"u3"})
    assert load(run).predict(templates[[3, 44], 3]).tolist() == [None, "u44"]
    assert load(run).model.size == {"users": 44, "templates": 131}
    assert not any(holds(run, row) for row in traces)
    assert not any("u3" in array.tolist() for array in arrays_in(run) if array.ndim == 1)
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (run / "fuser.zarr").rglob("*"))

    manifest = (run / "fuser.zarr/zarr.json").read_bytes()
    for arguments, message in [
        ([], "nothing to do"),
        ([new, "--remove", "u3"], "'u3'"),
        (["--remove-template", "0-1"], "'0-1'"),
        (["--remove", "u4", table("short.csv", templates[:1], columns=range(47))], "47"),
        (["--fpir", 1e-6], "--fpir of 1e-06"),
    ]:
        assert message in polyfuse("enrol", run, *arguments, status=2).err
    assert (run / "fuser.zarr/zarr.json").read_bytes() == manifest
    polyfuse("enrol", run, "--refit", "--fpir", 0.2)
    assert (load(run).model.n_fitted, load(run).model.gate.fpir) == (44, 0.2)


@pytest.mark.parametrize("sealed", [False, True])
def test_a_kill_leaves_the_old_gallery_or_the_new_and_the_next_change_clears_up(
    small, tmp_path, monkeypatch, sealed
):
    (run, templates), put, killed = small, Folder.put, tmp_path / "killed"
    block = load(run).model.shelves[0].read()

    def copying(folder, name, *arguments, **options):
        """A copy of the run is what a kill would leave, as nothing gets to tidy it."""
        if folder.name == "fuser.zarr" and not sealed:
            shutil.copytree(run, killed)
        put(folder, name, *arguments, **options)
        if folder.name == "fuser.zarr" and sealed:
            shutil.copytree(run, killed)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "put", copying)
        enrol(str(run), remove=["u0"])
    assert load(killed).predict(templates[:2, 3]).tolist() == [None if sealed else "u0", "u1"]
    with pytest.raises(InputError) if sealed else nullcontext():
        enrol(str(killed), remove=["u0"])
    assert not holds(killed, block["templates"][0])
    assert len(arrays_in(killed)) == len(arrays_in(run))


def test_a_search_under_way_answers_from_one_version(polyfuse, small, table, tmp_path, monkeypatch):
    (run, templates), submit = small, searching.GallerySearch.submit
    unused, used = load(run), load(run)
    used.search(templates[:1, 3])

    def removing_first(search, probes):
        monkeypatch.setattr(searching.GallerySearch, "submit", submit)
        change_model(
            Folder.at(run / "fuser.zarr"),
            lambda model, home: without(model, np.array(["u0"]), np.array([]), home),
            forget=True,
        )
        return submit(search, probes)

    monkeypatch.setattr(searching.GallerySearch, "submit", removing_first)
    polyfuse("apply", run, table("p.csv", templates[:2, 3:]), "-o", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["label"].fillna("").tolist() == ["", "u1"]
    assert [own.predict(templates[:1, 3])[0] for own in (unused, used)] == [None, "u0"]


@pytest.mark.parametrize("name", ["gallery", "gallery-whole-template-thresholded", "gallery-palms"])
def test_a_released_gallery_can_be_changed(released, tmp_path, name):
    run = shutil.copytree(released / "runs" / name, tmp_path / "run")
    store = Store.open(released / "stores" / ("palms" if "palms" in name else "templates"))
    known = {view.name: store.read(f"features_{at}") for at, view in enumerate(store.views)}
    gallery = load(run)
    before, (gone, extended, *_) = scores_of(gallery, known), gallery.labels.tolist()
    owners = store.read("class")[store.read("truth")]
    theirs = {view: values[owners == gone] for view, values in known.items()}
    enrol(str(run), remove=[str(gone)])
    gallery = load(run)
    assert gone not in gallery.labels
    assert_same_scores(before, scores_of(gallery, known), but={gone})
    gallery.enrol({view: values[:1] for view, values in theirs.items()}, [extended])
    gallery.enrol(theirs, ["anew"] * int((owners == gone).sum()))
    gallery.save(run, overwrite=True)
    after = scores_of(load(run), known).rename(columns=str)
    assert_same_scores(before.rename(columns=str), after, but={str(gone), str(extended)})
    assert_allclose(after["anew"], before[gone], atol=1e-5)
    own = after[str(extended)]
    assert own[owners == extended].mean() > own[(owners != extended) & (owners != gone)].max()
    with pytest.raises(InputError, match=r"0\.1\.0"):
        gallery.refit()
    if "palms" not in name:
        assert (
            gallery.verify(
                known, np.where(owners == gone, "anew", list(map(str, owners))), fmr=0.05
            ).accepted.mean()
            > 0.9
        )


def test_the_command_verifies_claims(polyfuse, small, tmp_path):
    run, templates = small
    truth, claims = np.r_[0:40, 0:45, 0], np.r_[0:40, 1:40, 0:6, 99]
    probes = pd.DataFrame(templates[truth, 3]).add_prefix("f")
    probes.assign(label=[f"u{n}" for n in truth], claim=[f"u{n}" for n in claims]).to_csv(
        tmp_path / "claims.csv", index=False
    )
    said = polyfuse("verify", run, tmp_path / "claims.csv", "-o", tmp_path / "out.csv").out
    found, expected = pd.read_csv(tmp_path / "out.csv"), load(run).verify(probes, [f"u{n}" for n in claims])
    assert found["accepted"].tolist() == (truth == claims).tolist() == expected.accepted.tolist()
    assert found["label"].fillna("").tolist() == [f"u{n}" for n in range(40)] + [""] * 46
    assert found["reason"][40:].tolist() == ["no match"] * 45 + ["not enrolled"]
    searched = scores_of(load(run), probes[:-1])
    assert_allclose(
        found["score"][:-1], [searched[f"u{n}"][row] for row, n in enumerate(claims[:-1])], rtol=1e-5
    )
    assert "Accepted 40 of 86" in said
    probes.to_csv(tmp_path / "bare.csv", index=False)
    assert (
        "'claim'" in polyfuse("verify", run, tmp_path / "bare.csv", "-o", tmp_path / "no.csv", status=2).err
    )
