"""`dynops.nn.Linear` beside PyTorch's own layer, in each of PyTorch's modes."""

import copy
import pickle

import pytest
import torch
from torch.export import Dim
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close

import dynops
from tests.support import python

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_swapped_linear(dtype):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(300, 70), torch.nn.Linear(70, 9, bias=False)).to(
        dtype
    )
    x, names = torch.randn(4, 20, 300).to(dtype), [*model.state_dict()]
    expected = model(x)
    assert dynops.nn.swap_linears(model) is model
    assert [*model.state_dict()] == names
    traced = model(x)
    torch.testing.assert_close(traced, expected, atol=torch.finfo(dtype).eps, rtol=0.01)
    traced.sum().backward()
    assert model[0].weight.grad.any()
    with torch.no_grad():
        assert torch.equal(model(x), traced)
        assert torch.equal(model(x[2, 7]), traced[2, 7])
        assert torch.equal(pickle.loads(pickle.dumps(model))(x), traced)
        assert torch.equal(torch.compile(model, fullgraph=True, backend="aot_eager")(x), traced)
        model[1].weight.neg_()
        assert torch.equal(model(x), -traced)


@torch.inference_mode()
def test_a_linear_made_in_inference_mode_sees_loaded_weights():
    layer, x = dynops.nn.Linear(8, 3, bias=False), torch.randn(2, 8)
    before = layer(x)
    layer.load_state_dict({"weight": -layer.weight})
    assert torch.equal(layer(x), -before)


def ones_layer():
    layer = dynops.nn.Linear(4, 1, bias=False)
    torch.nn.init.ones_(layer.weight)
    return layer


def test_linear_sees_a_fused_optimisers_step():
    layer, x = ones_layer(), torch.ones(1, 4)
    with torch.no_grad():
        assert layer(x) == 4
    layer(x).sum().backward()
    torch.optim.SGD(layer.parameters(), lr=0.5, fused=True).step()
    with torch.no_grad():
        assert layer(x) == 2


@torch.no_grad()
def test_linear_sees_changes_through_data():
    layer, x = dynops.nn.Linear(2, 2, bias=False), torch.tensor([1.0, 0])
    layer.weight.copy_(torch.tensor([[1.0, 2], [3, 4]]))
    assert layer(x).tolist() == [1, 3]
    layer.weight.data = layer.weight.data.T
    assert layer(x).tolist() == [1, 2]
    layer.weight.detach().numpy()[...] *= 2
    assert layer(x).tolist() == [2, 4]


def test_linear_is_one_graph_at_any_number_of_rows():
    compiled = torch.compile(ones_layer(), fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows in range(2, 10):
            assert compiled(torch.ones(rows, 4)).tolist() == [[4]] * rows


@pytest.mark.slow
def test_an_exported_linear_loads_in_another_process(tmp_path):
    program = torch.export.export(ones_layer(), (torch.ones(3, 4),), dynamic_shapes=[{0: Dim("b")}])
    torch.export.save(program, tmp_path / "layer.pt2")
    assert "dynops" in str(program.graph)
    code = f"""
        import torch, dynops.nn
        print(torch.export.load("{tmp_path}/layer.pt2").module()(torch.ones(7, 4)).tolist())
    """
    assert python(code).stdout == f"{[[4.0]] * 7}\n"


def in_autocast(model, x):
    with torch.autocast("cpu", torch.bfloat16):
        return model(x)


def on_nested(layout):
    def run(model, x):
        parts = torch.nested.nested_tensor([x[0, :2], x[1]], layout=layout, requires_grad=True)
        found = model(parts)
        if layout is torch.jagged:
            found = found + model(parts)  # which needs the same ragged axis
        rows = torch.cat(found.unbind())
        return rows, torch.autograd.grad(rows.square().sum(), model[0].weight)

    return run


def on_meta(model, x):
    found = model.to("meta")(x.to("meta"))
    return found.shape, found.is_meta


USES = {
    "autocast": in_autocast,
    "autocast without gradients": torch.no_grad()(in_autocast),
    "script": lambda model, x: torch.jit.script(model)(x),
    "trace": lambda model, x: torch.jit.trace(model, x[:1, :2])(x),
    "fx": lambda model, x: torch.fx.symbolic_trace(model)(x),
    "export": lambda model, x: torch.export.export(model, (x,), strict=True).module()(x),
    "nested": on_nested(torch.strided),
    "jagged": on_nested(torch.jagged),
    "meta": on_meta,
    "complex": lambda model, x: model[0].to(torch.complex64)(x * 1j),
    "sparse": lambda model, x: model(x[0].to_sparse()),
    "forward mode": lambda model, x: torch.func.jvp(model, (x,), (x,)),
    "vectorised": lambda model, x: torch.autograd.functional.jacobian(model, x, vectorize=True),
    "transposed batch": lambda model, x: model(x.transpose(0, 1)),
    "pruned": lambda model, x: prune.l1_unstructured(model[0], "weight", 0.5)(x),
    "parametrised": lambda model, x: parametrizations.weight_norm(model[0])(x),
    "functional": lambda model, x: torch.func.functional_call(
        model, {"0.bias": x[0, :, :2].flatten()}, x
    ),
    "no rows": lambda model, x: model(x[:, :0]),
}
# The others train, or expect the weight to be rounded.
FROZEN_USES = [use for use in USES if not use.startswith(("nested", "jagged", "autocast"))]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested", "ignore:Complex modules")
@pytest.mark.parametrize(
    ("use", "frozen"), [(use, False) for use in USES] + [(use, True) for use in FROZEN_USES]
)
def test_a_model_that_ran_before_the_swap_runs_after_it(use, frozen):
    if frozen and use == "export" and torch.__version__ < "2.7":
        pytest.skip("PyTorch 2.6 exports no parameter of a subclass")
    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 6), torch.nn.GELU(), torch.nn.Linear(6, 2, bias=False)
    model, x = torch.nn.Sequential(*layers), torch.randn(2, 3, 4)
    swapped = dynops.nn.swap_linears(copy.deepcopy(model), frozen=frozen)
    assert_close(USES[use](swapped, x), USES[use](model, x))
