"""The same code for other CPUs than this one."""

import pytest

from dynops.core.device import VECTOR_BITS, host_device
from tests.support import python

ON_EVERY_TARGET = (
    "tests/ops/test_records.py",
    "tests/ops/stft/test_edges.py",
    "tests/ops/matmul/test_same_bits.py::test_the_defined_order_at_every_edge",
    "tests/ops/convert_layout/test_layouts.py::test_every_bit_reaches_its_place",
)


def run_tests(*files, **environment):
    done = python("-m", "pytest", "-q", "-p", "no:cacheprovider", *files, **environment)
    assert " passed" in done.stdout


@pytest.mark.parametrize("bits", sorted({*VECTOR_BITS} - {host_device().vector_bits, 128}))
def test_each_other_vector_width(bits):
    """The generic CPU has 128 bits."""
    run_tests(*ON_EVERY_TARGET, DYNOPS_VECTOR_BITS=bits)


def test_a_generic_cpu_with_no_fma_or_half_conversion():
    run_tests(
        "tests/lang/test_simd.py",
        "tests/lang/tiles/test_maths.py",
        *ON_EVERY_TARGET,
        NUMBA_CPU_NAME="generic",
    )


def test_the_bounds_checked_build():
    run_tests("tests/ops/test_records.py", "tests/faults/test_any_call.py", DYNOPS_CHECK_BOUNDS=1)


def test_the_width_follows_the_target():
    for name, features, bits in [("generic", "", 128), ("skylake-avx512", "+avx,+avx512f", 512)]:
        done = python("-m", "dynops", "info", NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)
        assert f"{bits} bits" in done.stdout
