"""From a kernel's Python to unoptimised LLVM IR, through Numba."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import compiler, config, errors, registry, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing import signature

from dynops.core.device import Target
from dynops.core.errors import CompileError
from dynops.lang.backend import new_entry
from dynops.lang.numba_types import to_machine, type_of, type_of_kind
from dynops.lang.pointers import Kind, storage_type
from dynops.lang.values import TARGET


class _Library:
    """Stands in for Numba's code library, which would optimise and JIT every helper on its own."""

    has_dynamic_globals = False
    recorded_timings = None

    def __init__(self) -> None:
        self.codegen = registry.cpu_target.target_context.codegen()
        self.modules: list[ir.Module] = []
        self.dependencies: list[Any] = []
        self._reload_init: set[Any] = set()

    def create_ir_module(self, name: str) -> ir.Module:
        return ir.Module(name)

    def add_ir_module(self, module: ir.Module) -> None:
        self.modules.append(module)

    def add_linking_library(self, library: Any) -> None:
        self.dependencies.append(library)

    def link_into(self, whole: llvm.ModuleRef, linked: set[Any]) -> None:
        parts = [llvm.parse_assembly(str(module)) for module in self.modules]
        for library in self.dependencies:
            if library not in linked:
                linked.add(library)
                if isinstance(library, _Library):
                    library.link_into(whole, linked)
                else:  # one of Numba's own, such as an implementation of `min`
                    parts.append(library._get_module_for_linking().clone())
        for part in parts:
            part.triple, part.data_layout = whole.triple, whole.data_layout
            whole.link_in(part)


class Translation(NamedTuple):
    descriptor: Any
    return_type: types.Type
    library: _Library


def translate(function: Callable[..., Any], args: Sequence[types.Type]) -> Translation:
    return _translate(function, tuple(args), TARGET.get())


@functools.cache
def _translate(
    function: Callable[..., Any], args: tuple[types.Type, ...], _: Target
) -> Translation:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.no_rewrites = True  # they serve arrays, which these kernels do not have
    flags.nrt = False  # no allocation, so no reference counting
    flags.error_model = "numpy"  # no check before each division
    cpu, library = registry.cpu_target, _Library()
    result = compiler.compile_extra(
        cpu.typing_context, cpu.target_context, function, args, None, flags, {}, library
    )
    return Translation(result.fndesc, result.signature.return_type, library)


@global_compiler_lock  # type: ignore[untyped-decorator]
def build_module(
    function: Callable[..., Any],
    kinds: Sequence[Kind],
    constants: Sequence[Any],
    target: Target,
) -> llvm.ModuleRef:
    """A module whose entry point takes `kinds` and runs `function` with the constants."""
    context = registry.cpu_target.target_context
    constant_types = [type_of(constant) for constant in constants]
    args = [*map(type_of_kind, kinds), *constant_types]
    token = TARGET.set(target)
    disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0  # kernels cannot run as plain Python
    try:
        body = translate(function, args)
    except errors.NumbaError as error:
        raise CompileError(f"The kernel {function.__name__} does not compile. {error}") from None
    finally:
        TARGET.reset(token)
        config.DISABLE_JIT = disabled

    wrapper = new_entry(map(storage_type, kinds))
    builder = ir.IRBuilder(wrapper.append_basic_block())
    values = [
        to_machine(context, builder, *pair) for pair in zip(constant_types, constants, strict=True)
    ]
    sig = signature(body.return_type, *args)
    context.call_internal_no_propagate(builder, body.descriptor, sig, [*wrapper.args, *values])
    builder.ret_void()

    whole = llvm.parse_assembly(str(wrapper.module))
    body.library.link_into(whole, set())
    return whole
