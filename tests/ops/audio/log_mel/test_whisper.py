"""Whisper's clamp. `features/test_presets.py` compares the preset with Whisper itself."""

import numpy as np
import pytest

import dynops


@pytest.mark.parametrize("n_mels", [80, 128])
def test_whisper_clamps_each_clip_alone(n_mels):
    tone = np.sin(np.arange(16_123) * 0.3, dtype="float32")
    result = dynops.log_mel(
        np.stack([tone, 0 * tone, np.nan * tone]), 16_000, preset="whisper", n_mels=n_mels
    )
    assert result.shape == (3, n_mels, 100)
    assert result[0].max() - result[0].min() == pytest.approx(2)
    assert (result[1] == -1.5).all()
    assert np.isnan(result[2]).all()
