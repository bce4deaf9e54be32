"""`Target`: the CPU that code is compiled for."""

import functools
import os
from dataclasses import dataclass

from dynops.core.errors import InvalidValueError
from dynops.core.forking import LOADING

CHECKS_BOUNDS = os.environ.get("DYNOPS_CHECK_BOUNDS", "") not in ("", "0")


# LLVM does not list a named CPU's features, but each shows in the code that it emits for this.
PROBE = """
define void @probe(ptr %wide, ptr %half) "min-legal-vector-width"="512" {
  %x = load <16 x float>, ptr %wide
  %y = call <16 x float> @llvm.fma.v16f32(<16 x float> %x, <16 x float> %x, <16 x float> %x)
  store <16 x float> %y, ptr %wide
  %h = fptrunc <16 x float> %x to <16 x half>
  store <16 x half> %h, ptr %half
  ret void
}
declare <16 x float> @llvm.fma.v16f32(<16 x float>, <16 x float>, <16 x float>)
"""
TELLTALES = {"avx": "vmov", "avx512f": "zmm", "fma": "vfmadd213", "f16c": "vcvtps2ph"}


@dataclass(frozen=True)
class Target:
    """A CPU and its features, in LLVM's terms."""

    triple: str
    cpu: str
    features: tuple[str, ...]  # "+avx2", "-avx512f", ...
    checks_bounds: bool = False

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features

    @property
    def vector_bits(self) -> int:
        return 512 if self.has("avx512f") else 256 if self.has("avx") else 128

    @property
    def vector_registers(self) -> int:
        return 32 if self.is_arm or self.has("avx512f") else 16

    @property
    def has_fma(self) -> bool:
        return self.is_arm or self.has("fma")

    @property
    def converts_float16(self) -> bool:
        """Whether the CPU has instructions to convert between float16 and float32."""
        return self.is_arm or self.has("f16c")


@functools.cache
def host_target() -> Target:
    """The running CPU, or the one that `DYNOPS_CPU` names.

    LLVM calls a CPU that is newer than itself "generic", but still lists its features.
    """
    with LOADING:  # llvmlite has a lock of its own, which a forked child must not find held
        import llvmlite.binding as llvm

        triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
        try:
            features = tuple(filter(None, llvm.get_host_cpu_features().flatten().split(",")))
        except RuntimeError:  # LLVM cannot list them on every system
            features = named_target(triple, cpu).features
        host = Target(triple, cpu, features, CHECKS_BOUNDS)
        if not (name := os.environ.get("DYNOPS_CPU")):
            return host
        named = named_target(triple, name)
    if lacking := [
        feature for feature in TELLTALES if named.has(feature) and not host.has(feature)
    ]:
        raise InvalidValueError(f"DYNOPS_CPU={name} needs {lacking[0]}, which this CPU lacks.")
    return named


def named_target(triple: str, cpu: str) -> Target:
    """The target for one of LLVM's CPU names. LLVM warns of an unknown one, and uses "generic"."""
    import llvmlite.binding as llvm

    if not triple.startswith("x86_64"):  # every 64-bit Arm has all that the kernels ask about
        return Target(triple, cpu, (), CHECKS_BOUNDS)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, "+64bit,+sse2")
    code = machine.emit_assembly(llvm.parse_assembly(PROBE))
    features = (f"+{feature}" for feature, sign in TELLTALES.items() if sign in code)
    return Target(triple, cpu, ("+64bit", "+sse2", *features), CHECKS_BOUNDS)
