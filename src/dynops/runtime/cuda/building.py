"""Building a GPU program from a tiling: dense stand-ins, regions, tables and compiled kernels."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from dynops.core.dtypes import part_dtype
from dynops.core.errors import InvalidValueError, OutOfMemoryError, show_bytes, show_count
from dynops.core.operator import Choices, OpDef
from dynops.core.prototype import Call
from dynops.core.replay import is_recording
from dynops.core.spec import STRIDED, Spec
from dynops.core.workspace import Layout, Region
from dynops.runtime.cuda.arrays import check_layout, torch_dtype
from dynops.runtime.cuda.copying import copy_family, copy_launches
from dynops.runtime.cuda.gpu import Gpu, Options, Pointer
from dynops.runtime.cuda.launch import (
    Address,
    Addresses,
    Argument,
    Descriptor,
    GpuProperties,
    GpuTiling,
    GridLaunch,
    NeedsDense,
    Report,
    Scratch,
    Step,
)
from dynops.runtime.cuda.program import (
    REGION_ALIGNMENT,
    WORKSPACE,
    BoundCheck,
    BoundLaunch,
    CudaProgram,
    Slot,
    triton_errors,
)
from dynops.runtime.tuned import default_choices, tuned_choices, tuning_lines

NOTHING_TO_DO = GpuTiling("empty", "the output has no elements", ())
MOST_PROGRAMS = 2**31 - 1
GIVEN = "given "  # before the name of an operand that has a stand-in, it means the operand itself


def tile(
    operator: OpDef, call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties, choices: Choices
) -> tuple[GpuTiling, dict[str, Spec]]:
    """Tile a call, with a dense stand-in for each operand whose strides the kernels cannot walk.

    Returns the tiling, which includes the copies to and from the stand-ins, and the stand-ins'
    specs by their operands' names.
    """
    if not any(spec.size for spec in outputs):
        return NOTHING_TO_DO, {}
    names = [operand.name for operand in operator.prototype.outputs]
    given, dense = {**call.inputs, **dict(zip(names, outputs, strict=True))}, dict[str, Spec]()
    while True:
        inputs = {name: dense.get(name, spec) for name, spec in call.inputs.items()}
        results = tuple(dense.get(name, given[name]) for name in names)
        try:
            tiling: GpuTiling = operator.implementation(gpu.kind).tiling(
                replace(call, inputs=inputs), results, gpu, **choices
            )
            break
        except NeedsDense as need:
            if need.name in dense:
                raise
            dense[need.name] = Spec(given[need.name].shape, given[need.name].dtype)

    before, after = list[Step](), list[Step]()
    for name, spec in dense.items():
        original, stand_in = Address(GIVEN + name, spec.dtype), Address(name, spec.dtype)
        strides = given[name].strides
        if name in names:
            after += copy_launches(stand_in, original, spec.shape, spec.strides, strides)
        else:
            before += copy_launches(original, stand_in, spec.shape, strides, spec.strides)
    steps = [s for s in (*before, *tiling.steps, *after) if getattr(s, "programs", True)]
    families = (*tiling.families, *(copy_family(spec.dtype) for spec in dense.values()))
    return tiling._replace(steps=steps, families=families), dense


@functools.cache
def _options(warps: int, stages: int, registers: int | None, backend: str) -> Options:
    # As on the CPU, a multiply-add is fused only where the source asks, so tiles change no bits.
    options = {"num_warps": warps, "num_stages": stages, "enable_fp_fusion": False}
    return options | ({"maxnreg": registers} if registers and backend == "cuda" else {})


class _Lowering:
    """Binds a tiling's steps: each region gets an offset, and each table a copy on the GPU."""

    def __init__(self, gpu: Gpu, operands: Sequence[str], dense: Mapping[str, Spec]) -> None:
        self._gpu, self._places = gpu, dict[str, tuple[int, int]]()
        self.workspace = Layout(alignment=REGION_ALIGNMENT)
        self.tables: dict[int, Tensor] = {}
        self.alignments: dict[int, int] = {}
        for index, name in enumerate(operands):
            self._places[GIVEN + name] = self._places[name] = index, 0
            if spec := dense.get(name):
                offset = self._region(Scratch(f"dense {name}", spec.dtype, spec.size))
                self._places[name] = WORKSPACE, offset

    def _region(self, scratch: Scratch) -> int:
        """The offset of a workspace region, which is added if it is new."""
        return self.workspace.add(Region(scratch.name, scratch.size * scratch.dtype.itemsize))

    def _slot(self, place: int, argument: Address | Descriptor | Scratch) -> Slot:
        """Resolve a pointer argument to an operand and an offset."""
        if isinstance(argument, Descriptor):
            block = argument.shape, argument.strides, argument.block
            return self._slot(place, argument.start)._replace(block=block)
        dtype = torch_dtype(part_dtype(argument.dtype))
        if isinstance(argument, Scratch):
            return Slot(place, WORKSPACE, self._region(argument) + argument.offset, dtype, None)
        operand, offset = self._places.get(argument.name, (0, 0))  # a family's launches name none
        if operand != WORKSPACE:
            self.alignments[operand] = max(argument.dtype.itemsize, self.alignments.get(operand, 1))
        return Slot(place, operand, offset + argument.offset, dtype, None)

    def _constant(self, argument: Argument) -> object:
        """An argument as Triton takes it. A table becomes a pointer to its copy on the GPU."""
        if isinstance(argument, np.ndarray):
            copy = self.tables[id(argument)] = self._gpu.table(argument)
            return Pointer(copy.data_ptr(), torch_dtype(part_dtype(argument.dtype)))
        if isinstance(argument, tuple):
            return getattr(argument, "_make", tuple)(map(self._constant, argument))
        return argument

    def launch(self, launch: GridLaunch) -> BoundLaunch:
        arguments, slots = list[object](), list[Slot]()
        for place, name in enumerate(launch.kernel.arg_names):
            if isinstance(argument := launch.arguments[name], Address | Descriptor | Scratch):
                slots.append(self._slot(place, argument))
                argument = None
            elif isinstance(argument, Addresses):
                slots += [
                    self._slot(place, each)._replace(is_listed=True) for each in argument.pointers
                ]
                argument = ()
            arguments.append(self._constant(argument))
        backend = self._gpu.properties.backend
        options = _options(launch.warps, launch.stages, launch.registers, backend)
        options = {**options, "extern_libs": (launch.library,)} if launch.library else options
        unaligned = launch.unaligned and self.launch(launch.unaligned)
        return BoundLaunch(
            launch.kernel, launch.programs, (*arguments,), (*slots,), options, unaligned
        )

    def step(self, step: Step) -> BoundLaunch | BoundCheck:
        if isinstance(step, GridLaunch):
            return self.launch(step)
        if isinstance(step, Report):
            return BoundCheck(step, WORKSPACE, self._region(step.region), None)
        offset = self._region(step.copy) if step.copy else 0
        beside = self._places[GIVEN + step.beside][0] if step.beside else None
        return BoundCheck(step, self._places[GIVEN + step.name][0], offset, beside)


@dataclass
class CudaExplanation:
    """What `plan.explain` tells about a program on a GPU."""

    name: str
    device: str
    tiling: GpuTiling
    workspace: Layout
    tuned: Choices | None

    @property
    def strategy(self) -> str:
        return self.tiling.strategy

    def lines(self, workspace_size: int) -> list[str]:
        lines = [f"device: {self.device}", f"strategy: {self.strategy}, because {self.tiling.why}"]
        lines += tuning_lines(self.name, self.tuned)
        lines.append("steps:" if self.tiling.steps else "steps: none")
        alike: dict[str, list[Step]] = {}
        for step in self.tiling.steps:
            alike.setdefault(_step_name(step), []).append(step)
        for number, (name, (first, *others)) in enumerate(alike.items(), 1):
            repeats = f"{1 + len(others)} launches, the first with " * bool(others)
            lines.append(f"  {number}. {name}: {repeats}{_describe(first)}")
        lines.append(f"workspace: {workspace_size} bytes")
        return [*lines, *self.workspace.lines()]


def _step_name(step: Step) -> str:
    return step.kernel.__name__ if isinstance(step, GridLaunch) else f"check {step.name}"


def _describe(step: Step) -> str:
    """A step's grid and tile sizes in words. The sizes are the kernel's parameters in capitals."""
    if not isinstance(step, GridLaunch):
        return "on the host"
    tile = [
        f"{name.lower()}={value}"
        for name in step.kernel.arg_names
        if name.isupper() and type(value := step.arguments[name]) in (int, tuple)
    ]
    programs, warps = show_count(step.programs, "program"), show_count(step.warps, "warp")
    grid = f"a grid of {programs}, {warps} each"
    return f"{grid}; tiles of {' '.join(tile)}" if tile else grid


_COMPILED_FAMILIES: set[tuple[Gpu, int]] = set()


def _compile(
    gpu: Gpu, tiling: GpuTiling, steps: Sequence[BoundLaunch | BoundCheck], operands: int
) -> None:
    """Compile the steps' kernels, and each new family's, for aligned operands.

    Launches that differ only in their numbers share their code, so few of them cost anything.
    """
    families = [each for each in tiling.families if (gpu, id(each)) not in _COMPILED_FAMILIES]
    relatives = [_Lowering(gpu, (), {}).launch(launch) for each in families for launch in each]
    launches = [step for step in (*relatives, *steps) if isinstance(step, BoundLaunch)]
    gpu.compile([(s.kernel, s.filled([0] * (operands + 1)), s.options) for s in launches])
    _COMPILED_FAMILIES.update((gpu, id(each)) for each in families)


def build(
    gpu: Gpu, operator: OpDef, call: Call, outputs: tuple[Spec, ...]
) -> tuple[CudaProgram, CudaExplanation]:
    """Tile a checked call for a GPU, and compile what it needs."""
    name, prototype = operator.name, operator.prototype
    for operand in prototype.inputs:
        if (spec := call.inputs.get(operand.name)) and not operand.may_be_on_host:
            if spec.format != STRIDED:
                raise InvalidValueError(
                    f"{name}: {operand.name} is {spec.format} for the CPU, but this call runs on "
                    f"{gpu.name}. Pass a tensor that is there."
                )
            check_layout(f"{name}: {operand.name}", spec)
    for spec in outputs:
        check_layout(f"{name}: out", spec)
    _check_fits(gpu, f"{name}: the result needs", sum(spec.nbytes for spec in outputs))

    tuned = tuned_choices(operator, call, outputs, gpu.properties)
    choices = tuned or default_choices(operator, gpu.properties.kind)
    tiling, dense = tile(operator, call, outputs, gpu.properties, choices)
    if any(isinstance(step, GridLaunch) and step.programs > MOST_PROGRAMS for step in tiling.steps):
        raise InvalidValueError(
            f"{name}: this call has more tiles than a GPU's grid. Split its batch."
        )
    operands = [operand.name for operand in (*prototype.inputs, *prototype.outputs)]
    lowering = _Lowering(gpu, operands, dense)
    with gpu.current(), triton_errors(name):
        steps = tuple(map(lowering.step, tiling.steps))
        size = lowering.workspace.size()
        _check_fits(gpu, f"{name}: the workspace needs", size)
        if not is_recording():  # earlier calls of this kind have compiled what a recording needs
            _compile(gpu, tiling, steps, len(operands))
    alignments = [(n, nbytes, operands[n]) for n, nbytes in lowering.alignments.items()]
    program = CudaProgram(
        name, outputs, size, gpu, steps, (*lowering.tables.values(),), (*alignments,)
    )
    title = f"{gpu.name}, {gpu.properties.label}"
    return program, CudaExplanation(name, title, tiling, lowering.workspace, tuned)


def _check_fits(gpu: Gpu, who_needs: str, nbytes: int) -> None:
    if nbytes > gpu.memory_bytes:
        raise OutOfMemoryError(
            f"{who_needs} {show_bytes(nbytes)}, but the GPU has "
            f"only {show_bytes(gpu.memory_bytes)}."
        )
