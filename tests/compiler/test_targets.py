"""The same code for other CPUs than this one."""

import sys

import pytest

from dynops.core.device import VECTOR_BITS, host_device
from dynops.core.target import host_target
from tests.support import python

VECTORIZED = (
    "tests/kit/vectorize/test_loops.py",
    "tests/kit/vectorize/test_linalg.py::test_results[13-complex128]",
)
ON_EVERY_TARGET = (
    "tests/ops/test_records.py",
    "tests/ops/audio/stft/test_edges.py",
    "tests/ops/matmul/test_same_bits.py::test_the_defined_order_at_every_edge",
    "tests/ops/matmul/test_complex.py::test_each_chunk_is_four_real_products",
    "tests/ops/convert_layout/test_layouts.py::test_every_bit_reaches_its_place",
    *VECTORIZED,
)


def run_tests(*files, **environment):
    done = python("-m", "pytest", "-q", "-p", "no:cacheprovider", *files, **environment)
    assert " passed" in done.stdout


@pytest.mark.parametrize("bits", sorted({*VECTOR_BITS} - {host_device().vector_bits, 128}))
@pytest.mark.slow
def test_each_other_vector_width(bits):
    """The generic CPU has 128 bits."""
    run_tests(*ON_EVERY_TARGET, DYNOPS_VECTOR_BITS=bits)


@pytest.mark.slow
def test_a_generic_cpu_with_no_fma_or_half_conversion():
    run_tests(
        "tests/compiler/test_functions.py",
        "tests/compiler/test_simd.py",
        "tests/compiler/tiles/test_maths.py",
        *ON_EVERY_TARGET,
        DYNOPS_CPU="generic",
    )


@pytest.mark.slow
def test_the_bounds_checked_build():
    files = "tests/ops/test_records.py", "tests/faults/test_any_call.py", *VECTORIZED
    run_tests(*files, DYNOPS_CHECK_BOUNDS=1)


AS_IF_ON = """
import ctypes, hashlib, os, llvmlite.binding as llvm
from unittest import mock
import dynops
from dynops.compiler import backend
from tests.kit_support import EXAMPLES
from tests.support import random

if triple := os.environ["TRIPLE"]:
    llvm.get_process_triple, load = lambda: triple, backend.load
    # The linker is Linux's, so it must be told of the underscore before each of Mach-O's names.
    repeat = ctypes.CFUNCTYPE(None, *[ctypes.c_size_t] * 3)(  # only macOS has memset_pattern16
        lambda to, pattern, n: ctypes.memmove(to, ctypes.string_at(pattern, 16) * (n // 16 + 1), n)
    )

    def add_c_library(builder):
        for name in "bzero __bzero ldexpf memcpy memmove memset memset_pattern16".split():
            address = ctypes.cast(getattr(ctypes.CDLL(None), name, repeat), ctypes.c_void_p).value
            builder.import_symbol(f"_{name}", address)
        return builder

    llvm.JITLibraryBuilder.add_current_process = add_c_library
    backend.load = mock.patch.object(backend, "ENTRY", f"_{backend.ENTRY}")(load)
x = random((2, 70, 70))
calls = [("stft", x, dict(n_fft=40)), ("logdet", x, {}), (EXAMPLES / "softmax", x, {})]
plans = [(dynops.plan(name, x, **options), [x]) for name, x, options in calls]
plans.append((dynops.plan("matmul", *[x.astype("f2")] * 2), [x.astype("f2")] * 2))
if not triple.startswith("arm64"):
    print([hashlib.sha256(plan.run(*inputs).tobytes()).hexdigest() for plan, inputs in plans])
"""


@pytest.mark.skipif(sys.platform != "linux" or not host_target().is_x86, reason="it runs x86 code")
@pytest.mark.slow
def test_mach_o_objects_link_and_on_x86_give_the_same_bits(tmp_path):
    mach_o = bytes.fromhex("cffaedfe")
    python(
        AS_IF_ON, TRIPLE="arm64-apple-darwin23", DYNOPS_CPU="apple-m1", DYNOPS_CACHE_DIR=tmp_path
    )
    found = python(AS_IF_ON, TRIPLE="x86_64-apple-darwin23", DYNOPS_CACHE_DIR=tmp_path).stdout
    assert found == python(AS_IF_ON, TRIPLE="").stdout != ""
    assert all(b"\n" + mach_o in path.read_bytes() for path in tmp_path.glob("*/*.kernel"))
