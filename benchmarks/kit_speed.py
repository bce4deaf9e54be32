"""The example operators against their peers: `python -m benchmarks.kit_speed`."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

import dynops
from benchmarks.figures import compete
from benchmarks.timing import Contender
from benchmarks.trial import sized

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
ROWS = sized([(4096, 1024), (512, 768), (32768, 128), (1000, 4096)], [(9, 70)])
SHAPES, PRODUCTS = sized((SHAPES, PRODUCTS), (ROWS, [(30, 20, 10)]))
ATTENTION = sized(ATTENTION, [((1, 2, 20, 16), 20, True)])


def random(shape: tuple[int, ...], dtype: str, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, "float32").astype(dtype)


def torch_swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    """PyTorch has no fused one."""
    return torch.nn.functional.silu(gate).mul_(up)


def products() -> None:
    ours = dynops.load(EXAMPLES / "dynamic_matmul")
    for m, n, k in PRODUCTS:
        for layout in ("NN", "NT", "TN", "TT") if m == 1024 else ("NN",):
            flags = {"transpose_a": layout[0] == "T", "transpose_b": layout[1] == "T"}
            a = random((k, m) if flags["transpose_a"] else (m, k), "float16", 0)
            b = random((n, k) if flags["transpose_b"] else (k, n), "float16", 1)
            calls = {
                "dynops": partial(ours, a, b, **flags),
                "`dynops.matmul`": partial(dynops.matmul, a, b, **flags),
            }
            np.testing.assert_allclose(*(call() for call in calls.values()), rtol=2e-3, atol=1e-3)
            compete("kit", "`dynamic_matmul`", f"{m} x {n} x {k} {layout}", calls)


def row_wise() -> None:
    softmax, swiglu = (dynops.load(EXAMPLES / name) for name in ("softmax", "swiglu"))
    for x in tensors(*SHAPES):
        compare("`softmax`", [*x.shape], partial(softmax, x), partial(torch.softmax, x, -1))
    for gate, up in (tensors(shape, shape) for shape in SHAPES[:2]):
        compare("`swiglu`", [*up.shape], partial(swiglu, gate, up), partial(torch_swiglu, gate, up))


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, is_causal: bool) -> None:
    ours, theirs = (
        dynops.load(EXAMPLES / "attention"),
        torch.nn.functional.scaled_dot_product_attention,
    )
    case = f"{list(q.shape)}, {k.shape[2]} keys{', causal' * is_causal}"
    compare(
        "`attention`",
        case,
        *(partial(each, q, k, v, is_causal=is_causal) for each in (ours, theirs)),
    )


def layer_norm(shape: tuple[int, int]) -> None:
    x, grad, weight, bias = tensors(shape, shape, shape[1:], shape[1:])
    own = dynops.load(EXAMPLES / "layer_norm")
    forwards = [
        partial(own, x, weight, bias),
        partial(torch.nn.functional.layer_norm, x, shape[1:], weight, bias),
    ]
    compare("`layer_norm`", shape, *forwards)
    leaves = [each.requires_grad_() for each in (x, weight, bias)]
    steps = (lambda f=f: torch.autograd.grad(f(), leaves, grad) for f in forwards)
    compare("`layer_norm` and its gradients", shape, *steps)


def tensors(*shapes: tuple[int, ...]) -> list[torch.Tensor]:
    return [torch.from_numpy(random(shape, "float32", seed)) for seed, shape in enumerate(shapes)]


def compare(title: str, case: object, ours: Contender, theirs: Contender) -> None:
    torch.testing.assert_close(ours(), theirs(), rtol=1e-3, atol=1e-3)
    compete("kit", title, case, {"dynops": ours, "PyTorch": theirs}, rounds=9)


def whole_operators() -> None:
    for (batch, heads, queries, depth), keys, is_causal in ATTENTION:
        shapes = [(batch, heads, length, depth) for length in (queries, keys, keys)]
        attention(*tensors(*shapes), is_causal)
    for shape in ROWS:
        layer_norm(shape)
    for a in tensors(*sized([(4096, 32, 32), (2, 1024, 1024)], [(2, 32, 32)])):
        pair = dynops.load(EXAMPLES / "blocked_lu"), torch.linalg.slogdet
        compare("`blocked_lu`", [*a.shape], *(lambda f=f, a=a: f(a)[1] for f in pair))
    x, window = tensors((16, sized(160000, 1000)), (400,))
    compare(
        "`dft_stft`",
        "[16, 160000], 400/160",
        partial(dynops.load(EXAMPLES / "dft_stft"), x, window),
        partial(torch.stft, x, 400, 160, window=window, center=False, return_complex=True),
    )


if __name__ == "__main__":
    whole_operators()
    products()
    row_wise()
