"""Each operator on more than 2^31 elements: `python -m benchmarks.huge_arrays`. It needs 16 GB.

The data repeats, so every part of a result must have the bits of a small call.
"""

import time
from collections.abc import Callable

import numpy as np

import dynops
from benchmarks.trial import sized

PERIOD = 7  # no power of two: an index that wraps round would land on other data
EDGE = sized(2**31, 2**12)  # where an index of 32 bits would wrap round
ELEMENTS = EDGE + EDGE // 128


def check(title: str, call: Callable[[np.ndarray], np.ndarray], *shape: int, dtype: str) -> None:
    """`call` must treat the items of the first axis alike. Its input or its result is huge."""
    items = np.random.default_rng(0).uniform(1, 9, (PERIOD, *shape)).astype(dtype)
    expected = call(items)
    repeats = ELEMENTS // max(items.size, expected.size) + 1
    x, start = np.tile(items, (repeats, *[1] * len(shape))), time.perf_counter()
    result = call(x)
    seconds = time.perf_counter() - start
    step = PERIOD * max(1, 2**24 // expected.size)
    for first in range(0, len(result), step):
        part = result[first : first + step].reshape(-1, *expected.shape)
        if not (part == expected).all():
            raise SystemExit(f"{title}: wrong from item {first} on")
    print(f"| {title} | {x.size:.3g} | {result.size:.3g} | {seconds:.1f} |", flush=True)


def as_one_signal(operator: Callable[..., np.ndarray], **settings: object) -> Callable:
    """An item is one hop, and so one frame."""

    def call(x: np.ndarray) -> np.ndarray:
        return operator(x.reshape(-1), hop_length=x.shape[1], center=False, **settings).T

    return call


def resynthesised(spectra: np.ndarray) -> np.ndarray:
    wide = np.broadcast_to(spectra.T, (257, len(spectra)))
    return dynops.istft(wide, 512, 512, center=False).reshape(-1, 512)


@dynops.vectorize(signature="(t)->(t)", dynamic="t")
def running_total(xs: np.ndarray) -> np.ndarray:
    return dynops.scan(lambda total, x: (total + x,) * 2, 0, xs)[1]


def main() -> None:
    print("| Call | Elements in | Elements out | Seconds |\n|---|--:|--:|--:|")
    check("stft", as_one_signal(dynops.stft, n_fft=400), 1000, dtype="float16")
    levels = as_one_signal(dynops.spectrogram, n_fft=512, onesided=False)
    check("spectrogram", levels, 512, dtype="float16")
    features = as_one_signal(dynops.log_mel, sample_rate=16_000, dynamic_range=3)
    check("log_mel", features, 400, dtype="float16")
    check("istft", resynthesised, 1, dtype="complex64")
    for n in (4, 64):
        check(f"slogdet, n = {n}", lambda a: dynops.slogdet(a)[1], n, n, dtype="float16")
    b = np.random.default_rng(1).standard_normal((300, 300)).astype("float16")
    check("matmul, tall", lambda a: dynops.matmul(a, b), 300, dtype="float16")
    check("matmul, wide", lambda a: dynops.matmul(b[:2], a.T).T, 300, dtype="float16")
    check("convert_layout", lambda x: dynops.convert_layout(x, "NCHW", "NHWC"), 3, 9, 9, dtype="u1")
    check("vectorize", dynops.vectorize(lambda x: x + x), dtype="u1")
    check("scan", running_total, 1000, dtype="u1")
    check("resample", lambda x: dynops.resample(x, 8, 1), 20_000, dtype="float16")
    check("rfft", lambda x: dynops.rfft(x, 64), 1000, dtype="float16")
    check("convolve", lambda x: dynops.convolve(x, np.ones(900), "valid"), 1000, dtype="float16")
    check("svdvals", dynops.svdvals, 64, 2, dtype="u1")

    a = np.zeros(ELEMENTS, "float16")
    a[[0, EDGE - 1, EDGE, -1]] = 1, 2, 4, 8
    if dynops.matmul(a, a) != 85:
        raise SystemExit("matmul is wrong at a huge K")


if __name__ == "__main__":
    main()
