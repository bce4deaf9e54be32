"""A product's plans in every way that can compute it, to check the cost model and the bits."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import dynops
from dynops.core.device import Device, host_device
from dynops.core.prototype import Call
from dynops.ops.matmul.cpu import as_measured
from dynops.ops.matmul.cpu.choice import Way, fastest, ways
from dynops.ops.matmul.cpu.costs import Cost
from dynops.ops.matmul.cpu.tiling import MatmulTiling, tile_by
from dynops.ops.matmul.op import MATMUL
from dynops.ops.matmul.settings import resolve


class Candidate(NamedTuple):
    name: str
    plan: dynops.Plan
    is_chosen: bool
    cost: Cost


def tile_in(
    way: Way, nanoseconds: float, call: Call, outputs: tuple[dynops.Spec, ...], device: Device
) -> MatmulTiling:
    return tile_by(way, resolve(call, outputs[0]), as_measured(call, device), nanoseconds)


def candidates(
    *inputs: object, threads: int | None = None, **options: object
) -> Iterator[Candidate]:
    """Plan a product in each way. The arguments are those of `dynops.plan`."""
    usual = dynops.plan("matmul", *inputs, threads=threads, **options)
    device = as_measured(usual._call, host_device(threads or dynops.get_num_threads()))
    p = resolve(usual._call, usual.outputs[0])
    for way, cost in ways(p, device):
        tiling = tile_by(way, p, device, cost.work)
        own = MATMUL.retiled("cpu", partial(tile_in, way, cost.work))
        is_packing = "stream" in tiling.strategy and tiling.tiles.buffers["b buffer"] > 0
        name = tiling.strategy + ", packing" * is_packing + ", transposed" * way.is_transposed
        plan = dynops.plan(own, *inputs, threads=threads, **options)
        yield Candidate(name, plan, way == fastest(p, device)[:3], cost)
