"""A plan in words."""

from dynops.core.errors import show_bytes
from dynops.core.prototype import Call, Prototype
from dynops.runtime.program import Program
from dynops.runtime.tuned import file_for, show_choices


def describe_call(prototype: Prototype, call: Call) -> str:
    arguments = {**call.inputs, **call.attributes}
    shown = [f"{name}={value!r}" for name, value in arguments.items() if value is not None]
    return f"{prototype.name}({', '.join(shown)})"


def explain(prototype: Prototype, call: Call, program: Program, workspace_size: int) -> str:
    tiling = program.tiling
    lines = [
        describe_call(prototype, call),
        *(f"  -> {spec}" for spec in program.outputs),
        f"strategy: {tiling.strategy}, because {tiling.why}",
    ]
    if program.tuned:
        lines.append(f"tuned: {show_choices(program.tuned)}, from {file_for(prototype.name)}")
    lines.append("steps:" if tiling.steps else "steps: none")
    for number, step in enumerate(tiling.steps, 1):
        tiles, threads = _count(step.tiles, "tile"), _count(step.threads, "thread")
        lines.append(f"  {number}. {step.name}: {tiles} of {step.tile}, on {threads}")
        lines += [f"       {stage}" for stage in step.stages]
    lines.append(f"workspace: {workspace_size} bytes")
    if tiling.workspace_size < workspace_size:
        lines[-1] += f", for an out in C order; {tiling.workspace_size} of them for this layout"
    width = max((len(region.name) for region in tiling.regions), default=0)
    for region in tiling.regions:
        offset = tiling.offset(region.name)
        where = f"shared, at {offset}"
        if region.per_thread:
            where = (
                f"per thread, at {tiling.shared_bytes + offset} + {tiling.scratch_bytes} * thread"
            )
        lines.append(f"  {region.name:{width}}  {show_bytes(region.nbytes):>10}  {where}")
    return "\n".join(lines)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
