"""The copying kernel, with its arguments for each batch of planes."""

import numpy as np

from dynops.compiler import Packed, pack_record
from dynops.ops.batches import pack_axes
from dynops.ops.convert_layout.copying import Elements, Plane, copy_planes
from dynops.ops.convert_layout.tiling import LayoutTiling, Planes
from dynops.runtime.pool import Launch

ZEROS = np.zeros(64, np.uint8)  # the widest vector of any dtype


def kernels(tiling: LayoutTiling) -> list[Launch]:
    routine = copy_planes.compile(e=Elements(tiling.itemsize, tiling.vector_bytes))
    return [Launch(routine, _arguments(planes)) for planes in tiling.planes]


def _arguments(p: Planes) -> Packed:
    return pack_record(
        Plane,
        axes=pack_axes(p.axes),
        constant=ZEROS if p.copy.source_offset is None else None,
        source_offset=p.copy.source_offset,
        target_offset=p.copy.target_offset,
        rows=p.rows.length,
        columns=p.columns.length,
        tile_rows=p.tile_rows,
        tile_columns=p.tile_columns,
        source_row=p.rows.strides[0],
        source_column=p.columns.strides[0],
        target_row=p.rows.strides[1],
        target_column=p.columns.strides[1],
    )
