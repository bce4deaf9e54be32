import io

import matplotlib
import numpy as np
import pytest

from dynops.cli import plot


def test_labels_and_a_title_that_stays_text():
    file, title = io.BytesIO(), r"$\nosuch{a}_$ 声.wav"
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plot.draw(np.ones((2, 5, 9), "complex64"), plot.Scale(0, 1, 1000), title, file, ".svg")
    for text in ("Time (s)", "Frequency (Hz)", "dB", "Channel 2", ">4000<", ">8<", title):
        assert text in file.getvalue().decode()


def test_a_click_survives_shrinking():
    spectra = np.full((3000, 10_000), 0.1, "complex64")
    spectra[1500, 7500] = 1j
    levels = plot.decibels(spectra)
    assert levels.shape == (plot.MAX_BINS, plot.MAX_FRAMES)
    assert np.argwhere(levels == 0).tolist() == [[plot.MAX_BINS // 2, plot.MAX_FRAMES * 3 // 4]]
    assert levels.min() == pytest.approx(-20)


def test_silence_is_the_darkest_level():
    np.testing.assert_allclose(plot.decibels(np.zeros((3, 3), "complex64")), -plot.RANGE_DB)
