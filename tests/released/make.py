"""Write the stores and runs that later versions must still open, with `apply`'s answers on new data.

Run it with a Python in which the release is installed:

    /path/to/release/bin/python tests/released/make.py

It writes `VERSION.tar.xz` beside itself. An archive is made once, by its release, and never again.
"""

import contextlib
import csv
import io
import json
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np

from polyfuse.flows.cli import main

HERE = Path(__file__).resolve().parent
ANIMALS = np.array(["ant", "bee", "cat", "dog"])
CLASSIFIER_RULES = """best-member smoothed-bins smoothed-rank-bins mean product weighted-vote vote naive-bayes
greedy-weights probability-stacking logistic-stacking median max z-sum borda reciprocal-rank highest-rank bins
rank-bins""".split()  # noqa: SIM905
TRIAL_RULES = "best-member logistic likelihood-ratio z-sum min-max-sum tanh-sum smoothed-bins bins".split()  # noqa: SIM905
SEARCH_RULES = [*TRIAL_RULES, "borda", "reciprocal-rank", "highest-rank", "search-min-max"]
GALLERY_RULES = """calibrated-survivors whole-template whole-template-thresholded rank-sum survivors
weighted-rank-sum""".split()  # noqa: SIM905

STORES = {
    "features": "features inputs/features",
    "outputs": "outputs inputs/outputs",
    "labels": "outputs inputs/labels.csv --reject-label unsure",
    "binary": "outputs inputs/binary.csv --positive spam",
    "searches": "scores inputs/searches --distance iris",
    "trials": "scores inputs/trials.csv --distance iris",
    "templates": "features inputs/templates",
    "palms": "images inputs/palms --kind palm",
    "eyes": "images inputs/eyes --kind iris",
}
# A run's name: its store, and its options. It is applied to `new/STORE`.
FUSERS = {
    "features": ("features", "--members 12"),
    "features-keep": ("features", "--members 12 --keep 5 --rules smoothed-bins"),
    "features-ranks": ("features", "--members 12 --rules borda"),
    "palms": ("palms", "--members 6"),
    **{f"outputs-{rule}": ("outputs", f"--rules {rule}") for rule in CLASSIFIER_RULES},
    "outputs-promise": ("outputs", "--promise accuracy=0.9"),
    "outputs-keep": ("outputs", "--keep 3"),
    "labels-missing": ("labels", ""),
    "binary": ("binary", ""),
    **{f"searches-{rule}": ("searches", f"--rules {rule}") for rule in SEARCH_RULES},
    "searches-promise": ("searches", "--promise fmr=0.05 --rules logistic"),
    "searches-keep": ("searches", "--keep 2 --rules z-sum"),
    **{f"trials-{rule}": ("trials", f"--rules {rule}") for rule in TRIAL_RULES},
    "trials-promise": ("trials", "--promise fmr=0.1 --rules logistic"),
}
GALLERIES = {
    "gallery": ("templates", ""),
    "gallery-fpir": ("templates", "--fpir 0.3 --rules robust-windows"),
    **{f"gallery-{rule}": ("templates", f"--rules {rule} --windows 4") for rule in GALLERY_RULES},
    "gallery-palms": ("palms", ""),
    "gallery-eyes": ("eyes", ""),
}


def write_csv(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])


def numbered(prefix, count):
    return [f"{prefix}{number:03}" for number in range(count)]


def write_views(folder, rng, labels, truth, noise, **columns):
    """Write two views, whose class centres are the same for old and new data."""
    for view, width in {"left": 16, "right": 12}.items():
        centres = np.random.default_rng(width).normal(size=(len(labels), width))
        values = (centres[truth] + rng.normal(0, noise, (len(truth), width))).round(2)
        features = dict(zip(numbered("f", width), values.T, strict=True))
        ids = numbered(folder.parent.name, len(truth))
        write_csv(folder / f"{view}.csv", {"id": ids, "label": labels[truth], **columns, **features})


def write_outputs(folder, rng, count):
    truth, ids = rng.integers(4, size=count), numbered("s", count)
    write_csv(folder / "outputs" / "truth.csv", {"id": ids, "label": ANIMALS[truth]})
    labels = {"id": ids, "label": ANIMALS[truth]}
    for member, strength in enumerate([1.5, 1.45, 1.4, 1.35, 1.3]):
        odds = np.exp(strength * np.eye(4)[truth] + rng.normal(size=(count, 4)))
        shares = np.array([rng.multinomial(1000, row / row.sum()) for row in odds]) / 1000
        write_csv(
            folder / "outputs" / f"m{member}.csv", {"id": ids, **dict(zip(ANIMALS, shares.T, strict=True))}
        )
        gaps = rng.random(count)
        labels[f"m{member}"] = np.select([gaps < 0.15, gaps < 0.2], ["", "unsure"], ANIMALS[odds.argmax(1)])
    write_csv(folder / "labels.csv", labels)
    spam = truth % 2
    chances = 1 / (1 + np.exp(rng.normal(0.7 - 1.4 * spam, 1, (3, count))))
    members = dict(zip(["forest", "svm", "net"], chances.round(3), strict=True))
    write_csv(folder / "binary.csv", {"id": ids, "label": np.array(["ham", "spam"])[spam], **members})


def write_scores(folder, rng, count):
    people = np.array(numbered("p", count))
    probes = np.repeat(np.arange(count), 20)
    references = (probes + np.tile(np.arange(20), count)) % count
    listed = rng.random(len(probes)) < min(1, count / 40)
    listed |= probes == references
    trials = {"probe": people[probes[listed]], "reference": people[references[listed]]}
    for matcher, (separation, scale) in {"face": (2.2, 1), "finger": (2.1, 20), "iris": (2, -0.1)}.items():
        scores = (scale * (rng.normal(size=(count, count)) + separation * np.eye(count)) + 1).round(3)
        if matcher == "finger":
            scores[3] = np.nan  # A failure to acquire.
        write_csv(
            folder / "searches" / f"{matcher}.csv", {"": people, **dict(zip(people, scores.T, strict=True))}
        )
        trials[matcher] = scores[probes[listed], references[listed]]
    write_csv(folder / "trials.csv", trials)


def write_inputs():
    sys.path.insert(0, str(HERE.parent))
    import drawings

    rng, old, new, users = np.random.default_rng(0), Path("inputs"), Path("new"), np.array(numbered("u", 24))
    write_views(old / "features", rng, ANIMALS, np.arange(120) % 4, 2, group=np.arange(120) // 3)
    write_views(new / "features", rng, ANIMALS, np.arange(30) % 4, 2)
    write_views(old / "templates", rng, users, np.arange(80) % 20, 0.8)
    write_views(new / "templates", rng, users, np.arange(48) % 24, 0.8)
    write_outputs(old, rng, 800)
    write_outputs(new, rng, 60)
    write_scores(old, rng, 100)
    write_scores(new, rng, 24)
    for name, draw, n_shots in [("palms", drawings.palm, 4), ("eyes", drawings.eye, 2)]:
        drawings.write_folder(old / name, draw, range(4), range(n_shots))
        drawings.write_folder(new / name, draw, range(2, 5), [9])
        (new / name / "002" / "empty.png").touch()


def polyfuse(command):
    print(command)
    with contextlib.redirect_stdout(io.StringIO()):
        if main(command.split()):
            sys.exit(1)


def write_outputs_of_the_release():
    for name, source in STORES.items():
        polyfuse(f"ingest {source} -o stores/{name}")
    polyfuse("ingest features inputs/features -o stores/appended --ignore group")
    polyfuse("ingest features new/features -o stores/appended --append")
    polyfuse("diversity stores/outputs -o diversity")
    new = {name: source.split()[1].replace("inputs/", "new/") for name, source in STORES.items()}
    for name, (store, options) in FUSERS.items():
        polyfuse(f"evaluate stores/{store} --replicates 10 {options} -o runs/{name}")
    for name, (store, options) in GALLERIES.items():
        polyfuse(f"identify stores/{store} {new[store]} {options} -o runs/{name}")
    cases = {name: new[store] for name, (store, _) in (FUSERS | GALLERIES).items()}
    for name, data in cases.items():
        polyfuse(f"apply runs/{name} {data} -o answers/{name}.csv")
    for name in ("features", "searches-logistic", "trials-logistic", "gallery"):
        for ending in ("csv.gz", "parquet", "zarr"):
            polyfuse(f"apply runs/{name} {cases[name]} -o decisions/{name}.{ending}")
    Path("cases.json").write_text(json.dumps(cases, indent=1))


def forget_the_machine():
    for path in Path().rglob("summary.json"):
        summary = json.loads(path.read_text())
        summary["execution"]["scheduler"] = None
        path.write_text(json.dumps(summary, indent=1))


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_inputs()
        write_outputs_of_the_release()
        forget_the_machine()
        with tarfile.open(HERE / f"{version('polyfuse')}.tar.xz", "w:xz", preset=9) as archive:
            # The stores stand for the images that they were made from, which are large.
            archive.add(
                ".", filter=lambda e: None if e.name in ("./inputs/eyes", "./inputs/palms") else anonymous(e)
            )
