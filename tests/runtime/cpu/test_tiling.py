import pytest

from dynops.compiler import Offset, Record
from dynops.core.workspace import Region
from dynops.runtime.cpu.tiling import CpuTiling, Step


@pytest.mark.parametrize(("microseconds", "threads"), [(5, 1), (10, 2), (200, 10), (3000, 100)])
def test_threads_grow_with_the_work(microseconds, threads):
    assert Step("", "", 1000, microseconds, 1000).threads == threads


class Buffers(Record):
    count: int
    row_sums: Offset
    pivots: Offset


TILING = CpuTiling("any", "", (), (Region("pivots", 8), Region("row sums", 8)))


def test_an_offset_field_finds_the_region_of_its_name():
    assert TILING.offset("row sums") > 0
    assert [*TILING.pack(Buffers, count=3).words] == [3, TILING.offset("row sums"), 0]


def test_an_offset_that_is_given_is_kept():
    assert [*TILING.pack(Buffers, count=3, row_sums=-1).words] == [3, -1, 0]
