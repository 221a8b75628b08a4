"""Feature extraction per image, beside the same steps in plain scikit-image and NumPy.

It takes real eyes, palms and faces from POLYFUSE_DATA where that is set, and drawn ones otherwise.
"""

import os
import sys
from pathlib import Path

import cv2
import numpy as np
import plain_images as plain
from harness import HEADER, row, seconds
from skimage.data import astronaut

from polyfuse.core.features import face, iris, palm
from polyfuse.core.features.directions import distance_distribution, gradient_distribution
from polyfuse.core.features.filters import gradient, normalised
from polyfuse.storage.formats.images import find_images, read_image


def real(folder):
    files, _ = find_images(Path(os.environ["POLYFUSE_DATA"], folder))
    return [read_image(file.path).brightness for file in files[:: len(files) // 12]]


def samples():
    if "POLYFUSE_DATA" in os.environ:
        return real("iris"), real("palm/session1"), real("faces-bioid")
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import drawings

    eyes, palms = (
        [draw(who, 0).astype(np.float32) for who in range(12)] for draw in (drawings.eye, drawings.palm)
    )
    return eyes, palms, [astronaut().mean(axis=2)]


def compare(job, ours, theirs, inputs, least_correlation):
    """The libraries interpolate differently, so whole pipelines agree closely but not to the last bit."""
    our_time, our_views = seconds(lambda: [ours(*arguments) for arguments in inputs])
    their_time, their_views = seconds(lambda: [theirs(*arguments) for arguments in inputs])
    for name in our_views[0]:
        alike = np.median(
            [np.corrcoef(a[name], b[name])[0, 1] for a, b in zip(our_views, their_views, strict=True)]
        )
        assert alike >= least_correlation, f"{job}: {name} correlates {alike:.4f} with the peer's"
    row(job, our_time / len(inputs), "scikit-image and NumPy", their_time / len(inputs), 2)


def features_of(extract):
    return lambda *arguments: extract(*arguments).features


def main():
    cv2.setNumThreads(0)
    eyes, palms, faces = samples()
    meshes = [(plain.retinal(normalised(eye)[100:132, :256], 8),) for eye in eyes]
    boxes = [(image, *face.find_face(image)) for image in map(normalised, faces)]
    print(HEADER)
    compare(
        "CGD and DDD of a 32 x 256 mesh",
        lambda mesh: {
            "cgd": gradient_distribution(*gradient(mesh)),
            "ddd": distance_distribution(mesh > 0.5),
        },
        lambda mesh: {"cgd": plain.cgd(mesh), "ddd": plain.ddd(mesh > 0.5)},
        meshes,
        0.99999,
    )
    compare("Iris, outlines and three views", features_of(iris.extract), plain.iris, list(zip(eyes)), 0.9)
    compare("Palm, two views", features_of(palm.extract), plain.palm, list(zip(palms)), 0.99)
    compare(
        "Face, from its box to four views", features_of(face.describe_eyes), plain.eyes_in_face, boxes, 0.99
    )


if __name__ == "__main__":
    main()
