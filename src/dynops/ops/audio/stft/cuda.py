"""The STFT on a GPU."""

from dynops.core.dtypes import complex_dtype
from dynops.core.operator import Implementation
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.audio.framing.cuda.fused import as_complex
from dynops.ops.audio.framing.cuda.tiling import (
    Results,
    length_checks,
    spectra_tiling,
    staged_launches,
)
from dynops.ops.audio.framing.settings import resolve
from dynops.ops.fourier.cuda.schedule import CHOICES, check_limits
from dynops.runtime.cuda.launch import GpuProperties, GpuTiling, NeedsDense, element_strides


def tile(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties, *, registers: int) -> GpuTiling:
    s, (out,) = resolve(call), outputs
    if not s.return_complex:
        *others, part = element_strides(out)
        if part != 1 or any(stride % 2 for stride in others):
            raise NeedsDense("out")
        out = Spec(out.shape[:-1], complex_dtype(out.dtype), out.strides[:-1])
    target = Results.of(out)._asdict() | {"EPILOGUE": as_complex, "power": 1.0, "OUT_PARTS": 2}
    if call.attributes["strategy"] != "dft":
        return spectra_tiling(s, target, gpu, registers)
    check_limits(s.operator, s.n_fft, s.clips * s.frames)
    launches = staged_launches(s, target, gpu, by_matrix=True)
    return GpuTiling("dft", "it was asked for", [*length_checks(s), *launches])


STFT = Implementation(tile, choices=CHOICES)
