"""Calls that between them reach every kernel: the operator, inputs, other lengths, attributes."""

import itertools

from dynops import Spec


def signals(dtype, *rest, least=1000):
    shapes = (3, least + 999), (1, least), (16, 16 * least), (17, 4 * least + 1)
    first, *others = (
        (Spec(shape, dtype), *(Spec(shape[0], "int32") if x == "lengths" else x for x in rest))
        for shape in shapes
    )
    return first, others


def spectra(bins, window):
    shapes = (3, bins, 7), (1, bins, 16), (16, bins, 2)
    first, *others = ((Spec(shape, "complex64"), window) for shape in shapes)
    return first, others


def matrices(n, dtype, scaled=False):
    first, *others = (
        (Spec((count, n, n), dtype), *[Spec(count, dtype)] * scaled) for count in (3, 1, 16, 100)
    )
    return first, others


def systems(n, dtype):
    sizes = (3, 5), (1, 1), (16, 16), (100, 999)
    first, *others = ((Spec((count, n, n), dtype), Spec((n, k), dtype)) for count, k in sizes)
    return first, others


def products(dtype, turned, bias_rank=0):
    sizes = (
        (300, 512, 768),
        (1, 512, 768),
        (16, 4096, 4096),
        (1, 1, 1),
        (7, 33, 5),
        (4096, 64, 4099),
    )
    first, *others = (
        (
            Spec((*batch, m, k), dtype),
            Spec((*batch, *((n, k) if turned else (k, n))), dtype),
            Spec((m, n)[-bias_rank:], dtype) if bias_rank else None,
        )
        for batch in ((), (2, 3))
        for m, k, n in sizes[: 6 if not batch else 1]
    )
    return first, others, {"transpose_b": turned}


def gradients(absent, hop, rows=None, bins=None):
    """Signals of whole hops, each with a gradient for its `rows` of Kaldi's or its `bins`."""
    first, *others = (
        (
            Spec((clips, hop * n), "float32"),
            *[None] * absent,
            Spec((clips, n, rows) if rows else (clips, bins, n + 1), "float32"),
        )
        for clips, n in ((3, 7), (1, 16), (16, 2))
    )
    return first, others


IMAGES = [(Spec(shape, "float16"),) for shape in ((2, 64, 8, 8), (1, 3, 1, 99), (16, 1, 5, 1))]
MELS = {"sample_rate": 16_000}

CALLS = {
    "stft 400": ("stft", *signals("float32", Spec(400, "float32"), "lengths"), {"n_fft": 400}),
    "stft of halves": ("stft", *signals("float16", "hann"), {"n_fft": 512}),
    "stft by matrix": ("stft", *signals("float32", "hann"), {"n_fft": 400, "strategy": "dft"}),
    "whisper": ("log_mel", *signals("float32"), {**MELS, "preset": "whisper"}),
    "unit window": (
        "log_mel",
        *signals("float32", Spec(400, "float32")),
        {**MELS, "preset": "torchaudio", "n_mels": 40, "normalized": True, "preemphasis": 0.5},
    ),
    "kaldi": ("mfcc", *signals("float32", None, "lengths"), {**MELS, "preset": "kaldi"}),
    "long frames": (
        "log_mel",
        *signals("float32", None, None, Spec((4, 16385), "float32"), least=20_000),
        {**MELS, "n_fft": 32768, "hop_length": 16384},
    ),
    "kaldi's gradient": (
        "fbank_gradient",
        *gradients(1, 4, rows=1),
        {
            "sample_rate": 1000,
            "n_mels": 1,
            "frame_length": 8,
            "frame_shift": 4,
            "snip_edges": False,
        },
    ),
    "long gradient": (
        "spectrogram_gradient",
        *gradients(2, 16384, bins=16385),
        {"n_fft": 32768, "hop_length": 16384},
    ),
    "istft": ("istft", *spectra(129, "hann"), {"n_fft": 256}),
    "long istft": ("istft", *spectra(16385, "hann"), {"n_fft": 32768}),
    "fft": ("fft", *signals("complex64"), {"n": 64}),
    "long rfft": ("rfft", *signals("float32"), {"n": 32768}),
    "direct sums": ("convolve", *signals("float32", Spec(5, "float32")), {}),
    "overlap-save": ("convolve", *signals("float32", Spec(50, "float32")), {}),
    "resample": ("resample", *signals("float32"), {"sample_rate": 17, "new_rate": 19}),
    "resident": ("slogdet", *matrices(8, "float32"), {}),
    "blocked": ("slogdet", *matrices(70, "float32"), {}),
    "resident gradient": ("logdet_gradient", *matrices(8, "float32", True), {}),
    "solve": ("solve", *systems(8, "float32"), {}),
    "blocked solve": ("solve", *systems(70, "float32"), {}),
    "cholesky": ("cholesky", *matrices(8, "float32"), {}),
    "blocked cholesky": ("cholesky", *matrices(70, "float32"), {}),
    "complex product": ("matmul", *products("complex64", False)),
    "linear": ("matmul", *products("float16", True, 1)),
    "float32 product": ("matmul", *products("float32", False)),
    "layouts": ("convert_layout", IMAGES[0], IMAGES[1:], {"source": "NCHW", "target": "NHWC"}),
}
QUICK = [*CALLS]

CALLS |= {
    f"stft {n_fft} {dtype}": ("stft", *signals(dtype, "hann", least=n_fft + 999), {"n_fft": n_fft})
    for n_fft in (64, 401, 441, 1024, 2048, 8192)
    for dtype in ("float32", "float64", "complex64")
}
CALLS |= {f"istft {n}": ("istft", *spectra(n // 2 + 1, "hann"), {"n_fft": n}) for n in (400, 2048)}
CALLS |= {
    f"log-mel's gradient {n}": (
        "log_mel_gradient",
        *gradients(3, n, bins=80),
        {**MELS, "n_fft": n, "hop_length": n, "power": 1 + (n < 1024)},
    )
    for n in (400, 1024, 2048)
}
CALLS |= {"adjoint": ("stft_adjoint", *spectra(257, None), {"n_fft": 512, "hop_length": 128})}
CALLS |= {
    f"{name} {n} {dtype}": (name, *matrices(n, dtype, name != "slogdet"), {})
    for name in ("slogdet", "logdet_gradient")
    for n in (3, 16, 24, 32, 48, 64, 300)
    for dtype in ("float32", "complex64", "float64")
}
CALLS |= {
    f"{dtype} product": ("matmul", *products(dtype, False)) for dtype in ("bfloat16", "float64")
}
for n, dtype in itertools.product((3, 16, 32, 64, 300), ("float32", "complex64", "float64")):
    CALLS |= {f"{f} {n} {dtype}": (f, *matrices(n, dtype), {}) for f in ("det", "inv", "cholesky")}
    CALLS[f"solve {n} {dtype}"] = "solve", *systems(n, dtype), {}
    CALLS[f"triangular {n} {dtype}"] = "solve_triangular", *systems(n, dtype), {"upper": False}
CALLS |= {"full bias": ("matmul", products("float16", False, 2)[0], [], {})}
CALLS["svd 8 float64"] = "svd", *matrices(8, "float64"), {"check": False}
CALLS["expm 8 float64"] = "expm", *matrices(8, "float64"), {}
