import ctypes
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import jacfwd, jacrev

import dynops
from dynops.bindings.torch.binding import bound
from dynops.runtime.registry import find_operator
from tests.kit_support import EXAMPLES
from tests.support import python, random

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")


def leaf(*shape, dtype="float64", seed=0):
    return torch.from_numpy(random(shape, dtype, seed) / 10).requires_grad_()


def positive(*shape):
    return (leaf(*shape, seed=5).detach().abs() + 0.5).requires_grad_()


C, LENGTHS = "complex128", torch.tensor([9, 13])
CASES = {
    "stft": (lambda x, w: dynops.stft(x, 8, 3, 5, w), leaf(2, 13), leaf(5)),
    "odd, as pairs": (
        lambda x: dynops.stft(x, 5, 2, window="hann", normalized=True, return_complex=False),
        leaf(11),
    ),
    "two sides": (
        lambda x, w: dynops.stft(x, 4, 6, None, w, pad_mode="circular", onesided=False),
        leaf(13),
        leaf(4),
    ),
    "complex": (
        lambda x, w: dynops.stft(x, 4, 2, None, w, pad_mode="replicate"),
        leaf(7, dtype=C),
        leaf(4, dtype=C, seed=1),
    ),
    "aligned": (
        lambda x, w: dynops.stft(x, 6, 2, 3, w, False, align_to_window=True),
        leaf(9),
        leaf(3),
    ),
    "lengths": (lambda x, w: dynops.stft(x, 6, 2, None, w, lengths=LENGTHS), leaf(2, 13), leaf(6)),
    "istft": (lambda s, w: dynops.istft(s, 8, 3, 7, w), leaf(2, 5, 4, dtype=C), positive(7)),
    "istft, odd": (
        lambda s, w: dynops.istft(s, 5, 2, None, w, False, True, length=14),
        leaf(5, 3, dtype=C),
        positive(5),
    ),
    "istft, complex": (
        lambda s, w: dynops.istft(s, 4, 1, None, w, return_complex=True),
        leaf(4, 5, dtype=C),
        positive(4),
    ),
    "istft, complex window": (
        lambda s, w: dynops.istft(s, 4, 1, None, w, return_complex=True),
        leaf(4, 5, dtype=C),
        leaf(4, dtype=C, seed=1),
    ),
    "istft, complex window, real result": (
        lambda s, w: dynops.istft(s, 5, 2, None, w),
        leaf(5, 4, dtype=C),
        leaf(5, dtype=C, seed=1),
    ),
    "power": (lambda x, w: dynops.spectrogram(x, 8, 3, None, w), leaf(13), leaf(8)),
    "magnitude": (
        lambda x: dynops.spectrogram(x, 8, 3, window="hamming", power=1, pad_mode="constant"),
        leaf(13),
    ),
    "any power": (lambda x: dynops.spectrogram(x, 8, 3, power=0.7, lengths=LENGTHS), leaf(2, 13)),
    "log_mel": (
        lambda x, w, f: dynops.log_mel(
            x,
            8,
            n_fft=8,
            window=w,
            filters=f,
            offset=0.1,
            log="db",
            dynamic_range=4,
            lengths=LENGTHS,
        ),
        *(leaf(2, 13), leaf(8), positive(3, 5)),
    ),
    "slogdet": (lambda a: dynops.slogdet(a).logabsdet, leaf(3, 5, 5)),
    "complex slogdet": (lambda a: tuple(dynops.slogdet(a)), leaf(2, 3, 3, dtype=C)),
    "logdet": (lambda a: dynops.logdet(a @ a.mT), leaf(2, 2)),
    "complex logdet": (dynops.logdet, leaf(3, 3, dtype=C)),
    "det": (dynops.det, leaf(2, 3, 3, dtype=C)),
    "inv": (dynops.inv, leaf(2, 2, 2, dtype=C)),
    "solve": (dynops.solve, leaf(2, 1, 2, 2), leaf(3, 2, 1, dtype=C)),
    "solve for a vector": (dynops.solve, leaf(2, 3, 3, dtype=C), leaf(3)),
    "solve_triangular": (
        partial(dynops.solve_triangular, upper=True, unitriangular=True),
        *(leaf(3, 3, dtype=C), leaf(2, 3, 2, dtype=C)),
    ),
    "cholesky": (
        lambda a: dynops.cholesky(a @ torch.complex(a.real, -a.imag).mT, upper=True),
        leaf(2, 2, 3, dtype=C),
    ),
    "complex matmul": (
        lambda a, b, bias: dynops.matmul(a, b, bias=bias, transpose_b=True),
        *(leaf(2, 3), leaf(2, 3, dtype=C), leaf(2, dtype=C)),
    ),
    "matmul": (partial(dynops.matmul, transpose_a=True), leaf(2, 1, 3, 2), leaf(3, 3, 4)),
    "a shared weight": (partial(dynops.matmul, transpose_b=True), leaf(2, 3, 4), leaf(2, 4)),
    "a vector": (dynops.matmul, leaf(3), leaf(2, 3, 4)),
    "two vectors": (dynops.matmul, leaf(3), leaf(3, seed=1)),
    "layout": (lambda x: dynops.convert_layout(x, "NCHW", "NC1HWC0", c0=2), leaf(1, 3, 2, 2)),
}


def as_one(results):
    parts = results if isinstance(results, tuple) else (results,)
    return torch.cat([(torch.view_as_real(r) if r.is_complex() else r).flatten() for r in parts])


# PyTorch has no vmap rule for one step in the second derivative by a window.
WINDOWS_LOOP = pytest.mark.filterwarnings("ignore:There is a performance drop.*unfold_backward")


@WINDOWS_LOOP
@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(name):
    function, *inputs = CASES[name]
    assert gradcheck(function, inputs, check_batched_grad=True)
    assert gradcheck(
        function, inputs, fast_mode=True, check_forward_ad=True, check_batched_forward_grad=True
    )
    assert gradgradcheck(
        function, inputs, fast_mode=True, check_batched_grad=True, check_fwd_over_rev=True
    )


@WINDOWS_LOOP
@pytest.mark.parametrize("name", CASES)
def test_every_nesting_of_the_two_modes_gives_the_same_hessian(name):
    function, *inputs = CASES[name]

    def loss(steps):
        moved = (
            x.detach() + step * x.detach().cos() for x, step in zip(inputs, steps, strict=False)
        )
        return as_one(function(*moved)).sin().sum()

    steps, modes = torch.zeros(len(inputs), dtype=torch.float64), (jacrev, jacfwd)
    expected, *others = (outer(inner(loss))(steps) for outer in modes for inner in modes)
    for found in others:
        torch.testing.assert_close(found, expected)


def test_the_function_that_vjp_returns_can_be_called_later():
    a = leaf(3, 3).detach() + 2 * torch.eye(3)
    (found,) = torch.func.vjp(dynops.logdet, a)[1](torch.ones((), dtype=a.dtype))
    torch.testing.assert_close(found, a.inverse().mT)


def test_the_derivatives_of_a_singular_determinant():
    a = torch.tensor([[[1.0, 2], [2, 4]], [[0, 0], [0, 0]], [[0, 0], [3, 5]]], dtype=torch.float64)
    cofactors = a.flip(1, 2) * torch.tensor([[1, -1], [-1, 1]])
    for mode in (jacrev, jacfwd):
        torch.testing.assert_close(torch.vmap(mode(dynops.det))(a), cofactors, rtol=0, atol=1e-9)


@pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr")  # in any linearize
def test_forward_mode_of_a_users_operator_and_under_compilation():
    softmax, x = dynops.load(EXAMPLES / "softmax"), leaf(3, 3, dtype="float32").detach()

    def tangent(first, second, x):
        return torch.func.jvp(lambda x: second(first(x)), (x,), (x.cos(),))[1]

    expected = tangent(partial(torch.softmax, dim=-1), torch.linalg.inv, x)
    torch.testing.assert_close(tangent(softmax, dynops.inv, x), expected, rtol=1e-4, atol=0)
    compiled = torch.compile(partial(tangent, torch.sin, dynops.inv), backend="aot_eager")
    torch.testing.assert_close(compiled(x), tangent(torch.sin, torch.linalg.inv, x))
    _, linear = torch.func.linearize(dynops.inv, x)
    torch.testing.assert_close(linear(x), -torch.linalg.inv(x))


@pytest.mark.parametrize("name", CASES)
def test_vmap_of_func_grad_is_a_loop_of_backward(name):
    function, *inputs = CASES[name]

    def loss(*arguments):
        return as_one(function(*arguments)).sin().sum()

    for mapped, x in enumerate(inputs):
        batch = torch.stack([x.detach(), 1.1 * x.detach()], -1)
        each = [
            [v.clone().requires_grad_() if i == mapped else other for i, other in enumerate(inputs)]
            for v in batch.unbind(-1)
        ]
        expected = torch.stack([torch.autograd.grad(loss(*own), own[mapped])[0] for own in each])
        arguments = [batch if i == mapped else other.detach() for i, other in enumerate(inputs)]
        axes = tuple(-1 if i == mapped else None for i in range(len(inputs)))
        torch.testing.assert_close(
            torch.vmap(torch.func.grad(loss, mapped), axes)(*arguments), expected
        )


def test_compiled_whole_with_dynamic_shapes_and_only_once():
    softmax = dynops.load(EXAMPLES / "softmax")

    def loss(x, window, a):
        spectra = dynops.stft(x, 16, 4, window=window)
        signal = dynops.istft(spectra * 2, 16, 4, window="hann")
        features = (
            dynops.log_mel(signal, 100, n_fft=16, n_mels=3)
            + dynops.spectrogram(x, 16, power=1).mean()
        )
        square = dynops.matmul(a, a, transpose_b=True, out_dtype=torch.float32)
        return (
            softmax(features).square().sum()
            + dynops.logdet(square).sum()
            + dynops.slogdet(square).logabsdet.sum()
        )

    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for batch, length, n in [(2, 100, 5), (3, 140, 6)]:
            inputs = [
                leaf(*shape, dtype="float32") for shape in ((batch, length), (16,), (7, n, n + 30))
            ]
            ours, plain = compiled(*inputs), loss(*inputs)
            torch.testing.assert_close(ours, plain)
            torch.testing.assert_close(
                torch.autograd.grad(ours, inputs), torch.autograd.grad(plain, inputs)
            )


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("stft", [leaf(2, 30), leaf(8)], {"n_fft": 8}),
        ("istft", [leaf(2, 5, 9, dtype=C), positive(8)], {"n_fft": 8}),
        ("spectrogram", [leaf(2, 30)], {"n_fft": 8, "power": 1.0}),
        ("log_mel", [leaf(2, 700)], {"sample_rate": 16_000.0, "preset": "whisper"}),
        ("logdet", [leaf(2, 3, 3, dtype=C)], {}),
        ("slogdet", [leaf(2, 3, 3)], {}),
        ("solve", [leaf(2, 3, 3), leaf(3)], {}),
        ("matmul", [leaf(2, 3, 4), leaf(4, 5)], {}),
    ],
)
def test_opcheck(name, inputs, attributes):
    binding = bound(find_operator(name))
    absent = [None] * (binding.count - len(inputs))
    settings = [attributes.get(each.name) for each in binding.operator.prototype.attributes]
    settings += [None] * len(binding.presets)
    assert {*torch.library.opcheck(binding.op, (*inputs, *absent, *settings)).values()} == {
        "SUCCESS"
    }


def test_whispers_gradient():
    assert gradcheck(
        partial(dynops.log_mel, sample_rate=16_000, preset="whisper"), leaf(500), fast_mode=True
    )


def test_a_singular_matrix_leaves_the_other_gradients_intact():
    a = torch.tensor([[[1.0, 2], [3, 4]], [[1, 2], [2, 4]], [[0, 0], [0, 0]]], requires_grad=True)
    dynops.slogdet(a).logabsdet[:2].sum().backward()
    torch.testing.assert_close(a.grad[0], torch.tensor([[-2, 1.5], [1, -0.5]]))
    assert not a.grad[1].isfinite().any()
    assert not a.grad[2].any()  # the loss does not depend on it


@pytest.mark.parametrize("n", [1, 4, 7, 16, 45, 128, 129])
def test_the_inverse_at_each_size(n):
    a = leaf(19, n, n, dtype="float32")
    dynops.slogdet(a.mT).logabsdet.sum().backward()
    exact = np.linalg.inv(a.detach().double().numpy()).swapaxes(-1, -2)
    errors = np.linalg.norm(a.grad.numpy() - exact, axis=(1, 2)) / np.linalg.norm(
        exact, axis=(1, 2)
    )
    assert (errors < 1e-6 * np.linalg.cond(exact)).all()


def test_the_stft_gradient_at_full_size_is_pytorchs():
    x, window = leaf(3, 9000, dtype="float32"), torch.hann_window(2048, requires_grad=True)
    ours = dynops.spectrogram(x, 2048, 240, window=window, power=1)
    theirs = torch.stft(x, 2048, 240, window=window, return_complex=True).abs()
    for pair in zip(
        *(torch.autograd.grad(each.square().sum(), (x, window)) for each in (ours, theirs)),
        strict=True,
    ):
        assert (pair[0] - pair[1]).norm() < 1e-6 * pair[1].norm()


def test_halves_views_and_other_kinds_of_array_beside_a_leaf():
    a, b = leaf(3, 4).detach().bfloat16().requires_grad_(), random((4, 2), "float32")
    dynops.matmul(a, dynops.pack(b)).sum().backward()
    torch.testing.assert_close(a.grad, torch.from_numpy(b.sum(1)).bfloat16().expand(3, 4))
    z = leaf(3, 3, dtype=C)
    torch.testing.assert_close(dynops.logdet(z.conj()), torch.logdet(z.conj()))
    assert gradcheck(lambda z: dynops.stft(z.conj().imag, 2, window=[1.0, 2.0]), z)


def test_clear_errors():
    with pytest.raises(dynops.Error, match="is on device meta"):
        dynops.pack(torch.ones(2, 2, device="meta"))
    with pytest.raises(dynops.Error, match=r"n_fft=2\.5 must be an integer"):
        dynops.stft(leaf(9), 2.5)
    with pytest.raises(dynops.Error, match="out= cannot be used"):
        dynops.logdet(leaf(2, 2), out=torch.empty((), dtype=torch.float64))
    x = leaf(3, dtype="float32")
    with pytest.raises(dynops.Error, match="Give its Operator a backward="):
        dynops.load(EXAMPLES / "swiglu")(x, x).sum().backward()


def test_a_users_operator_with_a_backward():
    x = leaf(2, 3, 9, dtype="float32")
    softmax = dynops.load(EXAMPLES / "softmax")
    ours, theirs = (
        torch.func.jacrev(f)(x) for f in (torch.vmap(softmax), partial(torch.softmax, dim=-1))
    )
    torch.testing.assert_close(ours, theirs)


LOADER = """
import numpy as np, torch, dynops
from torch.utils.data import DataLoader

x = np.ones((4, 100_000), "float32")

class Clips(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return dynops.get_num_threads(), dynops.spectrogram(torch.from_numpy(x), 400)[index, 0, 0]

if __name__ == "__main__":
    dynops.set_num_threads(4)
    Clips()[0]
    for method in ("fork", "spawn"):
        loader = DataLoader(Clips(), 2, num_workers=1, multiprocessing_context=method)
        print(*(part.tolist() for part in next(iter(loader))))
"""


def test_data_loader_workers_take_one_thread_each(tmp_path):
    (tmp_path / "load.py").write_text(LOADER)
    assert python("-B", tmp_path / "load.py").stdout == "[1, 1] [160000.0, 160000.0]\n" * 2


@pytest.mark.skipif(
    not hasattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all"),
    reason="this PyTorch's threads cannot be stopped, and so are not borrowed",
)
def test_calls_on_tensors_borrow_its_threads_and_leave_a_fork_working():
    code = """
        import os, signal, torch, dynops
        from dynops.runtime.cpu.pool import WORKERS
        torch.set_num_threads(3), dynops.set_num_threads(2)
        a = torch.ones(1, dtype=torch.complex64).expand(300, 300)
        for _ in range(2):
            print(dynops.matmul(a.conj(), a)[0, 0].real.item(), WORKERS.count)
            if not os.fork():
                signal.alarm(20)
                os._exit(int(torch.ones(10**6).sum() != 10**6))
            print(os.wait()[1], torch.get_num_threads())
    """
    assert python(code).stdout.split() == ["300.0", "0", "0", "3"] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of an earlier fork")
@pytest.mark.parametrize("depth", [1, 2])
def test_a_child_that_imports_dynops_after_the_fork_does_not_wait_for_its_parents_threads(depth):
    code = f"""
        import ctypes, os, signal, torch
        ctypes.CDLL(None).prctl(15, b"a) b c (d")  # a name that is hard to parse
        torch.set_num_threads(3)
        x = torch.ones(64, 100_000)
        for _ in range({depth}):
            if os.fork():
                os._exit(os.wait()[1] != 0)
        signal.alarm(120)
        import dynops
        dynops.set_num_threads(2)
        print(dynops.stft(x, 400)[63, 0, 5].real.item())
    """
    assert python(code).stdout == "400.0\n"
