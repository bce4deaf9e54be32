"""Running an author's operator with kernels that another tracer has compiled."""

import functools
from collections.abc import Callable
from dataclasses import replace

from dynops.compiler.kernel import linked, machine_code
from dynops.compiler.reach import is_authors
from dynops.compiler.tiles.arguments import PARAMETERS, Signature
from dynops.compiler.tiles.compiler import trace_kernel
from dynops.compiler.tiles.kernel import Compiled, TileKernel, compiled_from
from dynops.compiler.tiles.tracing import TileTracer
from dynops.core.device import Device
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.kit.define import lowering
from dynops.kit.define.devices import Profile, host_profile


class Retraced(TileKernel):
    """A kernel whose code comes from `make`, and never from the cache."""

    def __init__(self, function: Callable[..., None], make: Callable[..., Compiled]) -> None:
        super().__init__(function)
        self._make = make

    def compile(self, signature: Signature, host: Device) -> Compiled:
        return self._make(self.function, signature, replace(host, cores=0))


def retraced(operator: OpDef, make: Callable[..., Compiled], profile: Profile | None) -> OpDef:
    """A copy of an operator, tiled for a profile or else for the host, with its own kernels.

    `make` gets the kernel's function, its signature and the host.
    """

    def tiling(call: Call, outputs: tuple[Spec, ...], device: Device) -> lowering.TileTiling:
        chain = operator.definition.chain(call, outputs, profile or host_profile(device))
        for n, stage in enumerate(chain.stages):
            if is_authors(stage.kernel.function.__module__):
                chain.stages[n] = stage._replace(kernel=Retraced(stage.kernel.function, make))
        return lowering.lowered(operator.definition, chain, call, outputs, device)

    return operator.retiled("cpu", tiling)


def traced(tracer: TileTracer, signature: Signature, host: Device) -> Callable[[], Compiled]:
    """Trace a kernel now, and return a function that compiles it when it is first needed."""
    trace = trace_kernel(tracer, signature, host)

    @functools.cache
    def compiled() -> Compiled:
        return compiled_from(linked(machine_code(trace), PARAMETERS), trace.notes, host)

    return compiled
