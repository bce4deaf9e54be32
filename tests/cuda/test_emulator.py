"""The emulator itself: it finds planted faults, and computes what the hardware is said to."""

import re

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

import dynops
from dynops.core.tables import forget_dependents
from dynops.runtime.cuda.launch import Address, GridLaunch
from dynops.runtime.devices import gpu_backend
from tests.cuda.emulator import gpu as emulator
from tests.cuda.emulator import ptx
from tests.cuda.support import needs_emulator, tensor

pytestmark = needs_emulator


def launch(kernel, *arguments, programs=1, **options):
    gpu_backend().gpu.launch(kernel, programs, arguments, {"enable_fp_fusion": False, **options})


@pytest.fixture
def edit_ptx(monkeypatch):
    """Replace a pattern in a kernel's PTX, for this test alone."""
    edited, parse = [], ptx.parse

    def edit(kernel, pattern, replacement=""):
        def parse_edited(text):
            text, count = re.subn(pattern, replacement, text)
            assert count
            return parse(text)

        edited.append(kernel)
        kernel.device_caches.clear()
        monkeypatch.setattr(ptx, "parse", parse_edited)

    yield edit
    for kernel in edited:
        kernel.device_caches.clear()


@triton.jit(do_not_specialize=("read", "written", "step"))
def copy(source, target, read, written, step):
    index = tl.arange(0, 128)
    tl.store(target + written + tl.program_id(0) * step + index, tl.load(source + read + index))


@pytest.mark.parametrize(("read", "written"), [(1, 0), (-1, 0), (0, 1), (0, -1)])
def test_an_overrun_by_one_element(read, written):
    source, target = tensor(140)[4:132], torch.zeros(140)[4:132]
    launch(copy, source, target, 0, 0, 0)
    assert torch.equal(target, source)
    with pytest.raises(RuntimeError, match=r"out of bounds: 4 bytes .* from test_emulator.py:\d+"):
        launch(copy, source, target, read, written, 0)


def test_a_program_may_touch_only_its_operands_and_write_no_input(monkeypatch):
    def plan_with(source, target, read):
        addresses = {
            "source": Address(source, np.dtype("f")),
            "target": Address(target, np.dtype("f")),
        }
        steps = [GridLaunch(copy, 1, {**addresses, "read": read, "written": 0, "step": 0})]
        monkeypatch.setattr("dynops.ops.convert_layout.cuda.copy_launches", lambda *_: steps)
        forget_dependents()
        return dynops.plan("convert_layout", x, source="NCHW", target="NCHW", device="cuda")

    x = tensor(256)[:128].view(1, 1, 1, 128)
    assert torch.equal(plan_with("x", "out", 0).run(x), x)
    with pytest.raises(RuntimeError, match="out of bounds"):
        plan_with("x", "out", 1).run(x)
    with pytest.raises(RuntimeError, match="a write to an input"):
        plan_with("out", "x", 0).run(x)
    forget_dependents()


@triton.jit(do_not_specialize=("start",))
def falsely_aligned(source, target, start):
    index = tl.arange(0, 512)
    tl.store(target + index, tl.load(source + tl.multiple_of(start - 1, 4) + index))


def test_a_misaligned_vector():
    source, target = tensor(516), torch.zeros(512)
    launch(falsely_aligned, source, target, 5)
    with pytest.raises(RuntimeError, match=r"misaligned access: .* is no multiple of 16"):
        launch(falsely_aligned, source, target, 3)


def test_races_between_programs():
    source, target = tensor(128), torch.zeros(512)
    launch(copy, source, target, 0, 0, 128, programs=2)
    launch(copy, source, target, 0, 0, 0, programs=2)  # both write the same values
    with pytest.raises(RuntimeError, match="race in global memory: a write after a write"):
        launch(copy, source, target, 0, 0, 127, programs=2)
    # The second program overwrites what both read.
    with pytest.raises(RuntimeError, match="a write after a read by program 0"):
        launch(copy, target, target, 128, 0, 128, programs=2)
    with emulator.backwards(), pytest.raises(RuntimeError, match="read after a write by program 1"):
        launch(copy, target, target, 128, 0, 128, programs=2)


@triton.jit
def reverse_in_place(x, HAS_BARRIER: tl.constexpr):
    index = tl.arange(0, 128)
    values = tl.load(x + 127 - index)
    if HAS_BARRIER:
        tl.debug_barrier()
    tl.store(x + index, values)


def test_a_race_between_warps():
    x = torch.arange(128.0)
    launch(reverse_in_place, x, True)
    assert x.tolist() == [*range(128)][::-1]
    with pytest.raises(RuntimeError, match=r"race in global memory: .* program 0, warp 1"):
        launch(reverse_in_place, x, False)


@triton.jit
def scatter(target, places):
    index = tl.arange(0, 32)
    tl.store(target + tl.load(places + index), index)


def test_a_race_between_lanes():
    with pytest.raises(RuntimeError, match="two lanes write different values"):
        launch(scatter, torch.zeros(32).int(), torch.arange(32) // 2, num_warps=1)


@triton.jit
def take_tickets(counter, tickets):
    tl.store(tickets + tl.program_id(0), tl.atomic_add(counter, 1, sem="relaxed"))


def test_atomics_do_not_race_and_show_the_order_of_programs():
    counter, tickets = torch.zeros(1).int(), torch.zeros(3).int()
    launch(take_tickets, counter, tickets, programs=3)
    assert tickets.tolist() == [0, 1, 2]
    with emulator.backwards():
        launch(take_tickets, counter, tickets, programs=3)
    assert tickets.tolist() == [5, 4, 3]


@triton.jit(do_not_specialize=("count",))
def transpose(source, target, count):
    row, column = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    for n in range(count):
        tile = tl.load(source + 1024 * n + 32 * row + column)
        tl.store(target + 1024 * n + 32 * column + row, tile)


@pytest.mark.parametrize(
    ("pattern", "replacement", "words"),
    [
        (r"bar\.sync\s+0;(?=[^:]*?st\.shared)", "", "race in shared memory"),
        (r"bar\.sync\s+0;", "", "shared memory that nothing wrote"),
        ("global_smem;", "1040;", "out of bounds: .* in shared memory"),
        ("global_smem;", "1026;", "misaligned access"),
        (r"add\.s64", "vadd.s64", r"unknown instruction: vadd\.s64"),
        (r"add\.s32", "add.sat.s32", r"unknown instruction: add\.sat\.s32"),
        (r"%tid\.x", "%clock", "unknown operand: %clock"),
    ],
)
def test_faults_around_shared_memory(edit_ptx, pattern, replacement, words):
    source, target = tensor((2, 32, 32)), torch.zeros(2, 32, 32)
    launch(transpose, source, target, 2)
    assert torch.equal(target, source.mT)
    edit_ptx(transpose, pattern, replacement)
    with pytest.raises(RuntimeError, match=words):
        launch(transpose, source, target, 2)


@triton.jit(do_not_specialize=("steps",))
def product(a, b, sums, steps):
    """Add the products of `steps` pairs of 64 x 32 blocks, the second transposed, to the sums."""
    side, depth = tl.arange(0, 64), tl.arange(0, 32)
    sums += 64 * side[:, None] + side[None, :]
    total = tl.load(sums)
    for n in range(steps):
        if isinstance(a, tl.tensor_descriptor):
            left, right = a.load([64 * n, 0]), b.load([64 * n, 0])
        else:
            block = 32 * (64 * n + side[:, None]) + depth[None, :]
            left, right = tl.load(a + block), tl.load(b + block)
        total = tl.dot(left, right.T, total, input_precision="tf32")
    tl.store(sums, total)


@pytest.mark.parametrize(
    ("is_described", "pattern", "words"),
    [
        (False, r"cp\.async\.wait_group[^;]*;", "read after a write .* still under way"),
        (False, r"wgmma\.wait_group[^;]*;", "write after a read .* still under way"),
        (True, r"mbarrier\.try_wait[^;]*;", "read after a write .* still under way"),
        (True, r"@\S+ mbarrier\.arrive[^;]*;", "deadlock"),
    ],
)
def test_missing_waits_for_work_in_the_background(edit_ptx, is_described, pattern, words):
    a, b = ((4 * tensor((6, 64, 32), seed=seed)).round().half() for seed in (0, 1))
    factors = [
        TensorDescriptor.from_tensor(x.view(-1, 32), [64, 32]) if is_described else x
        for x in (a, b)
    ]
    launch(product, *factors, sums := torch.zeros(64, 64), 6, num_stages=3)
    assert torch.equal(sums, (a.float() @ b.float().mT).sum(0))
    edit_ptx(product, pattern)
    with pytest.raises(RuntimeError, match=words):
        launch(product, *factors, sums, 6, num_stages=3)


ULP = 2.0**-23
# The old sum, the products in order, and the result on sm_80 and on sm_90.
HALF_SUMS = [
    (1, [ULP / 2] * 3, 1 + ULP, 1 + ULP),  # to nearest it would be 1 + 2 ULP
    (-1, [-ULP / 2] * 3, -1 - ULP, -1 - ULP),
    (1, [ULP / 4] * 4, 1, 1 + ULP),
    (1, [ULP / 8] * 8, 1, 1),
    (1, [ULP / 2, *[0] * 7, ULP / 2], 1, 1 + ULP),  # in two blocks, and in one
    (1, [ULP / 2, *[0] * 15, ULP / 2], 1, 1),
    (1, [-1, 2.0**-28], 0, 0),
    (0, [2.0**-36], 2.0**-36, 2.0**-36),  # from a subnormal factor
    (1, [np.inf], np.inf, np.inf),
]
TF32_SUMS = [
    (0, [2 - ULP], 2 - 2.0**-10, 2 - 2.0**-10),
    (1, [ULP / 2, 0, 0, 0, ULP / 2], 1, 1 + ULP),
    (1, [ULP / 2, *[0] * 7, ULP / 2], 1, 1),
]


@pytest.mark.usefixtures("each_architecture")
@pytest.mark.parametrize(("dtype", "cases"), [(torch.half, HALF_SUMS), (torch.float, TF32_SUMS)])
def test_the_matrix_unit_rounds_as_published(dtype, cases):
    a, b, sums = torch.zeros(64, 32), torch.zeros(64, 32), torch.zeros(64, 64)
    for n, (old, products, *_) in enumerate(cases):
        sums[n, n], b[n] = old, 2.0**-14
        a[n, : len(products)] = torch.tensor(products) * 2**14
    launch(product, a.to(dtype), b.to(dtype), sums, 1, num_stages=3)
    column = 2 if gpu_backend().gpu.properties.architecture == 80 else 3
    assert sums.diagonal()[: len(cases)].tolist() == [case[column] for case in cases]


@triton.jit
def with_instruction(x, y, INSTRUCTION: tl.constexpr):
    index = tl.arange(0, 1024)
    values = [tl.load(x + index)]
    tl.store(y + index, tl.inline_asm_elementwise(INSTRUCTION, "=r,r", values, tl.float32, True, 1))


@pytest.mark.parametrize(
    ("instruction", "function", "allowed"),
    [
        ("div.full.f32 $0, 0f40400000, $1;", lambda x: 3 / x, lambda y: 2 * np.spacing(y)),
        ("rcp.approx.f32 $0, $1;", np.reciprocal, np.spacing),
        ("ex2.approx.f32 $0, $1;", np.exp2, lambda y: 2 * np.spacing(y)),
        ("sqrt.approx.f32 $0, $1;", np.sqrt, lambda y: y * 2**-23),
        ("lg2.approx.f32 $0, $1;", np.log2, lambda y: 2**-22),
        ("sin.approx.f32 $0, $1;", np.sin, lambda y: 2**-20.5),
        ("div.rn.f32 $0, 0f40400000, $1;", lambda x: 3 / x, lambda y: np.spacing(y) / 2),
    ],
)
def test_an_approximation_is_off_by_its_documented_error(instruction, function, allowed):
    x, y = torch.linspace(0.6, 1.9, 1024), torch.zeros(1024)
    launch(with_instruction, x, y, instruction)
    exact = function(x.double().numpy())
    errors = (y.numpy() - exact) / allowed(exact.astype("float32"))
    assert -1 <= errors.min() < -0.9
    assert 0.9 < errors.max() <= 1


@triton.jit
def convert(x, y):
    index = tl.arange(0, 4096)
    tl.store(y + index, tl.load(x + index).to(y.dtype.element_ty))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_rounding_to_halves_and_back(dtype):
    # Few bits, so that many are ties. The scales reach the subnormals and overflow.
    scales = torch.exp2(torch.arange(4096) % 64 - 38.0) ** (1 + 2.5 * (dtype == torch.bfloat16))
    x = (tensor(4096) * 2048).round() * scales
    x[:4] = torch.tensor([torch.inf, torch.nan, -0.0, torch.finfo().max])
    launch(convert, x, halves := torch.zeros(4096, dtype=dtype))
    launch(convert, halves, y := torch.zeros(4096))
    torch.testing.assert_close(y, x.to(dtype).float(), rtol=0, atol=0, equal_nan=True)


@triton.jit
def functions(x, y):
    index = tl.arange(0, 128)
    values = tl.load(x + index)
    size = tl.abs(values)
    tl.store(y + index, libdevice.sin(values))
    tl.store(y + 128 + index, libdevice.log(size))
    tl.store(y + 256 + index, libdevice.pow(size, tl.full((128,), 0.25, size.dtype)))
    tl.store(y + 384 + index, libdevice.atan(values))
    tl.store(y + 512 + index, libdevice.exp(-size))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nvidias_own_functions(dtype):
    """They branch, call, use tables and local memory, and round in several modes."""
    x = tensor(128, dtype) * 10.0 ** (torch.arange(128) % 16 - 3)
    launch(functions, x, y := x.new_zeros(5, 128))
    wide = x.numpy().astype(np.longdouble)
    exact = np.sin(wide), np.log(abs(wide)), abs(wide) ** 0.25, np.arctan(wide), np.exp(-abs(wide))
    limits = np.finfo(dtype)
    np.testing.assert_allclose(y.numpy(), exact, rtol=4 * limits.eps, atol=limits.tiny)
