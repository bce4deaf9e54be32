"""SwiGLU on a GPU. It has a file of its own, so that only a call on a GPU imports Triton."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=("count",))  # so that a new length compiles nothing
def swiglu_block(gate, up, y, beta, count: tl.int64, size: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * size + tl.arange(0, size)
    g = tl.load(gate + index, index < count).to(tl.float32)
    u = tl.load(up + index, index < count).to(tl.float32)
    tl.store(y + index, g * u / (1 + tl.exp(-beta * g)), index < count)
