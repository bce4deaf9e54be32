import pickle
from functools import partial

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dynops
from dynops.ops.linalg.cholesky.op import positive_definite
from dynops.runtime.registry import BUILT_IN, find_operator
from tests.kit_support import EXAMPLES
from tests.support import assert_same_bits, python, random


def assert_lazy_and_same(lazy, expected):
    assert isinstance(lazy, da.Array)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert_same_bits(np.asarray(lazy.compute(scheduler="synchronous")), np.asarray(expected))


def cut(data, array):
    """Into chunks of any sizes."""
    edges = [
        sorted({0, n, *data.draw(st.lists(st.integers(0, n), max_size=4))}) for n in array.shape
    ]
    return da.from_array(array, tuple(tuple(np.diff(each).tolist()) for each in edges))


PADDINGS = [{"pad_mode": mode} for mode in ("reflect", "constant", "replicate", "circular")]
PADDINGS += [{"center": False}, {"center": False, "align_to_window": True}]


@given(st.data(), st.sampled_from([1, 4, 15, 64]), st.sampled_from(PADDINGS), st.booleans())
def test_frames_across_any_chunks(data, n_fft, padding, as_power):
    x, win_length = (
        random((3, data.draw(st.integers(n_fft, 200)))),
        data.draw(st.integers(1, n_fft)),
    )
    options = {
        "hop_length": data.draw(st.integers(1, 2 * n_fft)),
        "win_length": win_length,
        **padding,
    }
    options |= {"window": random(win_length)} | ({} if as_power else {"return_complex": False})
    compute = dynops.spectrogram if as_power else dynops.stft
    assert_lazy_and_same(compute(cut(data, x), n_fft, **options), compute(x, n_fft, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"preset": "whisper"},
        {"dynamic_range": 3},
        {"preset": "whisper", "lengths": [999, 4000]},
        {"filters": abs(random((5, 201)))},
    ],
)
def test_log_mel_is_clamped_by_the_whole_clip(options):
    x = random((2, 4000)) * np.logspace(-9, 0, 4000, dtype="float32")
    lazy = dynops.log_mel(da.from_array(x, (1, 700)), 16_000, **options)
    assert_lazy_and_same(lazy, dynops.log_mel(x, 16_000, **options))
    assert lazy.numblocks[-1] > 1 or "lengths" in options


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_along_the_batch(dtype):
    a = random((5, 3, 4, 4), dtype)
    lazy = da.from_array(a, (2, 2, 3, 1))
    assert_lazy_and_same(dynops.logdet(lazy), dynops.logdet(a))
    for pair in zip(dynops.slogdet(lazy[0, 0]), dynops.slogdet(a[0, 0]), strict=True):
        assert_lazy_and_same(*pair)
    assert_lazy_and_same(dynops.istft(lazy * 1j, 6), dynops.istft(a * 1j, 6))


@given(st.data(), st.sampled_from([(), (1,), (3,), (2, 3)]), st.sampled_from([(), (1,), (3,)]))
def test_matmul_along_batch_rows_and_columns(data, left, right):
    flags = {name: data.draw(st.booleans()) for name in ("transpose_a", "transpose_b")}
    a = random(
        data.draw(st.sampled_from([(300,), (*left, *(5, 300)[:: 1 - 2 * flags["transpose_a"]])])),
        "f2",
    )
    b = random(
        data.draw(st.sampled_from([(300,), (*right, *(300, 7)[:: 1 - 2 * flags["transpose_b"]])])),
        "f2",
    )
    lazy = dynops.matmul(cut(data, a), cut(data, b) if data.draw(st.booleans()) else b, **flags)
    assert_lazy_and_same(lazy, dynops.matmul(a, b, **flags))


@given(st.data(), *[st.sampled_from([(), (1,), (3,), (2, 3)])] * 2)
def test_linear_algebra_along_batch_and_columns(data, left, right):
    a = positive_definite(random((*left, 4, 4)))
    b = random(data.draw(st.sampled_from([(4,), (*right, 4, 5)])))
    for function in (dynops.det, dynops.inv, dynops.cholesky):
        assert_lazy_and_same(function(cut(data, a)), function(a))
    for function in (dynops.solve, partial(dynops.solve_triangular, upper=True)):
        given_a = cut(data, a) if data.draw(st.booleans()) else a
        assert_lazy_and_same(function(given_a, cut(data, b)), function(a, b))


@pytest.mark.parametrize(
    "function", [dynops.inv, dynops.cholesky, partial(dynops.solve, b=np.ones((2, 5, 1, 2, 1)))]
)
def test_a_failure_has_its_index_in_the_whole_array(function):
    a = np.tile(np.eye(2), (5, 7, 1, 1))
    a[3, 5] = 0
    with pytest.raises(np.linalg.LinAlgError, match=r"a\[3, 5\] is") as caught:
        function(da.from_array(a, 2)).compute()
    assert pickle.loads(pickle.dumps(caught.value)).index == (3, 5)


def test_a_packed_weight():
    a, b = random((9, 30)), random((30, 7))
    assert_lazy_and_same(dynops.matmul(da.from_array(a, 4), dynops.pack(b)), dynops.matmul(a, b))


def test_mistakes_raise_at_once_and_nothing_is_computed():
    x = da.ones((4, 9)).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0)))
    dynops.stft(x, 4)
    for mistake, words in [
        (lambda: dynops.logdet(x), "equally long"),
        (lambda: dynops.stft(x[x[:, 0] > 0], 4), "compute_chunk_sizes"),
        (lambda: dynops.load(EXAMPLES / "softmax")(x), "map_blocks"),
        (lambda: dynops.plan("stft", x, n_fft=4), "Compute it first"),
    ]:
        with pytest.raises(dynops.Error, match=words):
            mistake()


def test_plans_operators_and_errors_pickle():
    x = random((2, 99))
    for operator in (*map(find_operator, BUILT_IN), dynops.load(EXAMPLES / "softmax")):
        assert pickle.loads(pickle.dumps(operator)) is operator
    plan = dynops.plan("stft", x, "hann", n_fft=8, threads=3)
    assert pickle.loads(pickle.dumps(plan)).explain() == plan.explain()
    with pytest.raises(dynops.Error) as caught:
        dynops.stft(x, 0)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), str(error), error.status) == (caught.type, str(caught.value), 161002)


CLUSTER = """
import dask.array as da, numpy as np, dynops
from distributed import Client, LocalCluster

if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((2, 9000), "float32")
    softmax = dynops.plan("examples/softmax", x)
    with LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster:
        with Client(cluster) as client:
            lazy = dynops.log_mel(da.from_array(x, (1, 2000)), 16_000, preset="whisper")
            print((lazy.compute() == dynops.log_mel(x, 16_000, preset="whisper")).all())
            print((client.submit(softmax.run, x).result() == softmax.run(x)).all())
            print(client.submit(softmax.run, x.T).exception().status)
"""


def test_on_two_worker_processes(tmp_path):
    (tmp_path / "cluster.py").write_text(CLUSTER)
    assert python("-B", tmp_path / "cluster.py").stdout == "True\nTrue\n161002\n"


def test_arrays_in_memory_are_read_at_the_call():
    window, b = np.ones(4), np.ones((8, 2))
    spectra = dynops.stft(da.ones(8), 4, 2, window=window, center=False)
    product = dynops.matmul(da.ones((1, 8)), b)
    window[...] = b[...] = 0
    assert spectra.compute()[0].tolist() == [4, 4, 4]
    assert product.compute().tolist() == [[8, 8]]


def test_whisper_features_stay_float32_under_query_planning():
    code = """
        import dask.array as da, dynops
        from tests.support import assert_same_bits, random
        x = random((2, 4000))
        lazy = dynops.log_mel(da.from_array(x, (1, 1500)), 16_000, preset="whisper")
        assert lazy.dtype == "float32"
        assert_same_bits(lazy.compute(), dynops.log_mel(x, 16_000, preset="whisper"))
    """
    python(code, DASK_ARRAY__QUERY_PLANNING=True)
