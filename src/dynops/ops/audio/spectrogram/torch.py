"""The spectrogram under PyTorch."""

from dynops.bindings.torch.binding import Backward, Gradients
from dynops.core.operator import Derivative
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.features.torch import recomputed_spectra, through_levels
from dynops.ops.audio.framing.torch import through_stft


def backward(given: Backward) -> Gradients:
    f, levels = resolve(given.call), given.outputs[0] if given.outputs else None
    grad = given.grads[0]
    if 0 not in grad.shape:
        grad = through_levels(recomputed_spectra(f.stft, *given.inputs), levels, f.power, grad)
    return through_stft(f.stft, given.inputs, grad, given.needs)


SPECTROGRAM = Derivative(
    backward, lambda attributes: attributes["power"] not in (2, None), ("x", "lengths")
)
