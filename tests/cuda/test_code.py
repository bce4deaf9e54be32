"""What the emulator cannot see: the machine code that Triton makes for each kind of GPU."""

import json

import pytest

from tests.cuda.calls_to_compile import CALLS, QUICK
from tests.cuda.test_every_kernel import kernels_in_the_source
from tests.support import THOROUGH, python, thorough

pytestmark = pytest.mark.slow

TARGETS = {"sm_80": 163 << 10, "sm_90": 227 << 10, "gfx942": 64 << 10}  # with their shared memory
ON_MATRIX_UNIT = {"linear", "bfloat16 product", "full bias"}
# They have a second variant, for matrices whose entries are that far apart.
WITH_NARROW_OFFSETS = {"logdet_resident", "factor_resident"}
# Under their cap of 128 registers, the FFTs of some lengths keep a few scalars in memory.
FFT_SPILL_BYTES = 32


def compiled(target, titles):
    done = python("-m", "tests.cuda.absent_gpus", target, *titles, TRITON_INTERPRET=0)
    return json.loads(done.stdout)


def check(target, title, report, may_spill=0):
    assert report["launches"]
    assert not report["later"], "a new length or batch compiled a kernel"
    for kernel in report["kernels"]:
        name, is_double = kernel["name"], "float64" in title
        assert kernel["shared"] <= TARGETS[target], kernel
        assert is_double or kernel["spilled"] <= may_spill, kernel
        assert kernel["matrix"] or title not in ON_MATRIX_UNIT, kernel
        assert {*kernel["precisions"]} <= {"ieee"}, kernel
        assert not kernel["narrow"] or name in WITH_NARROW_OFFSETS, kernel


@pytest.mark.parametrize("target", [thorough("sm_80"), "sm_90", "gfx942"])
def test_every_kernel(target):
    reports = compiled(target, QUICK)
    for title, report in reports.items():
        check(target, title, report)
    names = {kernel["name"] for report in reports.values() for kernel in report["kernels"]}
    assert names == kernels_in_the_source() - ({"matmul_described"} if target != "sm_90" else set())
    # Two tiles are for unaligned operands. On AMD the smallest has under 16 bytes for a thread.
    are_wide = [kernel["wide"] for kernel in reports["linear"]["kernels"]]
    assert are_wide.count(False) == 2 + (target == "gfx942")


@pytest.mark.skipif(not THOROUGH, reason="it compiles for many minutes")
@pytest.mark.parametrize("title", [title for title in CALLS if title not in QUICK])
@pytest.mark.parametrize("target", TARGETS)
def test_other_sizes_and_dtypes(target, title):
    is_fft = CALLS[title][0] in ("stft", "istft")
    check(target, title, compiled(target, [title])[title], FFT_SPILL_BYTES * is_fft)
