"""GPUs that are not here. Triton compiles for them and launches on them, but nothing runs.

It is a program, because the interpreter must be off. It takes a target and the titles of calls,
and prints, as JSON, the facts of each kernel that was compiled.
"""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import types

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

import dynops
from dynops.core.limits import usable_memory
from dynops.runtime.cuda import backend
from dynops.runtime.cuda.gpu import Gpu
from dynops.runtime.cuda.interpreter import Interpreter
from dynops.runtime.cuda.launch import GpuProperties
from dynops.runtime.registry import all_built_in
from tests.cuda.calls_to_compile import CALLS

TARGETS = {
    "sm_80": GpuProperties("cuda", 80, 32, 108, 163 << 10),
    "sm_90": GpuProperties("cuda", 90, 32, 132, 227 << 10),
    "gfx942": GpuProperties("hip", "gfx942", 64, 304, 64 << 10),
}
OPERATORS = {operator.name: operator for operator in all_built_in()}


class Driver:
    def __init__(self, gpu):
        self.gpu, self.launched = gpu, []
        self.utils = types.SimpleNamespace(
            get_device_properties=lambda _: {
                "max_shared_mem": gpu.shared_bytes,
                "multiprocessor_count": gpu.multiprocessors,
            },
            load_binary=lambda *_: (object(), None, 0, 0, 1024),
            unload_module=lambda _: None,
        )

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget(*self.gpu[:3])

    def launcher_cls(self, source, metadata):
        return lambda *_: self.launched.append(metadata.name)


class AbsentGpu(Interpreter):
    launch, compile = Gpu.launch, Gpu.compile

    def __init__(self, gpu):
        self.index, self.device, self.properties = 0, torch.device("cpu"), gpu
        self._open(usable_memory())
        self.needs_context = False


def install(target):
    """Returns the driver, and the list to which each compiled kernel is added."""
    driver, compiled, compile = Driver(TARGETS[target]), [], triton.compiler.compile
    triton.runtime.driver.set_active(driver)
    own = backend.CudaBackend(AbsentGpu(driver.gpu))
    backend.backend_for = lambda _: own

    def noting(*arguments, **keywords):
        compiled.append(kernel := compile(*arguments, **keywords))
        return kernel

    triton.compiler.compile = noting
    return driver, compiled


def spilled_bytes(kernel):
    if "amdgcn" in kernel.asm:
        return int(re.search(r"; ScratchSize: (\d+)", kernel.asm["amdgcn"])[1])
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        return int(re.search(r"STACK:(\d+)", subprocess.check_output(command, text=True))[1])


def facts(kernel):
    code, source = kernel.asm.get("ptx") or kernel.asm["amdgcn"], kernel.asm["ttir"]
    return {
        "name": kernel.name,
        "shared": kernel.metadata.shared,
        "spilled": spilled_bytes(kernel),
        "matrix": bool(re.search(r"mma\.sync|wgmma\.mma_async|v_mfma", code)),
        "precisions": sorted({*re.findall(r"inputPrecision = (\w+)", source)}),
        "wide": bool(
            re.search(r"cp\.async\.(cg|bulk)|ld\.global\.v[24]|(global|buffer)_load_dwordx4", code)
        ),
        "narrow": narrow_offsets(source),
    }


def narrow_offsets(source):
    """The strides, among a kernel's parameters, that go into a product of 32 bits."""
    head = next(line for line in source.splitlines() if "tt.func public" in line)
    origins, found = {name: {name} for name in re.findall(r"%(\w*stride[\w.]*):", head)}, set()
    for result, operation, rest in re.findall(r"%([\w.]+) = ([\w.]+) (.*)", source):
        own = set().union(*(origins.get(name, ()) for name in re.findall(r"%([\w.]+)", rest)))
        if operation == "arith.muli" and re.search(r"i32>? loc", rest):
            found |= own
        if operation not in ("arith.cmpi", "tt.addptr", "tt.load"):
            origins[result] = own
    return sorted(found)


def run(name, inputs, attributes):
    plan = dynops.plan(OPERATORS[name], *inputs, device="cuda", **attributes)
    tensors = [
        torch.full(x.shape, 999 if x.dtype.kind == "i" else 1, dtype=getattr(torch, x.dtype.name))
        if isinstance(x, dynops.Spec)
        else x
        for x in inputs
    ]
    with contextlib.suppress(np.linalg.LinAlgError):  # no kernel has cleared the failures
        plan.run(*tensors)


if __name__ == "__main__":
    driver, compiled = install(sys.argv[1])
    report = {}
    for title in sys.argv[2:]:
        name, first, others, attributes = CALLS[title]
        compiled.clear()
        dynops.plan(OPERATORS[name], *first, device="cuda", **attributes)
        planned, launched = len(compiled), len(driver.launched)
        for inputs in (first, *others):
            run(name, inputs, attributes)
        report[title] = {
            "kernels": [*map(facts, compiled)],
            "later": [kernel.name for kernel in compiled[planned:]],
            "launches": len(driver.launched) - launched,
        }
    print(json.dumps(report))
