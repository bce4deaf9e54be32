"""The native path may skip a check only where an earlier call has settled it."""

import numpy as np
import pytest
import torch

import dynops
from dynops.runtime import calls
from dynops.runtime.plan import plan
from tests.support import assert_same_bits, python, random

NOISE, WEIGHTS, WIDE = random(200_000), random((40, 70), seed=1), random((300, 130), seed=2)
FRAMES = {"n_fft": 400, "hop_length": 160}
GROWING = {
    "stft": lambda n: ((NOISE[: 201 + 37 * n], "hann"), FRAMES),
    "spectrogram": lambda n: ((NOISE[: 2 * (201 + 31 * n)].reshape(2, -1), NOISE[:400]), FRAMES),
    "log_mel": lambda n: ((NOISE[: 201 + 37 * n],), {"sample_rate": 16_000, "preset": "whisper"}),
    "istft": lambda n: (
        (NOISE[: 402 * n].view("c8").reshape(n, 201).T, "hamming"),
        FRAMES | {"length": 150 * n},
    ),
    "slogdet": lambda n: ((NOISE[: 25 * n].reshape(n, 5, 5),), {}),
    "matmul": lambda n: ((NOISE[: 40 * n].reshape(n, 40), WEIGHTS), {}),
    "matmul, blocked": lambda n: ((NOISE[: 300 * n].reshape(n, 300), WIDE), {}),
    "convert_layout": lambda n: (
        (NOISE[: 60 * n].reshape(1, 20, n, 3),),
        {"source": "NCHW", "target": "NC1HWC0"},
    ),
}


@pytest.mark.parametrize("title", GROWING)
def test_new_lengths_are_replayed_with_the_bits_of_a_plan(title, monkeypatch, caplog):
    name = title.partition(",")[0]
    planned, check_call = [], calls.check_call
    monkeypatch.setattr(calls, "check_call", lambda *a: planned.append(1) or check_call(*a))
    lengths = np.random.default_rng(0).permutation(np.arange(1, 300)).tolist()
    for n in lengths:
        inputs, attributes = GROWING[title](n)
        keywords = attributes | ({"window": inputs[1]} if "n_fft" in attributes else {})
        result = getattr(dynops, name)(*inputs[: 1 + (name == "matmul")], **keywords)
        expected = plan(name, *inputs, **attributes).run(*inputs)
        assert_same_bits(np.asarray(result), np.asarray(expected))
    assert len(planned) < len(lengths) / 3
    assert "differed" not in caplog.text


@pytest.mark.parametrize("name", ["det", "inv", "solve", "cholesky"])
def test_a_new_batch_of_matrices_is_replayed(name, caplog):
    for count in range(20, 30):
        a = np.tile(np.eye(4), (count, 1, 1))
        assert getattr(dynops, name)(*[a] * (1 + (name == "solve"))).max() == 1
    assert "differed" not in caplog.text


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("HEAD", "an object's type"),
        ("TUPLE_ITEMS", "a tuple's first item"),
        ("BYTES_DATA", "the data of bytes"),
        ("DTYPE_CODES", "a dtype's kind"),
        ("DTYPE_ITEMSIZE", "a dtype's size"),
    ],
)
def test_an_offset_that_has_moved_is_a_clear_error(name, words):
    done = python(
        f"""
        import dynops
        from dynops.runtime.cpu import entry, objects
        objects.{name} += 8
        try:
            dynops.det([[1.0]])
        except dynops.Error as error:
            print(error)
        """
    )
    assert f"{words} is not where it expects" in done.stdout


def test_a_replay_refuses_with_the_lengths_of_this_call():
    for n in range(500, 520):
        dynops.stft(NOISE[:n], 400)
    for n in range(100, 110):
        with pytest.raises(ValueError, match=rf"shape \({n},\)"):
            dynops.stft(NOISE[:n], 400)


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_overlap_is_seen_in_a_call_like_an_earlier_one(convert):
    a, b, out = (convert(random((4, 4), seed=seed)) for seed in range(3))
    for _ in range(3):
        assert dynops.matmul(a, b, out=out) is out
    with pytest.raises(ValueError, match="out overlaps b"):
        dynops.matmul(a, b, out=b)


def test_a_tensor_that_only_looks_like_an_earlier_one():
    z = torch.tensor(random(64, "complex64"))
    for plain, lazy in ((z, z.conj()), (z.imag, z.conj().imag)):
        for _ in range(3):
            dynops.stft(plain, 16)
        expected = dynops.stft(lazy.resolve_conj().resolve_neg(), 16)
        assert torch.equal(dynops.stft(lazy, 16), expected)
    freed = torch.ones(128)[64:]
    dynops.stft(freed, 16)
    freed.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="no memory"):
        dynops.stft(freed, 16)
    assert dynops.stft(torch.ones(64, requires_grad=True), 16).grad_fn
    assert dynops.stft(torch.ones(64, device="meta"), 16).is_meta
    with pytest.raises(ValueError, match="must be dense"):
        dynops.stft(torch.ones(64).to_sparse(), 16)


def test_autograd_hears_of_every_write():
    a, out = torch.eye(3), torch.empty(3, 3)
    versions = [dynops.matmul(a, a, out=out)._version for _ in range(4)]
    assert (versions, a._version) == ([1, 2, 3, 4], 0)


def test_the_most_axes_that_numpy_allows():
    a = np.full((1,) * 30 + (2, 2), 2, "float32")
    for _ in range(2):
        assert (dynops.matmul(a, a, out=np.empty_like(a)) == 8).all()
