"""The cost of a call itself, and of a new length: `python -m benchmarks.small_calls`."""

import copy
import gc
import statistics
import time
from functools import partial

import numpy as np
import torch

import dynops
from benchmarks.figures import state
from benchmarks.timing import race
from benchmarks.trial import sized

REPEATS = sized(200, 2)  # calls between two readings of the clock
LENGTHS = sized(1000, 5)
RNG = np.random.default_rng(0)


def repeated(call):
    def burst():
        for _ in range(REPEATS):
            call()

    return burst


def row(title, ours, peer, theirs) -> None:
    found, expected = (
        torch.as_tensor(np.asarray(x) if isinstance(x, tuple) else x) for x in (ours(), theirs())
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    seconds = race({"ours": repeated(ours), "theirs": repeated(theirs)}, rounds=9)
    own, other = (1e6 * each / REPEATS for each in seconds.values())
    state("calls", title, f"{own:.1f} us ({peer}: {other:.1f})")


def tiny_calls() -> None:
    a, b = RNG.standard_normal((2, 4, 4), "float32")
    left, right, leaf = torch.tensor(a), torch.tensor(b), torch.tensor(a, requires_grad=True)
    x, window = torch.randn(256), torch.hann_window(256)
    frame = {"n_fft": 256, "window": window, "center": False, "return_complex": True}
    row("`matmul`, arrays", partial(dynops.matmul, a, b), "NumPy", partial(np.matmul, a, b))
    for title, first in {"tensors": left, "recording a gradient": leaf}.items():
        ours, theirs = (partial(each.matmul, first, right) for each in (dynops, torch))
        row(f"`matmul`, {title}", ours, "PyTorch", theirs)
    stock = torch.nn.Linear(4, 4)
    layer = dynops.nn.swap_linears(copy.deepcopy(stock))
    with torch.inference_mode():
        row("`nn.Linear`, with a bias", partial(layer, left), "PyTorch", partial(stock, left))
    row("`slogdet`", partial(dynops.slogdet, a), "NumPy", partial(np.linalg.slogdet, a))
    ours, theirs = (partial(each.stft, x, **frame) for each in (dynops, torch))
    row("`stft` of one frame", ours, "PyTorch", theirs)
    plan = dynops.plan("matmul", a, b)
    ours = partial(plan.run, a, b, out=a.copy(), workspace=np.empty(plan.workspace_size, "uint8"))
    row("`plan.run`, with `out` and `workspace`", ours, "without", partial(plan.run, a, b))


def new_lengths() -> None:
    """Each length's first call, less the call that repeats it."""
    noise = RNG.standard_normal(1 << 20, "float32")
    stft = partial(dynops.stft, n_fft=400, hop_length=160, window="hann")
    istft = partial(dynops.istft, n_fft=400, hop_length=160, window="hann")
    whisper = partial(dynops.log_mel, sample_rate=16_000, preset="whisper")
    product = partial(dynops.matmul, b=noise[:4096].reshape(64, 64))
    calls = {
        "`stft`, 0.5 to 3 s": (stft, 8000, 48_000, lambda n: noise[:n]),
        "`stft`, tensors": (stft, 8000, 48_000, lambda n: torch.from_numpy(noise[:n])),
        "Whisper's `log_mel`": (whisper, 8000, 48_000, lambda n: noise[:n]),
        "`istft`": (istft, 20, 1020, lambda n: noise[: 402 * n].view("c8").reshape(n, 201).T),
        "`slogdet`, the batch": (
            dynops.slogdet,
            1,
            3000,
            lambda n: noise[: 16 * n].reshape(n, 4, 4),
        ),
        "`matmul`, M": (product, 1, 1001, lambda n: noise[: 64 * n].reshape(n, 64)),
    }
    medians = []
    for title, (call, least, stop, make) in calls.items():
        inputs = [make(int(n)) for n in RNG.permutation(np.arange(least, stop))[:LENGTHS]]
        for x in inputs:  # compiles every strategy
            call(x)
        dynops.set_num_threads(None)  # which forgets every program and record
        extras = []
        for x in inputs:
            clock = [time.perf_counter()]
            for _ in range(2):
                call(x)
                clock.append(time.perf_counter())
            extras.append(1e6 * (2 * clock[1] - clock[0] - clock[2]))
        medians.append(statistics.median(extras))
        print(f"{title}: median {medians[-1]:.0f} us more, mean {statistics.mean(extras):.0f}")
    state(
        "calls", "A length never seen before", f"{min(medians):.0f} to {max(medians):.0f} us more"
    )


if __name__ == "__main__":
    gc.freeze()  # a full collection would walk through all of PyTorch, in some call or other
    tiny_calls()
    new_lengths()
