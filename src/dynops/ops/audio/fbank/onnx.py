"""`fbank` in ONNX, as for the other feature operators."""

from dynops.ops.audio.features.onnx import features as FBANK  # noqa: F401
