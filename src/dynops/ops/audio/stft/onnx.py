"""The STFT in ONNX."""

from dynops.ops.audio.framing.onnx import spectra as STFT  # noqa: F401
