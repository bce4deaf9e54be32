"""What several test files need."""

import ctypes
import mmap
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from dynops import Spec
from dynops.core.dtypes import as_dtype, part_dtype
from dynops.core.spec import extent

ROOT = Path(__file__).parent.parent
THOROUGH = bool(os.environ.get("THOROUGH"))  # far more examples, for a release
IS_WINDOWS = sys.platform == "win32"
needs_posix = pytest.mark.skipif(IS_WINDOWS, reason="it needs signals, links or resource limits")
HANG_SECONDS = 3600 if THOROUGH else 600


def random(shape, dtype="float32", seed=0):
    rng, dtype = np.random.default_rng(seed), as_dtype(dtype)
    values = rng.uniform(-10, 10, shape)
    if dtype.kind == "c":
        values = values + 1j * rng.uniform(-10, 10, shape)
    return np.asarray(values).astype(dtype)


def inputs_of(operator, case):
    inputs = [*case.inputs]
    for seed, (operand, given) in enumerate(zip(operator.prototype.inputs, inputs, strict=False)):
        if isinstance(given, Spec):
            shaped = operator.generators.get(operand.name, np.asarray)
            inputs[seed] = shaped(random(given.shape, given.dtype, seed)).astype(given.dtype)
    return inputs


def relative_error(result, exact):
    result, exact = (np.asarray(array).astype(np.clongdouble) for array in (result, exact))
    assert result.shape == exact.shape
    error, size = (np.vdot(array, array).real for array in (result - exact, exact))
    return float(np.sqrt(error / (size or 1)))


def wider(dtype):
    """For a reference. Where long double is only float64, a check on that has less margin."""
    return np.longdouble if part_dtype(as_dtype(dtype)) == np.float64 else np.float64


def skip_unless_wider(dtype):
    """Skip a check that has no margin for a reference in the result's own precision."""
    if np.finfo(wider(dtype)).eps == np.finfo(dtype).eps:
        pytest.skip("long double is only float64 here")


def four_ulp(dtype):
    dtype = as_dtype(dtype)
    if dtype.kind in "iu":
        return 0
    return 4 * (2.0**-7 if dtype.name == "bfloat16" else float(np.finfo(dtype).eps))


def assert_same_bits(a, b):
    assert (a.shape, a.dtype) == (b.shape, b.dtype)
    assert a.tobytes() == b.tobytes()


def spread_out(array):
    """The same values, with every axis reversed in memory and stepping over a gap."""
    backing = np.zeros([2 * length for length in array.shape], array.dtype, order="F")
    view = backing[(slice(None, None, -2),) * array.ndim + (...,)]
    view[...] = array
    return view


def guarded(spec, at_end):
    """An array whose first or last byte is next to memory that faults when touched."""
    (low, high), page = extent(spec), mmap.PAGESIZE
    nbytes = high - low
    inner = -(-nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for offset in (0, page + inner):
        fence = ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(page)
        if IS_WINDOWS:
            no_access, before = 1, ctypes.byref(ctypes.c_uint32())
            assert ctypes.CDLL("kernel32").VirtualProtect(*fence, no_access, before)
        else:
            assert ctypes.CDLL(None).mprotect(*fence, 0) == 0
    start = page + (inner - nbytes if at_end else 0)
    return np.ndarray(spec.shape, spec.dtype, memory, start - low, spec.strides)


def python(*arguments, cwd=ROOT, check=True, **environment):
    """Run a new interpreter. One string alone is source code."""
    if len(arguments) == 1 and isinstance(arguments[0], str):
        arguments = ("-c", textwrap.dedent(arguments[0]))
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def thorough(*values):
    """The parameters of a test that runs only with THOROUGH=1, because it compiles for long."""
    return pytest.param(
        *values, marks=pytest.mark.skipif(not THOROUGH, reason="THOROUGH is not set")
    )
