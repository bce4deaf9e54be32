"""Which CPU is compiled for, and what it is known to have."""

import llvmlite.binding as llvm
import numpy as np
import pytest

from dynops.compiler.microkernel import microkernel, multiply_panels
from dynops.core.device import host_device
from dynops.core.target import host_target, named_target
from tests.support import python


@pytest.mark.parametrize(
    ("cpu", "bits", "has_fma", "has_f16c"),
    [
        ("generic", 128, False, False),
        ("sandybridge", 256, False, False),
        ("ivybridge", 256, False, True),
        ("znver3", 256, True, True),
        ("skylake-avx512", 512, True, True),
    ],
)
def test_a_named_cpu_has_its_features(cpu, bits, has_fma, has_f16c):
    target = named_target("x86_64-unknown-linux-gnu", cpu)
    assert (target.vector_bits, target.has_fma, target.converts_float16) == (
        bits,
        has_fma,
        has_f16c,
    )


def test_the_variable_selects_the_target():
    assert "128 bits" in python("-m", "dynops", "info", DYNOPS_CPU="generic").stdout


def test_a_cpu_that_llvm_cannot_name_keeps_its_features(monkeypatch):
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "generic")
    monkeypatch.delenv("DYNOPS_CPU", raising=False)
    unnamed = host_target.__wrapped__()
    assert unnamed.cpu == "generic"
    assert unnamed.features == tuple(llvm.get_host_cpu_features().flatten().split(","))
    tile = microkernel(np.dtype("f4"), host_device())
    registers = {128: "xmm", 256: "ymm", 512: "zmm"}[unnamed.vector_bits]
    assert unnamed.is_arm or registers in multiply_panels.assembly(unnamed, tile=tile)


def test_a_cpu_that_this_one_cannot_stand_in_for_is_refused(monkeypatch):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "x86_64-unknown-linux-gnu")
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.targets.FeatureMap(avx=True))
    monkeypatch.setenv("DYNOPS_CPU", "haswell")
    with pytest.raises(ValueError, match="DYNOPS_CPU=haswell needs fma"):
        host_target.__wrapped__()
