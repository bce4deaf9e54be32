"""Diffusion tensors fitted to an MRI scan, and their colour map of anisotropy.

Water moves most freely along nerve fibres. A scan with the gradient g measures the signal
S0 exp(-g D g), so its logarithm is linear in the tensor D. The functions are written for one voxel.

    python examples/diffusion_tensors.py map.png
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import dynops

ENTRIES = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])  # where D is among the coefficients
SIGNATURE = "(g),(g,7)->(),(3)"
NOISE = 0.02  # as a share of S0


def design_matrix(directions=30, baselines=2):
    """Give a row for each scan: gradients on a spiral over half a sphere, and then none."""
    z = (np.arange(directions) + 0.5) / directions
    turn = np.arange(directions) * np.pi * (3 - np.sqrt(5))
    x, y = np.sqrt(1 - z**2) * [np.cos(turn), np.sin(turn)]
    products = np.column_stack([x * x, y * y, z * z, 2 * x * y, 2 * x * z, 2 * y * z])
    decays = np.vstack([-products, np.zeros((baselines, 6))])
    return np.column_stack([decays, np.ones(len(decays))])  # the last coefficient is log S0


def anisotropy(coefficients):
    """Give a tensor's fractional anisotropy, from 0 to 1, and the direction of its fibres."""
    values, vectors = np.linalg.eigh(coefficients[ENTRIES])
    spread = np.linalg.norm(values - values.mean()) / np.linalg.norm(values)
    return 1.5**0.5 * spread, vectors[:, -1]


@dynops.vectorize(signature=SIGNATURE)
def ordinary_fit(signals, design):
    """Fit by least squares. All voxels share the matrix, so it is factored once."""
    return anisotropy(np.linalg.lstsq(design, np.log(signals), rcond=None)[0])


@dynops.vectorize(signature=SIGNATURE)
def weighted_fit(signals, design):
    """Fit again with less weight on the faint signals, whose logarithms are noisier."""
    logs = np.log(signals)
    weights = np.exp(design @ np.linalg.lstsq(design, logs, rcond=None)[0])
    return anisotropy(np.linalg.lstsq(weights[:, None] * design, weights * logs, rcond=None)[0])


def phantom(side):
    """Draw a slice of a brain: where it is, and its fibres, as vectors no longer than 1."""
    y, x = np.mgrid[1 : -1 : side * 1j, -1 : 1 : side * 1j]
    fibres = np.zeros((side, side, 3))

    def bundle(distance, width, *direction):
        along = np.stack(np.broadcast_arrays(*direction), axis=-1)
        density = np.exp(-((distance / width) ** 4))
        is_denser = density > np.linalg.norm(fibres, axis=-1)
        unit = along / np.linalg.norm(along, axis=-1, keepdims=True)
        fibres[is_denser] = (density[..., None] * unit)[is_denser]

    def arc(centre_x, centre_y, radius, width, facing, reach):
        offset = x - centre_x + 1j * (y - centre_y)
        past_the_end = np.maximum(abs(np.angle(offset / facing)) - reach, 0) * radius
        distance = np.hypot(abs(offset) - radius, past_the_end / 2)
        bundle(distance, width, -offset.imag, offset.real, 0)

    arc(0, 0.62, 0.28, 0.06, -1j, 1.6)  # the corpus callosum joins the two halves, in front
    arc(0, -0.6, 0.3, 0.07, 1j, 1.7)  # and behind
    for sign in (-1, 1):
        arc(sign * 1.3, 0, 0.86, 0.045, -sign, 0.5)  # from front to back
        bundle(np.hypot(2 * (x - sign * (0.2 + y**2)), y), 0.2, 0.2 * sign, y, 1)  # to the spine
        for angle in np.linspace(-0.8, 0.8, 6):  # between neighbouring folds of the cortex
            outward = sign * np.cos(angle) + 1j * np.sin(angle)
            arc(0.73 * outward.real, 0.9 * outward.imag, 0.1, 0.02, -outward, 1.4)
    return np.hypot(x / 0.78, y / 0.96) < 1, fibres


def scan(rng, fibres, design):
    """Simulate the signals of voxels with those fibres. The noise is that of a magnitude."""
    outer = fibres[:, :, None] * fibres[:, None, :]
    across = 0.8 - 0.45 * (fibres**2).sum(axis=1)  # in square micrometres per millisecond
    tensors = across[:, None, None] * np.eye(3) + 1.35 * outer
    clean = np.exp(tensors[:, [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]] @ design[:, :6].T)
    real, imaginary = NOISE * rng.standard_normal((2, *clean.shape))
    return np.hypot(clean + real, imaginary)


def draw(inside, fractions, directions, path):
    colours = np.zeros((*inside.shape, 3))
    colours[inside] = 0.12 + 0.88 * fractions[:, None] * abs(directions)  # grey without fibres
    figure = Figure(figsize=(4, 4.3), facecolor="black")
    panel = figure.add_axes((0, 0.3 / 4.3, 1, 4 / 4.3))
    panel.imshow(colours, interpolation="nearest")
    panel.set_axis_off()
    key = {"left to right": "#ff5555", "front to back": "#44dd44", "head to foot": "#7788ff"}
    for place, (text, colour) in zip((0.2, 0.5, 0.8), key.items(), strict=True):
        figure.text(place, 0.03, text, color=colour, horizontalalignment="center")
    figure.savefig(path, dpi=100)


def main(path):
    inside, fibres = phantom(200)
    fibres, design = fibres[inside], design_matrix()
    signals = scan(np.random.default_rng(0), fibres, design)
    in_bundles = np.linalg.norm(fibres, axis=1) > 0.99
    for name, fit in {"ordinary": ordinary_fit, "weighted": weighted_fit}.items():
        fractions, directions = fit(signals, design)
        by_numpy, _ = np.vectorize(fit.__wrapped__, signature=SIGNATURE)(signals[::20], design)
        sines = np.linalg.norm(np.cross(directions, fibres)[in_bundles], axis=1)
        print(
            f"{name} fit: the bundles have an anisotropy of {fractions[in_bundles].mean():.3f}, "
            f"and point within {np.degrees(np.arcsin(sines)).mean():.2f} degrees of the truth; "
            f"NumPy differs by {abs(fractions[::20] - by_numpy).max():.1e}"
        )
    draw(inside, fractions, directions, path)


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "diffusion_tensors.png")
