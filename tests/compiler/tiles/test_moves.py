"""Copies: ragged edges, strides, transposes, dtypes and layouts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dynops
from dynops import Spec, simd, tl
from dynops.core.spec import spec_of
from tests.kit_support import on_both_machines, operands, run
from tests.support import assert_same_bits, guarded, random, spread_out

SIDES = st.sampled_from([1, 3, 4, 15, 16, 17, 33, 70])


@dynops.kernel
def through_a_buffer(tile, t, x, y, local):
    part = tl.block(tile, y.shape, local.b.shape)
    tl.copy_in(local.b, x[part])
    tl.copy_out(y[part], local.b)


COPY = dynops.Operator(
    {
        "op_name": "copy",
        "input_desc": operands("x"),
        "output_desc": operands("y"),
        "attr_desc": [{"name": "to", "data_type": "str"}],
    },
    infer=lambda x, to: Spec(x.shape, to),
    tiling=lambda x: tl.Tiling(
        tl.count(x.shape, (20, 40)), local={"b": tl.Buffer((20, 40), x.dtype)}
    ),
    kernel=through_a_buffer,
    reference=lambda x: x,
)


def fenced(array, at_end):
    copy = guarded(spec_of(array), at_end)
    copy[...] = array
    return copy


@pytest.mark.parametrize(
    ("source", "target"), [("f4", "f4"), ("f2", "f8"), (">f8", "bfloat16"), ("i1", "f2")]
)
@given(SIDES, SIDES, st.sampled_from("CFS"), st.sampled_from("CFS"), st.booleans())
def test_any_shape_and_strides_with_no_access_beyond(
    source, target, rows, columns, inward, outward, at_end
):
    def arranged(array, order):
        return spread_out(array) if order == "S" else fenced(array.copy(order), at_end)

    x = random((rows, columns), source)
    expected = x.astype(Spec(1, target).dtype)
    out = arranged(np.zeros_like(expected), outward)
    COPY(arranged(x, inward), to=target, out=out)
    assert_same_bits(out, expected)


@on_both_machines
def test_padding(machine):
    @dynops.kernel
    def kernel(tile, t, x, y, local):
        tl.fill(local.b, 9)
        filled = tl.copy_in(local.b[0], x.T, pad=-1)
        tl.copy_in(local.b[1], filled * 2, pad=None)
        y[...] = local.b

    x = random((2, 3))
    result = run(
        machine, kernel, [x], Spec((2, 4, 20), "f4"), local={"b": tl.Buffer((2, 4, 20), "f4")}
    )
    for found, inside, pad in zip(result, (x.T, 2 * x.T), (-1, 9), strict=True):
        assert_same_bits(found, np.pad(inside, [(0, 1), (0, 18)], constant_values=pad))


@on_both_machines
@pytest.mark.parametrize("source", ["NCHW", "NHWC", "NC1HWC0"])
@pytest.mark.parametrize("target", ["NCHW", "NHWC", "NC1HWC0"])
def test_layouts_on_the_way_in_and_out(machine, source, target):
    @dynops.kernel
    def kernel(tile, t, x, there, back, local):
        tl.copy_in(local.b, x, layout=f"{source}->{target}")
        tl.copy_out(there, local.b)
        tl.copy_out(back, local.b, layout=f"{target}->{source}")

    nchw = random((2, 21, 3, 17), "float16")
    padded = np.pad(nchw, [(0, 0), (0, 11), (0, 0), (0, 0)])
    nchw = padded if source == "NC1HWC0" else nchw
    forms = {
        "NCHW": nchw,
        "NHWC": nchw.transpose(0, 2, 3, 1).copy(),
        "NC1HWC0": padded.reshape(2, 2, 16, 3, 17).transpose(0, 1, 3, 4, 2).copy(),
    }
    x, expected = forms[source], forms[target]
    specs, local = (spec_of(expected), spec_of(x)), {"b": tl.Buffer(expected.shape, "f4")}
    there, back = run(machine, kernel, [x], specs, local=local)
    assert_same_bits(there, expected)
    assert_same_bits(back, x)


@on_both_machines
def test_every_augmented_assignment_writes_through_a_view(machine):
    def steps(b, x):
        b[...] = x
        row = b[1]
        row **= 2
        row //= 3
        row <<= 4
        row |= 5
        row ^= x[0]
        row >>= 1
        row &= 1023
        row %= 97

    @dynops.kernel
    def kernel(tile, t, x, y, local):
        steps(local.b, x)
        y[:] = local.b

    x, expected = np.arange(-20, 20, dtype="i4").reshape(2, 20), np.empty((2, 20), "i4")
    steps(expected, x)
    local = {"b": tl.Buffer((2, 20), "i4")}
    assert_same_bits(run(machine, kernel, [x], spec_of(x), local=local), expected)


@on_both_machines
def test_indexing_stretching_and_updates_in_place(machine):
    def steps(b, x):
        b[...] = x
        b[1:3, ::3] += x[0, :7][None]
        row = b[3]
        row *= x[2, 5]
        b[:, 0] = x[:, 19]
        b -= x[:, 1, None] * x[1]

    @dynops.kernel
    def kernel(tile, t, x, y, local):
        steps(local.b, x)
        local.b /= 2
        y[:] = local.b

    x, expected = random((4, 20)), np.empty((4, 20), "f4")
    steps(expected, x)
    assert_same_bits(
        run(machine, kernel, [x], spec_of(x), local={"b": tl.Buffer((4, 20), "f4")}), expected / 2
    )


@on_both_machines
@pytest.mark.parametrize("arrange", [np.asarray, spread_out])
def test_the_vector_layer(machine, arrange):
    @dynops.kernel
    def kernel(tile, t, x, y, total, local):
        sums = 0
        for span in tl.spans(x.shape[0], simd.lanes()):
            v = simd.load(x[span], fill=0)
            swapped = simd.shuffle(v, v, [lane ^ 1 for lane in range(simd.lanes())])
            simd.store(y[span], tl.fma(swapped, simd.splat(2), simd.iota("float32") + span.start))
            sums += v
        total[()] = tl.sum(sums + simd.splat(0))

    x = np.arange(38, dtype="float16")
    y, total = run(machine, kernel, [arrange(x)], (Spec(38, "f4"), Spec((), "f4")))
    assert y.tolist() == [2 * (n ^ 1) + n for n in range(38)]
    assert total == x.sum()
