"""The LLVM back end: optimising IR, and linking object code into this process."""

import ctypes
import functools
import os
from collections.abc import Iterable

import llvmlite.binding as llvm
from llvmlite import ir

from dynops.compiler import bounds
from dynops.core.errors import CompileError
from dynops.core.target import Target, host_target

ENTRY = "dynops_kernel"

_loaded: list[object] = []  # code is never unloaded: a worker may be running it


@functools.cache
def target_machine(target: Target) -> llvm.TargetMachine:
    """LLVM's code generator for a target."""
    if not (target.is_x86 or target.is_arm):
        raise CompileError(f"dynops runs on x86-64 and 64-bit Arm, not on {target.triple}.")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # Windows' linker may put code, constants and the C library more than 2 GiB apart.
    reloc, model = ("static", "jitdefault") if target.is_windows else ("pic", "small")
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, ",".join(target.features), opt=3, reloc=reloc, codemodel=model
    )


def new_entry(parameters: Iterable[ir.Type], result: ir.Type) -> ir.Function:
    """An empty entry point, in a module of its own."""
    entry = ir.Function(ir.Module(ENTRY), ir.FunctionType(result, parameters), ENTRY)
    # Otherwise spilled vectors straddle cache lines, or pages, depending on the caller's stack.
    entry.attributes.add("nounwind")
    entry.attributes.alignstack = 64
    return entry


def optimised(text: str, target: Target, is_hot: bool = True) -> llvm.ModuleRef:
    """Parse and optimise LLVM IR. Loops stay as written: none is unrolled or vectorised."""
    module, machine = llvm.parse_assembly(text), target_machine(target)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, options)
    if is_hot:
        passes = builder.getModulePassManager()
    else:  # these take a seventh of the time
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
    passes.run(module, builder)
    return module


@functools.cache
def _linker() -> llvm.LLJIT:
    target_machine(target := host_target())  # this initialises LLVM
    # JITLink cannot link on Windows.
    return llvm.create_lljit_compiler(use_jit_link=not target.is_windows)


def load(code: bytes) -> int:
    """Link object code into this process, and return the address of its entry point."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    builder.import_symbol(bounds.SYMBOL, ctypes.addressof(bounds.BLOCK))
    try:
        library = builder.export_symbol(ENTRY).link(_linker(), os.urandom(8).hex())
    except RuntimeError as error:
        raise CompileError(f"A compiled kernel cannot be loaded: {error}") from None
    _loaded.append(library)
    return int(library[ENTRY])
