"""A float16 matrix product for any shape, with tiles that fit the device's local buffer."""

import dynops
from dynops import tl


def infer(a, b, transpose_a, transpose_b):
    (m, k), (depth, n) = a.shape[:: -1 if transpose_a else 1], b.shape[:: -1 if transpose_b else 1]
    if k != depth:
        raise ValueError(f"after transposing, a has {k} columns, but b has {depth} rows.")
    return dynops.Spec((m, n), "float16")


def tiling(a, c, device, most_m, most_n, most_k):
    def even(length, most):
        """Nearly equal parts, so that the last is not mostly padding."""
        return device.align(-(-length // tl.count((length,), (most,))))

    def buffers(tile_m, tile_n, tile_k):
        return {
            "a": tl.Buffer((tile_m, tile_k), "float16", double=True),
            "b": tl.Buffer((tile_k, tile_n), "float16", double=True),
            "acc": tl.Buffer((tile_m, tile_n), "float32"),
        }

    def fits(*sides):
        """After aligning, and with the tile of c."""
        needed = sum(buffer.nbytes for buffer in buffers(*map(device.align, sides)).values())
        return needed <= device.local_buffer_bytes or max(sides) <= device.tile_alignment

    # The depth sets the order of the sums, so it follows from the device and K alone.
    while not fits(most_k, most_k, most_k):
        most_k //= 2
    while not fits(most_m, most_n, most_k) and max(most_m, most_n) > most_k:
        most_m, most_n = (most_m // 2, most_n) if most_m > most_n else (most_m, most_n // 2)
    (m, n), k = c.shape, a.size // c.shape[0]
    sides = even(m, most_m), even(n, most_n), even(k, most_k)
    return tl.Tiling(
        tl.count(c.shape, sides[:2]),
        data=dict(zip(("tile_m", "tile_n", "tile_k"), sides, strict=True)),
        local=buffers(*sides),
    )


@dynops.kernel
def matmul_tile(tile, t, a, b, c, local):
    a = a.T if t.transpose_a else a
    b = b.T if t.transpose_b else b
    rows, cols = tl.block(tile, c.shape, (t.tile_m, t.tile_n))
    tl.fill(local.acc, 0)
    for depth in tl.spans(a.shape[1], t.tile_k):
        tl.copy_in(local.a, a[rows, depth])
        tl.copy_in(local.b, b[depth, cols])
        tl.gemm(local.a, local.b, local.acc)
    tl.copy_out(c[rows, cols], local.acc)


def reference(a, b, transpose_a, transpose_b):
    return (a.T if transpose_a else a) @ (b.T if transpose_b else b)


dynamic_matmul = dynops.Operator(
    "prototype.json",
    infer=infer,
    tiling=tiling,
    kernel=matmul_tile,
    reference=reference,
    flops=lambda a, c: 2 * a.size * c.shape[1],
    choices={"most_m": (256, 64, 128, 512), "most_n": (256, 64, 128, 512), "most_k": (256, 128)},
    refusals=["a=float16[2,3] b=float16[4,5]", "a=float16[2,3] b=float16[3,5] transpose_b=True"],
    workloads=[
        "a=float16[1024,1024] b=float16[1024,1024]",
        "a=float16[64,2048] b=float16[2048,256]",
    ],
)
