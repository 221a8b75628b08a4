"""polyfuse's image pipelines, step for step, in plain scikit-image, SciPy and NumPy: the peer to time."""

import numpy as np
from scipy import ndimage
from scipy.fft import dctn
from skimage import filters, measure, morphology, transform

RAYS = [(0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)]
ROUND = np.arange(64) * np.pi / 32


def blur(image, sigma):
    return filters.gaussian(image, sigma, mode="reflect")


def retinal(image, sigma):
    return (image + 0.02) / (image + 0.02 + blur(image + 0.02, sigma))


def sample(image, x, y):
    return ndimage.map_coordinates(image, [y, x], order=1, mode="nearest")


def shrink(image, scale):
    if scale >= 1:
        return image
    return transform.resize_local_mean(image, [round(side * scale) for side in image.shape])


def sobel(image):
    return filters.sobel(image, axis=1), filters.sobel(image, axis=0)


def cgd(image):
    dx, dy = sobel(image)
    y, x = np.indices(image.shape)
    block = 4 * (4 * y // image.shape[0]) + 4 * x // image.shape[1]
    direction = np.rint(np.arctan2(dy, dx) * 8 / np.pi).astype(int) % 16
    sums = (
        np.bincount((16 * block + direction).ravel(), np.hypot(dx, dy).ravel(), 256).reshape(16, 16) + 1e-12
    )
    return (sums / sums.sum(axis=1, keepdims=True)).ravel()


def ddd(white):
    height, width = white.shape
    steps = np.ones((8, height, width), np.int16)
    for ray, (down, right) in enumerate(RAYS):
        going = np.ones_like(white)
        for step in range(1, min(height, width)):
            going &= np.roll(white, (-step * down, -step * right), (0, 1)) == white
            if not going.any():
                break
            steps[ray] += going
    blocks = np.concatenate([steps * white, steps * ~white]).reshape(16, 4, height // 4, 4, width // 4)
    return blocks.mean(axis=(2, 4)).transpose(1, 2, 0).ravel()


def palm(image):
    image = image / image.max()
    large = retinal(transform.resize(image, (144, 144), mode="edge"), 6)
    spectra = dctn(large.reshape(12, 12, 12, 12).swapaxes(1, 2), axes=(2, 3), norm="ortho")
    small = retinal(transform.resize_local_mean(image, (64, 64)), 4)
    y, x = np.mgrid[-7:8, -7:8]
    responses = []
    for angle in np.arange(6) * np.pi / 6:
        across, along = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
        envelope = np.exp(-(across**2 + (0.8 * along) ** 2) / 8)
        wave = envelope * np.cos(2 * np.pi * across / 5.5)
        responses.append(ndimage.correlate(small, wave - envelope * wave.sum() / envelope.sum()))
    return {
        "blocks": spectra[..., :6, :6].reshape(144, 36)[:, 1:].std(axis=1),
        "lines": np.argmin(responses, axis=0).ravel() + 1,
    }


def rise(profiles, span):
    return ndimage.correlate1d(profiles, np.repeat([-1, 0, 1], [span, 1, span]) / span, mode="nearest")


def rays(image, centre, angles, radii):
    return sample(
        image, centre[0] + np.outer(np.cos(angles), radii), centre[1] + np.outer(np.sin(angles), radii)
    )


def strongest(edges, bends, favour=1):
    margin = abs(bends).max()
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(edges, ((0, 0), (margin, margin))), edges.shape[1], 1
    )
    means = (windows[np.arange(len(edges)), bends + margin].mean(axis=1).T * favour).T
    return means.max(), *np.unravel_index(means.argmax(), means.shape)


def circle(edges, centre, angles, radii, moves, pull=0):
    bends = np.rint(moves @ [np.cos(angles), np.sin(angles)] / (radii[1] - radii[0])).astype(int)
    strength, move, radius = strongest(edges, bends, 1 - pull * np.hypot(*moves.T) / abs(moves).max())
    return strength, centre + moves[move], radii[radius]


def grid(across, down):
    return np.mgrid[-1 : 1 : across * 1j, -1 : 1 : down * 1j].reshape(2, -1).T


def waves(angles):
    return np.column_stack(
        [angles**0, np.cos(angles), np.sin(angles), np.cos(2 * angles), np.sin(2 * angles)]
    )


def dark_discs(image):
    half = morphology.opening(image, morphology.footprint_rectangle((7, 7), decomposition="separable"))[
        ::2, ::2
    ]
    discs = []
    for level in (0.05, 0.15, 0.3, 0.5):
        bright = half >= half.min() + level * (np.median(half[::2, ::2]) - half.min())
        regions = measure.label(np.pad(bright, 1, constant_values=True), connectivity=1)
        room = ndimage.distance_transform_edt(
            (regions == 0) | (np.bincount(regions.ravel()) < 0.01 * half.size)[regions]
        )
        y, x = np.ogrid[: room.shape[0], : room.shape[1]]
        for _ in range(5):
            row, column = np.unravel_index(room.argmax(), room.shape)
            centre, radius = 2.0 * np.array([column - 1, row - 1]), 2 * room[row, column]
            room[(y - row) ** 2 + (x - column) ** 2 <= int(0.75 * radius) ** 2] = 0
            if radius >= 5 and all(np.hypot(*(centre - c)) + abs(radius - r) >= 0.25 * r for c, r in discs):
                discs.append((centre, radius))
    return discs


def pupil(image):
    smooth = blur(image, 1)
    lit = np.log(smooth + 0.2 * smooth.mean())

    def fit(centre, radius, play):
        radii = radius * (1 + play * np.linspace(-1.5, 2.5, 33))
        edges = rise(rays(lit, centre, ROUND, radii), 2)
        return circle(np.sign(edges) * abs(edges) ** 0.5, centre, ROUND, radii, grid(9, 9) * radius * play)

    _, centre, radius = max((fit(*disc, 0.3) for disc in dark_discs(image)), key=lambda found: found[0])
    _, centre, radius = fit(centre, radius, 0.15)
    shares = np.linspace(-0.2, 0.2, 41)
    edges = rise(rays(smooth, centre, ROUND, radius * (1 + shares)), 3)
    found = shares[edges.argmax(axis=1)]
    clarity = (edges.max(axis=1) / np.median(edges.max(axis=1))).clip(0, 1)
    basis, terms = waves(ROUND), np.zeros(5)
    for tolerance in (0.08, 0.04, 0.03):
        weighted = basis.T * clarity / (1 + ((found - basis @ terms) / tolerance) ** 4)
        terms = np.linalg.solve(weighted @ basis + np.eye(5), weighted @ found)
    return centre + radius * terms[1:3], radius * (1 + terms[0]), terms[3:]


def iris(image):
    """For images of 320 x 240, which need no resizing first."""
    image = image / image.max()
    inner_centre, inner, stretch = pupil(image)
    bare = filters.median(morphology.closing(image, np.ones((3, 3))), np.ones((5, 5)))
    sides, largest = ROUND[(np.sin(ROUND) > -0.4) & (np.sin(ROUND) < 0.75)], min(5 * inner, 192)
    radii = np.arange(1.3 * inner, max(largest, 2 * inner))
    edges = rise(np.log(rays(bare, inner_centre, sides, radii) + 0.2 * bare.mean()), 6)
    edges -= np.median(edges, axis=1, keepdims=True)
    limit, moves = 2 * np.percentile(abs(edges), 75), grid(15, 11) * (1, 0.7) * (0.1 * inner + 0.05 * largest)
    _, centre, outer = circle(
        edges.clip(-limit, limit) + 0.03 * edges, inner_centre, sides, radii, moves, 0.15
    )

    basis = waves(np.arange(256) * np.pi / 128)
    start = (inner_centre + inner * (1 + basis[:, 3:] @ stretch)[:, None] * basis[:, 1:3]).T[:, None]
    x, y = start + np.linspace(0.04, 0.9, 32)[:, None] * ((centre + outer * basis[:, 1:3]).T[:, None] - start)
    scale = min(64 / outer, 1)
    mesh = sample(shrink(image, scale), (x + 0.5) * scale - 0.5, (y + 0.5) * scale - 0.5)
    visible = (x >= 0) & (y >= 0) & (x <= 319) & (y <= 239)
    across, heights = np.meshgrid(np.linspace(-1, 1, 33), np.arange(0, 1.3, 1 / 48), indexing="ij")
    shapes = (grid(9, 13) * (0.2, 0.3) + (0.2, 0)) @ [across[:, 0] ** 2, across[:, 0]]
    for outwards, nearest, signs in ((-1, 0.15, (1, -1)), (1, 0.5, (1,))):
        xs, ys = centre[0] + outer * across, centre[1] + outwards * outer * heights
        edges = rise(sample(bare, xs, ys), 3) * (np.hypot(across, heights) < 0.92) * (heights > nearest)
        edges *= np.hypot(xs - inner_centre[0], ys - inner_centre[1]) > inner + 0.16 * outer
        strength, shape, place = max(
            strongest(sign * edges, np.rint(-48 * shapes).astype(int)) for sign in signs
        )
        if strength > 0.03:
            visible &= outwards * (y - centre[1]) / outer < np.interp(
                x, xs[:, 0], place / 48 - shapes[shape] - 0.05
            )
    low, usual, high = np.percentile(mesh[visible], [25, 50, 75])
    adapted = retinal(blur(mesh, 1), 8)
    code = iris_code(mesh, 1.0 * (visible & (abs(mesh - usual) < 2.6 * (high - low))))
    return {"cgd": cgd(adapted), "ddd": ddd(adapted > 0.5), "code": code}


def iris_code(mesh, shows):
    offsets = np.arange(-18, 19)
    envelope = np.exp(-(offsets**2) / 72) / np.exp(-(offsets**2) / 72).sum()

    def filtered(values, taps=envelope):
        return ndimage.correlate1d(values, taps, mode="wrap")

    texture = shows * (mesh - filtered(mesh * shows) / (filtered(shows) + 1e-6))
    response = filtered(texture[::2] + texture[1::2], envelope * np.exp(-1j * np.pi * offsets / 9))
    sure = filtered(shows[::2] + shows[1::2]) > 1.2
    sure &= abs(response) > np.percentile(abs(response[sure]), 20)
    return (sure * (np.angle(response) // (np.pi / 2) % 4 + 1)).ravel()


def pupil_in_face(face, usual):
    left, top = np.rint(usual).astype(int) - 21
    region = blur(face[top : top + 43, left : left + 43], 1)
    dx, dy = sobel(region)
    strength, (y, x) = np.hypot(dx, dy), np.indices(region.shape, np.float32)
    strong = strength > np.percentile(strength, 60)
    right, down = x[strong] - x[..., None], y[strong] - y[..., None]
    squares = right**2 + down**2
    outward = np.maximum(right * (dx / strength)[strong] + down * (dy / strength)[strong], 0)
    votes = (outward**2 / np.maximum(squares, 1) * (squares <= 24**2)).sum(axis=2)
    votes *= (region.max() - region) * np.exp(-((x - 21) ** 2 + (y - 21) ** 2) / (2 * 7.68**2))
    row, column = np.unravel_index(votes.argmax(), votes.shape)
    votes *= (votes > 0.8 * votes.max()) & (np.hypot(x - column, y - row) < 4)
    return np.add(ndimage.center_of_mass(votes)[::-1], (left, top))


def eyes_in_face(image, left, top, size):
    scale = min(128 / size, 1)
    small = shrink(image, scale)

    def look(points):
        return sample(small, *np.moveaxis((points + 0.5) * scale - 0.5, -1, 0))

    def unzoomed(points):
        return np.add((points + 0.5) * size / 128 - 0.5, (left, top))

    face = retinal(look(unzoomed(np.indices((128, 128)).T)), 10)
    pupils = unzoomed(np.array([pupil_in_face(face, (128 * x, 128 * 0.39)) for x in (0.31, 0.69)]))
    (across, down), features = 1.5 * (pupils[1] - pupils[0]), {}
    for side, centre in zip(("left", "right"), pupils, strict=True):
        region = retinal(
            look(centre + (np.indices((48, 48)).T - 23.5) / 48 @ [[across, down], [-down, across]]), 6
        )
        features |= {f"{side}-cgd": cgd(region), f"{side}-ddd": ddd(region > 0.5)}
    return features
