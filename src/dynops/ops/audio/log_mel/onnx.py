"""`log_mel` in ONNX, as for the other feature operators."""

from dynops.ops.audio.features.onnx import features as LOG_MEL  # noqa: F401
