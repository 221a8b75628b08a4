"""One-to-many search beside faiss, the whole commands, and a million identities under a memory limit."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
import psutil
from harness import HEADER, POLYFUSE, row, seconds

from polyfuse.core import Gallery
from polyfuse.storage.folder import Folder
from polyfuse.storage.store import write_store

WIDTH, PROBES = 144, 1000


def population(n_users, per_user, noise, *, correlated=False, n_probes=PROBES):
    """Return templates[user, template, feature], probes and their users."""
    rng = np.random.default_rng(0)
    users = rng.standard_normal((n_users, 1, WIDTH), np.float32)
    mates = rng.choice(n_users, n_probes)
    templates = users + noise * rng.standard_normal((n_users, per_user, WIDTH), np.float32)
    probes = users[mates, 0] + noise * rng.standard_normal((n_probes, WIDTH), np.float32)
    if correlated:
        mix = (np.linalg.qr(rng.standard_normal((WIDTH, WIDTH)))[0] / np.arange(1, WIDTH + 1) ** 0.5).T
        templates, probes = templates @ mix.astype(np.float32), probes @ mix.astype(np.float32)
    return templates, probes, mates


def beside_faiss(name, per_user, noise, correlated=False):
    """Both list ten candidates. faiss gets each user's mean template: its best and smallest gallery."""
    templates, probes, mates = population(100_000, per_user, noise, correlated=correlated)
    flat, labels = templates.reshape(-1, WIDTH), np.repeat(np.arange(len(templates)), per_user)

    def index():
        built = faiss.IndexFlatL2(WIDTH)
        built.add(templates.mean(1) if per_user > 1 else flat)
        return built

    their_enrolment, theirs = seconds(index)
    their_search, (_, their_labels) = seconds(lambda: theirs.search(probes, 10))
    enrolment, gallery = seconds(lambda: Gallery(flat, labels))
    search, found = seconds(lambda: gallery.search(probes, 10))
    ours, peer = (found.labels[:, 0] == mates).mean(), (their_labels[:, 0] == mates).mean()
    assert ours >= peer - 0.00101, (name, ours, peer)
    job = f"1:N search, 100k identities, {name} (rank-1 {ours:.1%}, faiss {peer:.1%})"
    row(job, search, "faiss `IndexFlatL2`", their_search, 2)
    row("the same, with enrolment", enrolment + search, "faiss", their_enrolment + their_search, 2)


def save(folder, features, labels=None, names=None):
    with write_store(Folder.at(folder)) as writer:
        writer.put("features_0", features, ["sample", "feature_0"])
        writer.put("feature_0", np.arange(WIDTH).astype(str), ["feature_0"])
        usual = np.arange(0 if labels is None else labels.max() + 1)
        writer.put("class", usual if names is None else names, ["class"])
        if labels is not None:
            writer.put("truth", labels.astype(np.int32), ["sample"])
        writer.publish("features", views=[{"name": "features", "width": WIDTH, "distance": "euclidean"}])
    return folder


def watched(command):
    """Return a process's wall time and peak memory. It holds the scheduler and the worker too."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.02)
    assert process.returncode == 0
    return time.perf_counter() - start, peak


def commands(n_users, per_user, all_rules):
    templates, probes, mates = population(n_users, per_user, 0.7)
    with tempfile.TemporaryDirectory() as name:
        home, size = Path(name), f"{n_users:,} x {per_user}"
        gallery = save(
            home / "gallery", templates.reshape(-1, WIDTH), np.repeat(np.arange(n_users), per_user)
        )
        del templates
        labelled, one = save(home / "probes", probes, mates), save(home / "one", probes[:1])
        newcomer = save(home / "newcomer", -probes[:1], np.zeros(1), np.array([n_users]))
        identify = [
            *POLYFUSE,
            "identify",
            gallery,
            labelled,
            "-o",
            home / "run",
            "--overwrite",
            "--workers",
            2,
        ]
        apply = [*POLYFUSE, "apply", "-o", home / "out.csv", "--overwrite", "--workers", 2, home / "run"]
        jobs = {
            **({"`identify`, every rule and the sweeps": identify} if all_rules else {}),
            "`identify --rules robust-windows`": [*identify, "--rules", "robust-windows"],
            "`apply`, one probe": [*apply, one],
            "`enrol`, one user": [*POLYFUSE, "enrol", home / "run", newcomer, "--workers", 2],
            f"`apply`, {PROBES:,} probes": [*apply, labelled],
        }
        for job, command in jobs.items():
            wall, peak = watched(command)
            print(f"| {job} | {size} | {wall:.1f} | {peak / 1e9:.2f} |", flush=True)
            assert peak < 2e9
        with (home / "out.csv").open() as file:
            hits = np.array([int(line["nearest"]) for line in csv.DictReader(file)]) == mates
        assert hits.mean() == json.loads((home / "run/summary.json").read_text())["estimate"] > 0.9


def one_at_a_time(n_users):
    templates, probes, _ = population(n_users, 1, 0.7)
    gallery, index = Gallery(templates[:, 0], np.arange(n_users)), faiss.IndexFlatL2(WIDTH)
    index.add(templates[:, 0])
    ours, found = seconds(lambda: gallery.search(probes[:1]), 0.5)
    theirs, (_, labels) = seconds(lambda: index.search(probes[:1], 10), 0.5)
    assert found.labels[0, 0] == labels[0, 0]
    row(f"`Gallery.search`, one probe, {n_users:,} identities", ours, "faiss", theirs, 2)


def one_more_user(n_users):
    templates, probes, _ = population(n_users, 1, 0.7)
    gallery, newcomers = Gallery(templates[:, 0], np.arange(n_users)), enumerate(-probes[:, None], n_users)

    def enrol():
        label, template = next(newcomers)
        gallery.enrol(template, [label])

    search, _ = seconds(lambda: gallery.search(probes[:1]), 0.5)
    adding, _ = seconds(enrol, 0.5)
    assert gallery.search(-probes[:1]).labels[0, 0] == n_users
    row(f"`Gallery.enrol`, one user, {n_users:,} identities", adding, "a search for one probe", search, 0.5)


if __name__ == "__main__":
    faiss.omp_set_num_threads(1)
    print(HEADER)
    beside_faiss("easy", 1, 0.4)
    beside_faiss("hard", 1, 1.2)
    beside_faiss("hard and correlated", 1, 0.6, correlated=True)
    beside_faiss("hard, 3 templates each", 3, 1.5)
    one_at_a_time(100_000)
    if "--quick" not in sys.argv:
        one_more_user(1_000_000)
        print("\n| Command | Identities x templates | Wall, s | Peak memory, GB |\n|---|---|---|---|")
        commands(700, 5, all_rules=True)
        commands(60_000, 2, all_rules=True)
        commands(1_000_000, 1, all_rules=False)
