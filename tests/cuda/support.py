"""Running a call's GPU kernels on NumPy arrays, with a poisoned workspace and guarded results."""

import numpy as np
import pytest
import torch
import triton

from dynops.core.spec import extent, spec_of
from dynops.kit.verify.accuracy import exact_results
from dynops.runtime.cuda.binding import TARGETS, BoundLaunches, current_gpu
from dynops.runtime.cuda.calls import tile_call
from dynops.runtime.registry import find_operator
from tests.support import four_ulp

HAS_CARD = not triton.knobs.runtime.interpret
DEVICE = "cuda" if HAS_CARD else "cpu"
# With one multiprocessor, programs take several tiles in turn even in a small call.
GPU = current_gpu() if HAS_CARD else TARGETS["sm_90"]._replace(multiprocessors=1)
GUARD, POISON = 256, 0xFF  # NaN in every float type

needs_card = pytest.mark.skipif(not HAS_CARD, reason="too slow for the interpreter, or beyond it")


def on_card(*values):
    return pytest.param(*values, marks=needs_card)


def _view(memory, spec):
    return np.ndarray(spec.shape, spec.dtype, memory, GUARD, spec.strides)


def _guarded(spec, contents=None):
    memory = np.full(extent(spec)[1] + 2 * GUARD, POISON, np.uint8)
    if contents is not None:
        _view(memory, spec)[...] = contents
    return torch.from_numpy(memory).to(DEVICE)


def _specs(inputs):
    return [spec_of(x) if isinstance(x, np.ndarray) else x for x in inputs]


def _by_name(name, inputs):
    operands = find_operator(name).prototype.inputs
    return {o.name: x for o, x in zip(operands, inputs, strict=False) if isinstance(x, np.ndarray)}


def run(name, *inputs, **attributes):
    tiling = tile_call(name, _specs(inputs), attributes, GPU)
    memory = {key: _guarded(spec_of(x), x) for key, x in _by_name(name, inputs).items()}
    memory |= {key: _guarded(spec) for key, spec in tiling.outputs.items()}
    bound = BoundLaunches(tiling.launches, {key: m[GUARD:] for key, m in memory.items()}, GPU)
    for region in bound.workspace.values():
        region.view(torch.uint8).fill_(POISON)
    bound()
    results = []
    for key, spec in tiling.outputs.items():
        written = memory[key].cpu().numpy()
        assert (written[:GUARD] == POISON).all()
        assert (written[-GUARD:] == POISON).all()
        results.append(_view(written, spec))
    return results[0] if len(results) == 1 else tuple(results)


def check(name, *inputs, **attributes):
    """Against the operator's own reference, in float64."""
    operator, results = find_operator(name), run(name, *inputs, **attributes)
    call = operator.prototype.check(operator.prototype.bind(_specs(inputs), attributes))
    exacts = exact_results(operator, call, _by_name(name, inputs))
    for result, exact in zip(results if len(exacts) > 1 else [results], exacts, strict=True):
        assert result.shape == exact.shape
        assert operator.measure(result, exact) <= four_ulp(result.dtype)
    return results
