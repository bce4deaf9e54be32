from hypothesis import given, settings
from hypothesis import strategies as st

from dynops import Spec
from dynops.core.device import Device
from dynops.core.spec import ceil_div
from dynops.ops.matmul.cpu.choice import MAX_SPLIT_K_BYTES
from dynops.ops.matmul.cpu.sizing.blocked import row_unit, tile_budget
from dynops.ops.matmul.cpu.sizing.lanes import result_runs
from dynops.ops.matmul.cpu.tiling import tile
from dynops.ops.matmul.op import MATMUL

SIDES = st.integers(1, 65536) | st.integers(1, 300) | st.sampled_from([1, 4, 64, 4096, 65536])
DEVICES = st.builds(
    lambda cores, vectors, caches, dots: Device("", cores, *vectors, *caches, 1 << 40, dots),
    st.sampled_from([1, 2, 3, 8, 64]),
    st.sampled_from([(128, 16), (128, 32), (256, 16), (512, 32)]),
    st.sampled_from([(32 << 10, 256 << 10, 8 << 20), (48 << 10, 2 << 20, 96 << 20)]),
    st.booleans(),
)
DTYPES = st.sampled_from(["float16", "bfloat16", "float32", "float64"])
CALLS = st.tuples(st.sampled_from([1, 1, 3, 1000]), SIDES, SIDES, SIDES, DTYPES, st.booleans())


def tiling_of(arguments, device):
    batch, m, n, k, dtype, transpose_b = arguments
    inputs = (
        Spec((batch, m, k), dtype),
        Spec((batch, n, k) if transpose_b else (batch, k, n), dtype),
    )
    prototype = MATMUL.prototype
    call = prototype.check(prototype.bind(inputs, {"transpose_b": transpose_b}))
    return tile(call, MATMUL.infer(call), device)


@settings(max_examples=1000)
@given(CALLS, DEVICES)
def test_live_tiles_fit_the_caches_after_alignment(arguments, device):
    tiling = tiling_of(arguments, device)
    assert tiling == tiling_of(arguments, device)
    tiles, sizes = tiling.tiles, {region.name: region.nbytes for region in tiling.regions}
    assert sizes.pop("chunk sums", 0) <= device.cores * MAX_SPLIT_K_BYTES
    if tiles.strategy == "blocked":
        own = tiles.registers
        assert tiles.tile_m % row_unit(own) == tiles.tile_n % own.columns == 0
        assert own.rows * own.row_pitch <= device.l1_bytes
        assert sizes["b buffer"] <= 0.6 * device.l2_bytes
        assert sizes["a buffer"] + sizes["sums"] <= tile_budget(device)
    elif tiles.strategy in ("direct", "narrow", "lanes"):
        assert sum(sizes.values()) <= 1.1 * device.l2_bytes
    else:
        assert sizes["b buffer"] <= 0.6 * device.l2_bytes
        assert sum(sizes.values()) <= 1.25 * tile_budget(device)


@settings(max_examples=1000)
@given(CALLS, DEVICES)
def test_the_cores_get_equal_shares_of_any_large_product(arguments, device):
    batch, m, n, k, *_ = arguments
    tiling = tiling_of(arguments, device)
    step, tiles, p = tiling.steps[0], tiling.tiles, tiling.job.settings
    tile_work = min(tiles.tile_m, p.m) * min(tiles.tile_n, p.n) * tiling.job.depth
    tile_work *= tiling.job.full.columns if tiles.strategy == "lanes" else 1
    assert step.tiles * tile_work >= batch * m * n * k  # the tiles cover the product
    if batch * m * n * k >= 1e7 * device.cores:
        busiest = ceil_div(step.tiles, step.threads) * tile_work
        panel = tiles.registers.columns if tiles.heights else 1
        total = batch * p.m * ceil_div(p.n, panel) * panel * k  # a ragged panel costs a whole one
        assert busiest <= 1.5 * total / device.cores


@given(st.sampled_from([1, 2, 4]), st.sampled_from([1, 3]), DTYPES, DEVICES)
def test_no_tile_of_a_very_long_dot_product_keeps_ctrl_c_waiting(side, batch, dtype, device):
    step = tiling_of((batch, side, side, 10**10, dtype, True), device).steps[0]
    assert step.tile_nanoseconds < 1e9


def test_a_batch_of_columns_with_a_bias_is_turned_so_that_each_is_written_in_one_run():
    device = Device("", 1, 256, 16, 32 << 10, 256 << 10, 8 << 20, 1 << 40)
    inputs = Spec((200, 62, 2), "float32"), Spec((200, 2, 1), "float32")
    call = MATMUL.prototype.check(MATMUL.prototype.bind(inputs, {"bias": Spec(1, "float32")}))
    tiling = tile(call, MATMUL.infer(call), device)
    assert tiling.strategy == "lanes"
    assert result_runs(tiling.job.settings) == 1
