"""A vectorized function in PyTorch's modes."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap
from torch.testing import assert_close

import dynops
from dynops.kit.vectorize.operator import ItemOperator
from dynops.runtime.calls import dispatcher_of
from tests.kit.vectorize.steps import arguments, blend, smoothed, solved

# PyTorch's forward mode and its compiler use parts of it that it has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script:DeprecationWarning")


def tensors(function, batch=(4,), dtype="float64"):
    return [torch.from_numpy(np.array(x)) for x in arguments(function, batch, dtype)]


def fresh():
    """A function that has never been called, with a plain, a summed and an integer result."""
    return dynops.vectorize(
        lambda θ, ω: (np.sin(θ * ω), (θ @ ω) ** 2, θ.argmax()),
        signature="(n),(n)->(n),(),()",
        summed=1,
    )


def in_pytorch(x, w):
    return torch.sin(x * w), ((x * w).sum(-1) ** 2).sum(), x.argmax(-1)


def loss_of(function):
    def loss(x, w):
        waves, total, _ = function(x, w)
        return (waves**2).sum() + total

    return loss


WAVES = fresh()
X, W = (torch.randn(n, 3, generator=torch.Generator().manual_seed(n)).double() for n in (4, 1))
W = W[0]

TRANSFORMS = {
    "grad": lambda f: grad(loss_of(f), (0, 1))(X, W),
    "vmap": lambda f: vmap(f, (0, None))(X, W),
    "vmap of the shared": lambda f: vmap(lambda w: f(X, w)[:2], 1)(X.T),
    "vmap of grad": lambda f: vmap(grad(loss_of(f), 1), (0, None))(X, W),
    "grad of vmap": lambda f: grad(lambda ws: vmap(loss_of(f), (None, 0))(X, ws).sum())(X),
    "vmap of vmap": lambda f: vmap(vmap(f, (0, None)), (None, 0))(X, X)[:2],
    "jvp": lambda f: jvp(lambda x, w: f(x, w)[:2], (X, W), (X.cos(), W.cos())),
    "jacrev": lambda f: jacrev(lambda x, w: f(x, w)[:2], (0, 1))(X, W),
    "jacfwd": lambda f: jacfwd(lambda x, w: f(x, w)[:2], (0, 1))(X, W),
    "hessian": lambda f: hessian(loss_of(f), (0, 1))(X, W),
    "jacrev of jacfwd": lambda f: jacrev(jacfwd(loss_of(f), 1), 1)(X, W),
    "jacfwd of jacfwd": lambda f: jacfwd(jacfwd(loss_of(f), 1), 1)(X, W),
    "broadcast": lambda f: grad(loss_of(f), (0, 1))(X[:, None], X[:2]),
    "empty": lambda f: grad(loss_of(f), (0, 1))(X[:0], W),
    "old vmap": lambda f: torch.autograd.functional.jacobian(
        lambda x, w: f(x, w)[0], (X, W), vectorize=True
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_gives_what_it_gives_for_pytorch(name):
    assert_close(TRANSFORMS[name](WAVES), TRANSFORMS[name](in_pytorch))


def test_modes_that_record_nothing():
    x = X.clone().requires_grad_()
    assert [y.requires_grad for y in WAVES(x, W)] == [True, True, False]
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_close(found := WAVES(x, W), in_pytorch(x, W))
            assert not found[0].requires_grad
            out = tuple(map(torch.zeros_like, found))
            WAVES(x, W, out=out)
            assert_close(out, found)
    with pytest.raises(dynops.Error, match="out= cannot be used on a tensor that requires"):
        WAVES(x, W, out=out)


def test_numbers_and_lists_beside_tensors():
    function = dynops.vectorize(lambda a, x: a * x)
    for x in (torch.ones(2), torch.ones(2, requires_grad=True)):
        for a in (3, 3.0, np.float32(3), [3, 3], 3.0):
            found = function(a, x)
            assert found.tolist() == [3, 3]
            assert found.dtype == (torch.float64 if type(a) is list else torch.float32)
    assert torch.autograd.grad(found.sum(), x)[0].tolist() == [3, 3]


def test_an_unused_output_is_left_out_of_the_backward_kernel():
    function = dynops.vectorize(lambda x: (2 * x, np.sqrt(x)))
    x = torch.tensor([-1.0, 0.0, 4.0], requires_grad=True)
    assert torch.autograd.grad(function(x)[0].sum(), x)[0].tolist() == [2, 2, 2]
    (backward,) = ItemOperator.of(function._record_for([x], {}))._relatives.values()
    (traced,) = backward.functions.values()
    assert len(traced.inputs) == 2
    assert "sqrt" not in [node.detail for node in traced.graph.nodes if node.op == "apply"]
    assert grad(lambda x: function(x)[0].sum())(x).tolist() == [2, 2, 2]
    compiled = torch.compile(lambda x: function(x)[0].sum(), backend="aot_eager", fullgraph=True)
    assert torch.autograd.grad(compiled(x), x)[0].tolist() == [2, 2, 2]


def test_a_gradient_is_of_the_values_that_the_forward_pass_had():
    scale = np.full(1, 2.0)
    function, x = dynops.vectorize(lambda x: x * scale[0]), torch.ones(1, requires_grad=True)
    before = function(x)
    scale[0] = 5
    after = function(x)
    assert [torch.autograd.grad(y, x)[0].item() for y in (before, after)] == [2, 5]


def test_eager_autograd_keeps_no_function_alive():
    function = dynops.vectorize(lambda x: x * x)
    function(torch.ones((), requires_grad=True)).backward()
    alive = weakref.ref(function)
    del function
    dispatcher_of.cache_clear()
    gc.collect()
    assert alive() is None


def test_lazy_conjugates():
    z, w = (x.requires_grad_() for x in tensors(blend))

    def results(function):
        y = function(z.conj(), w)
        return y, torch.autograd.grad(y, (z, w), w.detach().conj())

    assert_close(results(blend), results(lambda z, w: z * w.conj() + z.abs().sum(-1, True)))


def test_autocast_changes_nothing():
    inputs = [x.requires_grad_() for x in tensors(solved, dtype="float32")]

    def results():
        return (y := solved(*inputs)[1]), torch.autograd.grad(y.sum(), inputs)

    with torch.autocast("cpu"):
        found = results()
    assert_close(found, results(), rtol=0, atol=0)


def test_tensors_without_data():
    def described(results):
        return [(y.shape, y.dtype) for y in results]

    x = X.to("meta").requires_grad_()
    assert described(found := fresh()(x, W.to("meta"))) == described(in_pytorch(X, W))
    assert torch.autograd.grad(found[1], x)[0].shape == X.shape
    with FakeTensorMode() as mode:
        found = solved(*map(mode.from_tensor, (torch.eye(3), torch.ones(5, 3))), 2.0)
    assert described(found) == [((5, 3), torch.float32), ((5,), torch.float32)]
    with pytest.raises(dynops.Error, match="ω is on device meta"):
        WAVES(X, W.to("meta"))


@pytest.fixture
def compile_counting():
    """`torch.compile` to one graph for all lengths, and the graphs that it has made."""
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    return lambda f: torch.compile(f, backend=counter, fullgraph=True, dynamic=True), counter


def test_compiling_as_the_first_call(compile_counting):
    (compiled, counter), function = compile_counting, fresh()
    scale = dynops.vectorize(lambda x, by: x * by)

    def loss(x, w):
        return loss_of(function)(scale(scale(x, by=2), x), w)

    step = compiled(loss)
    for count in (4, 7, 50):
        x, w = torch.randn(count, 3, requires_grad=True), W.float().requires_grad_()
        results = [(y := f(x, w), torch.autograd.grad(y, (x, w))) for f in (step, loss)]
        assert_close(*results)
    assert counter.frame_count == 1


def test_one_graph_serves_every_dynamic_length(compile_counting):
    compiled, counter = compile_counting
    function, rate = compiled(smoothed), torch.full((2,), 0.5)
    for shape in [(4, 9, 2), (5, 30, 2)]:
        xs = torch.randn(shape)
        assert_close(function(xs, rate), smoothed(xs, rate), rtol=0, atol=0)
    assert counter.frame_count == 1


def test_a_compiled_graph_never_uses_an_old_captured_value(compile_counting):
    scale, x = np.full(1, 2, "float32"), torch.ones(2)
    function = dynops.vectorize(lambda x: x * scale[0])
    compiled = compile_counting[0](lambda x: function(x) + 1)
    assert compiled(x).tolist() == [3, 3]
    scale[0] = 5
    with pytest.raises(dynops.Error, match="has changed since"):
        compiled(x)
    assert compiled(x).tolist() == [6, 6]
    scale[0] = 7
    assert function(x).tolist() == [7, 7]
    assert compiled(x).tolist() == [8, 8]


def test_calls_that_break_the_graph():
    torch.compiler.reset()
    function = dynops.vectorize(lambda x, by: x * by)
    compiled = torch.compile(lambda x, by, out=None: function(x, by, out=out), backend="aot_eager")
    assert compiled(np.ones(2), 2.0).tolist() == [2, 2]
    assert compiled(torch.ones(2), 3.0, out := torch.zeros(2)) is out
    assert out.tolist() == [3, 3]
    assert [compiled(torch.ones(2), by)[0] for by in (0.5, 1.5, 2.5, 4, 5)] == [0.5, 1.5, 2.5, 4, 5]


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    function = fresh()

    class Model(torch.nn.Module):
        def forward(self, x, w):
            return function(x, w)

    shapes = {0: torch.export.Dim("batch")}, None
    program = torch.export.export(Model(), (X, W), dynamic_shapes=shapes, strict=strict)
    assert_close(program.module()(X.repeat(2, 1), W), in_pytorch(X.repeat(2, 1), W))


def test_fx():
    traced = torch.fx.symbolic_trace(lambda x, w: WAVES(x, w)[0])
    assert_close(traced(X, W), in_pytorch(X, W)[0])
