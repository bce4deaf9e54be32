"""A size at its limit works, and one past it is refused before it can use up time or memory."""

import io
import re

import numpy as np
import pytest
import soundfile

import dynops
from dynops.runtime.registry import all_built_in
from tests.faults.children import in_new_process, outcome
from tests.support import THOROUGH, needs_posix

pytestmark = needs_posix

ITEM = 1 << 19  # the most numbers in one array of an item
PRIME = 2**24 - 3
RUNAWAY_SECONDS = 10  # of CPU time. Most refusals take a hundredth of that


def ones(shape, dtype="float32"):
    return np.broadcast_to(np.ones((), dtype), shape)


def on_item(function, *shape, dynamic=()):
    """Apply a function to one item of ones, and sum its result."""
    signature = f"({','.join('nm'[: len(shape)])})->()"
    summed = dynops.vectorize(lambda x: function(x).sum(), signature=signature, dynamic=dynamic)
    return summed(ones(shape))


def repeated(function, x, count):
    for _ in range(count):
        x = function(x)
    return x


def counted_up(x, max_steps):
    return dynops.while_loop(lambda x: x < max_steps, lambda x: x + 1, x, max_steps=max_steps)


def nested_loops(x, depth):
    if not depth:
        return x + 1
    return dynops.while_loop(lambda x: x < 5, lambda x: nested_loops(x, depth - 1), x)


def silence(samples, rate, channels=1):
    soundfile.write(file := io.BytesIO(), np.zeros((samples, channels), "i2"), rate, format="WAV")
    file.seek(0)
    return file


def read(samples, rate, channels=1, **options):
    return dynops.read_audio(silence(samples, rate, channels), **options)[0]


TOO_LARGE, TOO_LONG = "the limit is 524288", "more than 5000 operations"
NO_ROOM, NOT_SMALL = r"\d [TPE]iB", "which suit large matrices"
PAST_A_LIMIT = {
    "item": (lambda: on_item(np.sin, ITEM + 1), TOO_LARGE),
    "huge item": (lambda: on_item(np.sin, 2**40), TOO_LARGE),
    "batch": (lambda: dynops.vectorize(lambda x: x + 1)(ones(2**42)), NO_ROOM),
    "arguments": (lambda: dynops.vectorize(lambda *x: x[0])(*[ones(3)] * 65), "at most 64"),
    "results": (lambda: dynops.vectorize(lambda x: (x,) * 10**5)(ones(3)), "at most 64"),
    "operations": (lambda: on_item(lambda x: repeated(np.sin, x, 10**9), 3), TOO_LONG),
    "operations on a large item": (
        lambda: on_item(lambda x: repeated(np.sin, x, 10**9), ITEM),
        "operations|the limit is",
    ),
    "sort": (lambda: on_item(np.sort, 725), f"724|{TOO_LARGE}"),
    "max_steps": (lambda: on_item(lambda x: counted_up(x, 2**24 + 1)), "from 1 to 16777216"),
    "fixed steps": (
        lambda: on_item(lambda x: dynops.scan(lambda c, _: (c, None), x, np.arange(ITEM + 1))[0]),
        TOO_LARGE,
    ),
    **{
        name: (lambda function=function: on_item(function, ITEM), TOO_LARGE)
        for name, function in {
            "outer product": lambda x: x[:, None] * x,
            "kron": lambda x: np.kron(x, x),
            "broadcast_to": lambda x: np.broadcast_to(x, (ITEM, ITEM)),
            "ones": lambda x: np.ones(2**30, like=x),
            "a constant": lambda x: x[0] + ones(2**30),
            "tile": lambda x: np.tile(x, 2**10),
            "repeat": lambda x: np.repeat(x, 2**10),
            "pad": lambda x: np.pad(x, 2**29),
            "diag": np.diag,
            "concatenate": lambda x: np.concatenate([x] * 2**10),
            "an index array": lambda x: x[None][np.zeros(2**10, int)],
            "eye": lambda x: np.eye(2**15, like=x),
            "arange": lambda x: np.arange(2**30, like=x),
        }.items()
    },
    "a matrix in an item": (lambda: on_item(np.linalg.eigvalsh, 65, 65), NOT_SMALL),
    "a full basis in an item": (
        lambda: on_item(lambda a: np.linalg.svd(a)[0], 725, 2),
        "512|524288",
    ),
    **{
        f"{name}'s side": (lambda name=name: getattr(dynops, name)(ones((65, 65))), NOT_SMALL)
        for name in ("eigh", "eigvalsh", "svd", "svdvals", "qr", "expm")
    },
    "a matrix's entries": (lambda: dynops.svdvals(ones((4097, 64))), NOT_SMALL),
    "a batch of matrices": (lambda: dynops.eigvalsh(ones((2**42, 3, 3))), NO_ROOM),
    "lstsq's side": (lambda: dynops.lstsq(ones((65, 65)), ones(65)), NOT_SMALL),
    "lstsq's columns": (lambda: dynops.lstsq(ones((3, 3)), ones((3, 2**42))), NO_ROOM),
    "lstsq with no rows": (
        lambda: dynops.lstsq(ones((0, 2**40)), ones(0)),
        f"{NO_ROOM}|{TOO_LARGE}|{NOT_SMALL}",
    ),
    **{
        f"{name}'s n": (lambda name=name: getattr(dynops, name)(ones(8), 2**24 + 1), "16777216")
        for name in ("fft", "ifft", "rfft", "irfft")
    },
    "a signal to transform": (lambda: dynops.rfft(ones(2**24 + 1)), "from 1 to 16777216"),
    "bins": (lambda: dynops.irfft(ones(2**23 + 2, "c8")), "from 1 to 16777216"),
    "a batch of transforms": (lambda: dynops.fft(ones((2**40, 8))), NO_ROOM),
    "taps": (lambda: dynops.convolve(ones(9), ones(2**23 + 1)), "at most 8388608"),
    "a signal to convolve": (lambda: dynops.convolve(ones(2**42), ones(9)), NO_ROOM),
    "kernels": (lambda: dynops.convolve(ones((2**21, 1, 99)), ones((2**21, 30))), NO_ROOM),
    "ratio up": (lambda: dynops.resample(ones(99), 1, 16_385), "at most 16384"),
    "ratio down": (lambda: dynops.resample(ones(99), 16_385, 1), "at most 16384"),
    "rates": (lambda: dynops.resample(ones(99), 2**31, 2**31), "at most 2147483647"),
    "a resampled signal": (lambda: dynops.resample(ones(2**40), 1, 16_384), NO_ROOM),
    "sample_rate": (lambda: read(99, 8000, sample_rate=2**20 + 1), "to 1,048,576"),
    "a file's ratio": (lambda: read(99, 1, sample_rate=16_385), "at most 16384"),
    "offset": (lambda: read(99, 8000, offset=1e9 + 1), "to 1,000,000,000"),
    "offset past the end": (lambda: read(99, 8000, offset=1e9), "past the end"),
    "duration": (lambda: read(99, 8000, duration=1e9 + 1), "to 1,000,000,000"),
    "channels": (lambda: dynops.read_audio(with_channels(1025)), "1024"),
    "a resampled recording": (lambda: read(2**24, 1, sample_rate=16_384), NO_ROOM),
}

# Each call, and what it returns.
AT_A_LIMIT = {
    "item": (lambda: on_item(lambda x: x + 1, ITEM), 2.0 * ITEM),
    "arguments": (lambda: dynops.vectorize(lambda *x: sum(x))(*[1.0] * 64), 64.0),
    "sort": (lambda: on_item(np.sort, 724), 724.0),
    "max_steps": (lambda: on_item(lambda x: counted_up(x, 2**24)), 2.0**24),
    "dynamic axis": (lambda: on_item(lambda x: x, 2**24, dynamic="n"), 2.0**24),
    "duration": (lambda: read(99, 8000, duration=1e9).shape, (1, 99)),
    "channels": (lambda: read(9, 8000, 1024).shape, (1024, 9)),
    "rates": (lambda: dynops.resample(ones(99), 2**31 - 1, 2**31 - 2).shape, (99,)),
    "ratio up": (lambda: dynops.resample(ones(9), 1, 16_384).shape, (9 * 16_384,)),
    "prime n": (lambda: round(dynops.fft(ones(8), 2**23 + 9)[0].real), 8),
}
if THOROUGH:
    AT_A_LIMIT |= {
        "operations": (lambda: on_item(lambda x: repeated(lambda y: y + x, x, 4990)), 4991.0),
        "sines": (lambda: 0 < on_item(lambda x: repeated(np.sin, x, 4990)) < 1, True),
        "loops in loops": (lambda: on_item(lambda x: nested_loops(x, 8)), 5.0),
        "side": (lambda: round(dynops.eigvalsh(ones((64, 64)))[-1]), 64),
        "entries": (lambda: round(dynops.svdvals(ones((4096, 64)))[0]), 512),
        "n": (lambda: round(dynops.fft(ones(8), 2**24)[0].real), 8),
        "largest prime n": (lambda: round(dynops.ifft(ones(8), PRIME, norm="forward")[0].real), 8),
        "prime n of rfft": (lambda: round(dynops.rfft(ones(8), PRIME)[0].real), 8),
        "prime n of irfft": (lambda: round(dynops.irfft(ones(1), PRIME, norm="forward")[0]), 1),
        "prime n_fft": (
            lambda: dynops.stft(ones(PRIME), PRIME, center=False).shape,
            (2**23 - 1, 1),
        ),
        "taps": (lambda: round(dynops.convolve(ones(9), ones(2**23))[99]), 9),
        "ratio down": (lambda: dynops.resample(ones(99, "c16"), 16_383, 1).shape, (1,)),
    }


def with_channels(count):
    """A WAV file of one frame, with more channels than libsndfile would write."""
    contents = bytearray(silence(count, 8000).getvalue())
    contents[22:24], contents[32:34] = (n.to_bytes(2, "little") for n in (count, 2 * count))
    return io.BytesIO(contents)


def outcomes():
    all_built_in(), on_item(np.sin), read(9, 8000)  # so that no child has to import
    past = {name: outcome(call, RUNAWAY_SECONDS) for name, (call, _) in PAST_A_LIMIT.items()}
    return past, {name: outcome(call, spare=4 << 30) for name, (call, _) in AT_A_LIMIT.items()}


@pytest.fixture(scope="module")
def found():
    return in_new_process(outcomes, DYNOPS_NUM_THREADS=2)  # each thread takes address space


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_past_a_limit(found, name):
    assert re.match(f"refused: .*({PAST_A_LIMIT[name][1]})", found[0][name]), found[0][name]


@pytest.mark.parametrize("name", AT_A_LIMIT)
def test_at_a_limit(found, name):
    assert found[1][name] == f"returned {AT_A_LIMIT[name][1]}"
