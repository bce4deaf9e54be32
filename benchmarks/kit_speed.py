"""The example operators against their peers: `python -m benchmarks.kit_speed`."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

import dynops
from benchmarks.timing import Contender, race
from dynops.kit.perf.timing import copying

EXAMPLES = Path(__file__).parent.parent / "examples"
SHAPES = [(4096, 1024), (512, 512), (32768, 128), (20000, 77), (64, 50257), (8, 1_000_000)]
PRODUCTS = [(1024, 1024, 1024), (1009, 1531, 1201), (2048, 2048, 2048)]
ATTENTION = [  # the queries' shape, the keys, and whether it is causal
    ((1, 8, 1024, 64), 1024, False),
    ((1, 8, 1024, 64), 1024, True),
    ((8, 12, 197, 64), 197, False),
    ((1, 4, 2048, 128), 2048, True),
    ((32, 8, 50, 32), 50, False),
    ((1, 32, 1, 128), 2048, False),
]
ROWS = [(4096, 1024), (512, 768), (32768, 128), (1000, 4096)]


def random(shape: tuple[int, ...], dtype: str, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, "float32").astype(dtype)


def numpy_softmax(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


PEERS = {  # how many inputs; NumPy; PyTorch
    "softmax": (1, numpy_softmax, lambda x: torch.softmax(x, -1)),
    "swiglu": (
        2,
        lambda gate, up: gate * up / (1 + np.exp(-gate)),
        lambda gate, up: torch.nn.functional.silu(gate).mul_(up),
    ),
}


def products() -> None:
    ours = dynops.load(EXAMPLES / "dynamic_matmul")
    print("\n| float16, GFLOP/s | DynamicMatMul | dynops.matmul | Share |\n|---|--:|--:|--:|")
    for m, n, k in PRODUCTS:
        for layout in ("NN", "NT", "TN", "TT") if m == 1024 else ("NN",):
            flags = {"transpose_a": layout[0] == "T", "transpose_b": layout[1] == "T"}
            a = random((k, m) if flags["transpose_a"] else (m, k), "float16", 0)
            b = random((n, k) if flags["transpose_b"] else (k, n), "float16", 1)
            calls = {
                "kit": partial(ours, a, b, **flags),
                "own": partial(dynops.matmul, a, b, **flags),
            }
            np.testing.assert_allclose(calls["kit"](), calls["own"](), rtol=2e-3, atol=1e-3)
            kit, own = (2e-9 * m * n * k / timing.seconds for timing in race(calls).values())
            print(
                f"| {m} x {n} x {k} {layout} | {kit:.0f} | {own:.0f} | {kit / own:.0%} |",
                flush=True,
            )


def others() -> None:
    print("\n| float32, ms | dynops | numpy | torch | copy | numpy / dynops | torch / dynops |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, (count, with_numpy, with_torch) in PEERS.items():
        for shape in SHAPES if name == "softmax" else SHAPES[:2]:
            arrays = [random(shape, "float32", seed) for seed in range(count)]
            calls = {
                "dynops": partial(dynops.load(EXAMPLES / name), *arrays),
                "numpy": partial(with_numpy, *arrays),
                "torch": partial(with_torch, *map(torch.from_numpy, arrays)),
            }
            for call in calls.values():
                np.testing.assert_allclose(call(), calls["numpy"](), rtol=1e-3, atol=1e-12)
            calls["copy"] = copying((count + 1) * arrays[0].nbytes)
            times = [1e3 * timing.seconds for timing in race(calls).values()]
            cells = [f"{t:.3g}" for t in times] + [f"{t / times[0]:.2f}" for t in times[1:3]]
            print(f"| {name} {list(shape)} | {' | '.join(cells)} |", flush=True)


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, is_causal: bool) -> None:
    ours, theirs = (
        dynops.load(EXAMPLES / "attention"),
        torch.nn.functional.scaled_dot_product_attention,
    )
    title = f"attention {list(q.shape)}, {k.shape[2]} keys{', causal' * is_causal}"
    compare(title, *(partial(each, q, k, v, is_causal=is_causal) for each in (ours, theirs)))


def layer_norm(shape: tuple[int, int]) -> None:
    x, grad, weight, bias = tensors(shape, shape, shape[1:], shape[1:])
    own = dynops.load(EXAMPLES / "layer_norm")
    forwards = [
        partial(own, x, weight, bias),
        partial(torch.nn.functional.layer_norm, x, shape[1:], weight, bias),
    ]
    compare(f"layer_norm {list(shape)}", *forwards)
    leaves = [each.requires_grad_() for each in (x, weight, bias)]
    steps = (lambda f=f: torch.autograd.grad(f(), leaves, grad) for f in forwards)
    compare(f"layer_norm {list(shape)}, with backward", *steps)


def tensors(*shapes: tuple[int, ...]) -> list[torch.Tensor]:
    return [torch.from_numpy(random(shape, "float32", seed)) for seed, shape in enumerate(shapes)]


def compare(title: str, ours: Contender, theirs: Contender) -> None:
    torch.testing.assert_close(ours(), theirs(), rtol=1e-3, atol=1e-3)
    own, peer = (1e3 * timing.seconds for timing in race({"ours": ours, "torch": theirs}).values())
    print(f"| {title} | {own:.3g} | {peer:.3g} | {peer / own:.2f} |", flush=True)


def whole_operators() -> None:
    print("\n| float32, ms | dynops | torch | torch / dynops |\n|---|--:|--:|--:|")
    for (batch, heads, queries, depth), keys, is_causal in ATTENTION:
        shapes = [(batch, heads, length, depth) for length in (queries, keys, keys)]
        attention(*tensors(*shapes), is_causal)
    for shape in ROWS:
        layer_norm(shape)
    for a in tensors((4096, 32, 32), (2, 1024, 1024)):
        pair = dynops.load(EXAMPLES / "blocked_lu"), torch.linalg.slogdet
        compare(f"blocked_lu {list(a.shape)}", *(lambda f=f, a=a: f(a)[1] for f in pair))
    x, window = tensors((16, 160000), (400,))
    compare(
        "dft_stft [16, 160000], 400/160",
        partial(dynops.load(EXAMPLES / "dft_stft"), x, window),
        partial(torch.stft, x, 400, 160, window=window, center=False, return_complex=True),
    )


if __name__ == "__main__":
    whole_operators()
    products()
    others()
