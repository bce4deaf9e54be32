import io

import matplotlib
import numpy as np
import pytest

from dynops.cli.io import plot


def overview_of(*blocks):
    overview = plot.Overview()
    for block in blocks:
        overview.add(block)
    return overview


@pytest.mark.parametrize(("hop", "unit"), [(8000, "s"), (8000 * 60, "min"), (8000 * 3600, "h")])
def test_labels_and_a_title_that_stays_text(hop, unit):
    file, title = io.BytesIO(), r"$\nosuch{a}_$ 声.wav"
    scale = plot.Scale(0, hop, 8000, np.arange(5) / 8)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plot.draw(overview_of(np.ones((2, 5, 9))), scale, title, file, ".svg")
    for text in (f"Time ({unit})", "Frequency (Hz)", "dB", "Channel 2", ">4000<", ">8<", title):
        assert text in file.getvalue().decode()


def test_a_long_recording_is_averaged_however_it_is_cut():
    power = np.random.default_rng(0).uniform(0.1, 1, (3, 10_003))
    means = np.stack([power[:, start : start + 8].mean(1) for start in range(0, 10_003, 8)], 1)
    levels = overview_of(*np.split(power, [1, 1, 1999, 2001, 9000], 1)).decibels()
    np.testing.assert_allclose(levels[0], 10 * np.log10(means / means.max()), atol=1e-9)


def test_a_thin_line_survives_shrinking():
    power = np.full((3000, 2), 0.01)
    power[1500] = 1
    (levels,) = overview_of(power).decibels()
    assert np.argwhere(levels == 0).tolist() == [[plot.MAX_ROWS // 2, 0], [plot.MAX_ROWS // 2, 1]]
    assert levels.min() == pytest.approx(-20)


def test_silence_is_the_darkest_level():
    np.testing.assert_allclose(overview_of(np.zeros((3, 3))).decibels(), -plot.RANGE_DB)
