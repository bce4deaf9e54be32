import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dynops
from dynops.ops.linalg.batch.cpu.tiling import DOUBLED_UP_TO
from tests.support import assert_same_bits, four_ulp, random


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_every_size_across_the_strategies_edges(dtype):
    for n in [*range(1, 100), 159, 160, 161, 191, 192, 193, 257]:
        a = np.linalg.qr(random((3, n, n), dtype, n)).Q * 3  # its pivots move, but it is benign
        sign, log = dynops.slogdet(a)
        with np.errstate(all="ignore"):  # on Arm, NumPy warns of a division even for [[3 + 0j]]
            exact = np.linalg.slogdet(a.astype("complex128"))
        np.testing.assert_allclose(sign, exact.sign, atol=n * four_ulp(dtype))
        np.testing.assert_allclose(log, exact.logabsdet, rtol=four_ulp(dtype))


@settings(max_examples=40)
@given(st.integers(1, 300), st.integers(1, 20), st.integers(1, 5), st.data())
def test_a_matrix_has_the_same_bits_in_any_batch_and_thread_count(n, batch, threads, data):
    a, index = random((batch, n, n)), data.draw(st.integers(0, batch - 1))
    together = dynops.plan("slogdet", a, threads=threads).run(a)
    for alone, among in zip(dynops.slogdet(a[index].copy("F")), together, strict=True):
        assert_same_bits(alone, among[index])


@pytest.mark.parametrize("n", [3, DOUBLED_UP_TO, DOUBLED_UP_TO + 1])
def test_every_lane_of_full_and_ragged_bundles(n):
    a = np.linalg.qr(random((33, n, n))).Q * np.arange(2, 35, dtype="float32")[:, None, None]
    a[14, :, 0] = 0  # for the fallback
    exact = np.linalg.slogdet(a.astype("float64"))
    for batch in (7, 8, 9, 15, 16, 17, 32, 33):
        sign, log = dynops.slogdet(a[:batch])
        np.testing.assert_array_equal(sign, exact.sign[:batch])
        np.testing.assert_allclose(log, exact.logabsdet[:batch], rtol=four_ulp("float32"))


def test_threads_share_a_large_matrix():
    a = random((3, 700, 700))
    shared, solo = (dynops.plan("slogdet", a, threads=threads) for threads in (8, 1))
    assert "share each matrix" in shared.explain()
    for _ in range(5):
        assert_same_bits(np.stack(shared.run(a)), np.stack(solo.run(a)))


@pytest.mark.parametrize("n", [8, 64, 300])
def test_the_workspace_does_not_grow_with_the_batch(n):
    specs = [dynops.Spec((batch, n, n), "float32") for batch in (10_000, 10_000_000)]
    assert len({dynops.plan("logdet", spec, threads=2).workspace_size for spec in specs}) == 1
