"""Eyes and palms of nobody. Each identity has its own pattern; each shot its own pose, light and noise."""

import numpy as np
from PIL import Image
from scipy import ndimage


def _pattern(identity, shape, sigma):
    pattern = ndimage.gaussian_filter(np.random.default_rng(identity).normal(size=shape), sigma, mode="wrap")
    return pattern / pattern.std()


def _photograph(scene, rng):
    light = rng.uniform(0.7, 1) * np.linspace(1, rng.uniform(0.85, 1.1), scene.shape[1])
    noisy = ndimage.gaussian_filter(scene, 0.7) * light + rng.normal(0, 2, scene.shape)
    return noisy.clip(0, 255).astype(np.uint8)


def eye_with_truth(identity, shot, size=1.0, lid=0.75):
    """Return a close-up, its centre, and the radii of pupil and iris. The upper lid is `lid` radii up."""
    rng = np.random.default_rng([identity, shot])
    centre, iris = np.array([160, 120]) + rng.uniform(-15, 15, 2), size * rng.uniform(85, 95)
    pupil = iris * rng.uniform(0.3, 0.5)
    x, y = np.meshgrid(np.arange(320) - centre[0], np.arange(240) - centre[1])
    radius, angle = np.hypot(x, y), np.arctan2(y, x) + rng.uniform(-0.15, 0.15)
    place = [32 * (radius - pupil) / (iris - pupil), angle * 256 / (2 * np.pi)]
    fibres = ndimage.map_coordinates(_pattern(identity, (32, 256), 2), place, order=1, mode="grid-wrap")
    scene = np.select([radius < pupil, radius < iris], [15, 115 + 14 * fibres], 205)
    scene[y < -lid * iris + 0.2 * x**2 / iris] = 180
    scene[np.hypot(x - pupil / 3, y) < pupil / 6] = 255
    return _photograph(scene, rng), centre, pupil, iris


def eye(identity, shot):
    return eye_with_truth(identity, shot)[0]


def palm(identity, shot):
    rng = np.random.default_rng([identity, shot])
    creases = np.exp(-((_pattern(identity, (160, 160), 7) / 0.2) ** 2))
    scene = ndimage.rotate(
        160 - 35 * creases + 3 * _pattern(identity + 10**6, (160, 160), 2), rng.uniform(-3, 3), reshape=False
    )
    top, left = rng.integers(11, 22, 2)
    return _photograph(scene[top : top + 128, left : left + 128], rng)


def write_folder(folder, draw, identities, shots):
    for identity in identities:
        (folder / f"{identity:03}").mkdir(parents=True)
        for shot in shots:
            Image.fromarray(draw(identity, shot)).save(
                folder / f"{identity:03}" / f"{shot}.png", compress_level=1
            )
    return folder
