"""`identify` on 600 palms x 10 images, with 6,000 probes: 100 real palms, each turned and mirrored.

Usage: coded_gallery.py [RELEASE], with the real data in POLYFUSE_DATA. RELEASE is the command of 0.1.0, which
takes so long that it runs on two parts of the probes. Its time for all is read off the line through them.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import HEADER, POLYFUSE, row
from PIL import Image

TURNS = [
    None,
    *(
        Image.Transpose[name]
        for name in ("ROTATE_90", "ROTATE_180", "ROTATE_270", "FLIP_LEFT_RIGHT", "FLIP_TOP_BOTTOM")
    ),
]
N_PROBES, PARTS = 6000, (128, 384)


def turned(session, folder, count=N_PROBES):
    files = sorted(Path(os.environ["POLYFUSE_DATA"], "palm", session).glob("*/*.jpg"))
    for number in np.random.default_rng(0).permutation(len(files) * len(TURNS))[:count]:
        file, turn = files[number // len(TURNS)], number % len(TURNS)
        (palm := folder / f"{file.parent.name}-{turn}").mkdir(parents=True, exist_ok=True)
        image = Image.open(file)
        (image.transpose(TURNS[turn]) if turn else image).save(palm / file.name, quality=95)
    return folder


def identify(command, gallery, probes):
    """Return the CPU seconds of the whole command, and its rank-1."""
    run, before = probes.with_suffix(".run"), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(
        [*command, "identify", gallery, probes, "--kind", "palm", "-o", run], check=True, capture_output=True
    )
    spent = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return spent, json.loads((run / "summary.json").read_text())["estimate"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        gallery = turned("session1", Path(name, "gallery"))
        ours, accuracy = identify(POLYFUSE, gallery, turned("session2", Path(name, "probes")))
        print(f"{ours:.1f} CPU seconds, rank-1 {accuracy:.2%}", flush=True)
        if release := sys.argv[1:]:
            parts = [identify(release, gallery, turned("session2", Path(name, f"part{n}"), n)) for n in PARTS]
            print(f"The release's seconds and rank-1 on {PARTS} probes: {parts}\n{HEADER}")
            theirs = np.polyval(np.polyfit(PARTS, [spent for spent, _ in parts], 1), N_PROBES)
            row("`identify`, 600 palms x 10, 6,000 probes", ours, "0.1.0, extrapolated", theirs, 20)
