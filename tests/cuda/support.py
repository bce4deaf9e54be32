"""Running a call on the GPU from NumPy arrays, with a poisoned workspace and guarded results."""

import numpy as np
import pytest
import torch
import triton

from dynops.core.operator import Case
from dynops.core.spec import spec_of
from dynops.kit.verify.accuracy import exact_results
from dynops.kit.verify.calls import checked, run_over, same_bits
from dynops.kit.verify.guards import POISON
from dynops.runtime.cpu.arrays import like
from dynops.runtime.devices import gpu_backend
from dynops.runtime.registry import all_built_in
from tests.cuda.emulator import gpu as emulator
from tests.cuda.emulator.library import COMPILER
from tests.support import four_ulp, random

IS_EMULATED = not (triton.knobs.runtime.interpret or torch.cuda.is_available())
if IS_EMULATED and not COMPILER:
    pytest.skip("there is no GPU, and its emulator needs a C compiler", allow_module_level=True)

BACKENDS = emulator.install() if IS_EMULATED else (gpu_backend(),)
BACKEND = BACKENDS[0]
GPU = BACKEND.gpu
HAS_GPU = not GPU.is_interpreted
OPERATORS = {operator.name: operator for operator in all_built_in()}

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="too slow for the emulator, or beyond it")
needs_emulator = pytest.mark.skipif(not IS_EMULATED, reason="it needs the emulator's checks")
needs_interpreter = pytest.mark.skipif(HAS_GPU, reason="it stands in for a test on a GPU")


def on_gpu(*values):
    return pytest.param(*values, marks=needs_gpu)


def tensor(shape, dtype="float32", seed=0):
    return like(torch.empty(0), random(shape, dtype, seed)).to(GPU.device)


def _case(name, inputs, attributes):
    operands = OPERATORS[name].prototype.inputs
    arrays = {
        o.name: x for o, x in zip(operands, inputs, strict=False) if isinstance(x, np.ndarray)
    }
    specs = [spec_of(x) if isinstance(x, np.ndarray) else x for x in inputs]
    return OPERATORS[name], Case(tuple(specs), attributes), arrays


def run(name, *inputs, strided=False, **attributes):
    """Run a call on the current GPU. The emulator must give the same bits in its other order."""
    case, options = _case(name, inputs, attributes), {"strided_outputs": strided}
    options["backend"] = gpu_backend()
    results = run_over(*case, old_workspace=POISON, old_outputs=POISON, **options)
    if IS_EMULATED:
        with emulator.backwards():
            assert same_bits(run_over(*case, **options), results)
    return results[0] if len(results) == 1 else results


def check(name, *inputs, **attributes):
    """Against the operator's own reference, in float64."""
    (operator, case, arrays), results = (
        _case(name, inputs, attributes),
        run(name, *inputs, **attributes),
    )
    exacts = exact_results(operator, checked(operator, case)[0], arrays)
    for result, exact in zip(results if len(exacts) > 1 else [results], exacts, strict=True):
        assert result.shape == exact.shape
        assert operator.measure(result, exact) <= four_ulp(result.dtype)
    return results
