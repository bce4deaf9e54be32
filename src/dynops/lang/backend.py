"""From LLVM IR to object code, and from object code to an address that can be called."""

import ctypes
import functools
import os
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from dynops.core.device import Target
from dynops.core.errors import CompileError
from dynops.lang import bounds

ENTRY = "dynops_kernel"

_loaded: list[Any] = []  # code is never unloaded: a worker may be running it


@functools.cache
def target_machine(target: Target) -> llvm.TargetMachine:
    if not (target.is_x86 or target.is_arm):
        raise CompileError(f"dynops runs on x86-64 and 64-bit Arm, not on {target.triple}.")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=",".join(target.features), opt=3, reloc="pic", codemodel="small"
    )


def new_entry(parameters: Iterable[ir.Type]) -> ir.Function:
    """An empty entry point, in a module of its own."""
    entry = ir.Function(ir.Module(ENTRY), ir.FunctionType(ir.VoidType(), parameters), ENTRY)
    # Otherwise spilled vectors straddle cache lines, or pages, depending on the caller's stack.
    entry.attributes.add("nounwind")
    entry.attributes.alignstack = 64
    return entry


def optimise(module: llvm.ModuleRef, target: Target) -> None:
    """Inline everything into the entry point and tidy up. The loops stay as they were written."""
    machine = target_machine(target)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    for function in module.functions:
        if not function.is_declaration and function.name != ENTRY:
            function.linkage = "internal"
            function.add_function_attribute("alwaysinline")
    for variable in module.global_variables:
        if not variable.is_declaration:
            variable.linkage = "internal"
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)


@functools.cache
def _linker() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)


def load(code: bytes) -> int:
    """Link object code into this process. Returns the address of its entry point."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    builder.import_symbol(bounds.SYMBOL, ctypes.addressof(bounds.BLOCK))
    try:
        library = builder.export_symbol(ENTRY).link(_linker(), os.urandom(8).hex())
    except RuntimeError as error:
        raise CompileError(f"A compiled kernel cannot be loaded: {error}") from None
    _loaded.append(library)
    return int(library[ENTRY])
