"""Every public object can be copied, pickled and sent to a new process, or says why not."""

import copy
import gc
import inspect
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch

import dynops
from dynops import tl
from tests.kit_support import EXAMPLES
from tests.release.interface import public_objects
from tests.support import random


def streaming():
    stream = dynops.StreamingStft(400, 160, window=np.hanning(400), center=False)
    stream.push(np.ones(700, "float32"))
    return stream


def begun(stream, chunk):
    stream.push(chunk)
    return stream


def go_on(stream):
    return stream.push(random(500)), stream.flush()


def linear():
    torch.manual_seed(0)
    layer = dynops.nn.Linear(4, 3).half().requires_grad_(False)
    layer(torch.ones(2, 4).half())
    return layer


def plan():
    made = dynops.plan("stft", random(90), "hann", n_fft=16)
    made.run(random(90))
    return made


def operator():
    made = dynops.load(EXAMPLES / "softmax")
    made(random((2, 9)))
    return made


def error():
    with pytest.raises(dynops.Error) as caught:
        dynops.stft([1.0], 0)
    return caught.value


def event():
    with dynops.Stream() as stream:
        return stream.record()


@dynops.kernel
def doubling(tile, t, x, y, local):
    y[...] = 2 * x


# For each class: one in mid-use, and a use of it.
SAMPLES = {
    "Error": (error, lambda e: (type(e), str(e), e.status)),
    "Operator": (operator, lambda op: op(random((2, 9)))),
    "PackedMatrix": (lambda: dynops.pack(random((9, 70))), lambda b: dynops.matmul(random(9), b)),
    "Plan": (plan, lambda p: (p.run(random(90)), p.workspace_size)),
    "SlogdetResult": (lambda: dynops.slogdet(random((2, 3, 3))), lambda r: (r.sign, r.logabsdet)),
    "EighResult": (lambda: dynops.eigh(random((2, 3, 3))), lambda r: r._asdict()),
    "SVDResult": (lambda: dynops.svd(random((2, 3, 3))), lambda r: r._asdict()),
    "QRResult": (lambda: dynops.qr(random((2, 3, 3))), lambda r: r._asdict()),
    "LstsqResult": (lambda: dynops.lstsq(random((3, 2)), random(3)), lambda r: r._asdict()),
    "Spec": (lambda: dynops.Spec((2, 3), "bfloat16", (2, 4)), lambda s: (s, s.empty().strides)),
    "StreamingStft": (streaming, lambda s: (s.push(random(500)), s.flush(), s.push(random(400)))),
    "StreamingLogMel": (lambda: begun(dynops.StreamingLogMel(16_000), random(333)), go_on),
    "StreamingFbank": (lambda: begun(dynops.StreamingFbank(16_000, dither=1), random(444)), go_on),
    "StreamingIstft": (
        lambda: begun(dynops.StreamingIstft(16, window=np.hamming(16)), random((9, 5), "c8")),
        lambda s: (s.push(random((9, 3), "c8")), s.flush()),
    ),
    "Clips": (lambda: dynops.Clips([random(20), random(33)]), lambda c: (*dynops.stft(c, 16),)),
    "Linear": (linear, lambda layer: layer(torch.arange(4).half()).numpy()),
    "Buffer": (lambda: tl.Buffer((2, 3), "f4", double=True), lambda b: b.nbytes),
    "Tiling": (lambda: tl.Tiling(3, local={"x": tl.Buffer(2, "f4")}), lambda t: repr(vars(t))),
    "kernel": (lambda: doubling, lambda k: k.function.__name__),
}
HANDLES = {"Stream": dynops.Stream, "Event": event}
COPIERS = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
}


def use(name, sample):
    return SAMPLES[name][1](sample)


def test_every_public_class_is_here():
    classes = {value.__name__ for _, value in public_objects() if inspect.isclass(value)}
    assert classes | {"kernel"} == {*SAMPLES, *HANDLES}


@pytest.mark.parametrize("how", COPIERS)
@pytest.mark.parametrize("name", SAMPLES)
def test_a_copy_outlives_the_original_and_its_later_use(name, how):
    original = SAMPLES[name][0]()
    copied = COPIERS[how](original)
    expected = use(name, original)
    del original
    gc.collect(0)
    litter = [np.full(size, np.nan) for size in (200, 400, 700) for _ in range(20)]
    np.testing.assert_equal(use(name, copied), expected)
    del litter


def test_in_a_spawned_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for name, (make, _) in SAMPLES.items():
            np.testing.assert_equal(pool.submit(use, name, make()).result(), use(name, make()))


@pytest.mark.parametrize("name", HANDLES)
def test_handles_refuse(name):
    handle = HANDLES[name]()
    assert copy.copy(handle) is handle
    for how in ("deepcopy", "pickle"):
        with pytest.raises(dynops.Error, match=f"{name} stands for work in this process"):
            COPIERS[how](handle)


def test_a_streams_window_is_its_own():
    stream = streaming()
    stream.flush()
    stream = copy.deepcopy(stream)
    litter = [np.zeros(400) for _ in range(50)]
    assert stream.push(np.ones(400))[0, 0] == pytest.approx(199.5)
    del litter


def test_a_pickled_plan_keeps_the_attributes_that_it_was_made_with():
    hop = np.array(4)
    made = dynops.plan("stft", random(90), n_fft=16, hop_length=hop)
    hop[...] = 8
    assert COPIERS["pickle"](made).outputs == made.outputs
