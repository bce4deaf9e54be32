"""`swap_linears` on Transformers' layers, and with `frozen=True`."""

import copy
import gc
import io
import pickle
import warnings
import weakref

import pytest
import torch
from torch.testing import assert_close

import dynops
from dynops.nn import swap_linears
from dynops.ops.matmul.cpu.packed import PackedMatrix
from tests.support import ROOT, python

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
TOKENS = torch.tensor([[3, 69, 0], [40, 3, 32]])


def tied_model(dtype=torch.float32):
    torch.manual_seed(0)
    layers = torch.nn.Embedding(70, 301), torch.nn.Linear(301, 301), torch.nn.Linear(301, 70)
    layers[2].weight = layers[0].weight
    return torch.nn.Sequential(*layers).to(dtype)


def frozen_and_not(dtype=torch.float32):
    return swap_linears(tied_model(dtype), frozen=True), swap_linears(tied_model(dtype))


@pytest.fixture
def no_unpacking(monkeypatch):
    monkeypatch.setattr(PackedMatrix, "_unpacked", lambda *_: pytest.fail("a weight was unpacked"))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, torch.enable_grad])
def test_the_same_bits_from_the_packed_numbers_alone(dtype, mode, no_unpacking):
    frozen, plain = frozen_and_not(dtype)
    assert frozen[0].weight is frozen[2].weight
    with mode():
        assert torch.equal(frozen(TOKENS), plain(TOKENS))
        assert torch.equal(swap_linears(tied_model(dtype), frozen=True)(TOKENS), plain(TOKENS))


def test_autocast_rounds_all_but_the_weight(no_unpacking):
    (frozen, plain), x = frozen_and_not(), torch.randn(3, 301)
    with torch.autocast("cpu", torch.bfloat16):
        found = frozen[1](x)
    assert torch.equal(found, plain[1](x.bfloat16()))


def test_the_originals_are_freed():
    model = tied_model()
    originals = [weakref.ref(layer.weight.untyped_storage()) for layer in model]
    swap_linears(swap_linears(model), frozen=True)
    assert [each() for each in originals] == [None] * 3


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_state_goes_out_and_comes_in(dtype):
    frozen, plain = frozen_and_not(dtype)
    torch.save(state := frozen.state_dict(), file := io.BytesIO())
    assert {type(each) for each in state.values()} == {torch.Tensor}
    assert state["0.weight"] is state["2.weight"]
    assert_close(torch.load(io.BytesIO(file.getvalue())), plain.state_dict(), rtol=0, atol=0)
    flipped = {name: each.flip(0) for name, each in state.items()}
    for model in (frozen, plain):
        model.load_state_dict(flipped)
    assert torch.equal(frozen(TOKENS), plain(TOKENS))


@pytest.mark.parametrize(
    "change",
    [
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        torch.nn.Module.half,
        torch.nn.Module.double,
        torch.nn.Module.cpu,
        lambda model: swap_linears(model, frozen=True),
        lambda model: torch.compile(model, backend="aot_eager"),
    ],
)
@torch.no_grad()
def test_it_stays_frozen_and_tied(change):
    frozen, plain = frozen_and_not()
    frozen, plain = change(frozen), change(plain)
    assert torch.equal(frozen(TOKENS), plain(TOKENS))
    assert len([*frozen.parameters()]) == len([*plain.parameters()])
    assert all(each.contents.packed for each in frozen.parameters() if each.ndim == 2)


def test_training_is_refused_but_gradients_may_pass():
    frozen, plain = frozen_and_not()
    with pytest.raises(ValueError, match="cannot be trained"):
        frozen(TOKENS).sum().backward()
    x, found = torch.randn(2, 301, requires_grad=True), []
    for model in (frozen, plain):
        for layer in model:
            layer.weight.requires_grad_(False)
        found.append(torch.autograd.grad(model[1:](x).square().sum(), (x, model[1].bias)))
    assert_close(*found)


@pytest.mark.parametrize(
    "write",
    [
        torch.nn.init.zeros_,
        lambda weight: weight.data.mul_(2),
        lambda weight: weight.T[3].copy_(torch.ones(301)),
        lambda weight: weight.__setitem__(0, 1.0),
        lambda weight: torch._foreach_add_([weight], 1),
        lambda weight: torch.ones(301, 301, out=weight),
        lambda weight: weight.numpy().fill(0),
        lambda weight: torch.nn.init.orthogonal_(weight[:3]),
        lambda weight: torch.add(torch.ones(301), 1, out=weight[0]),
        lambda weight: torch._foreach_copy_([weight.T], [torch.ones(301, 301)]),
        lambda weight: torch.empty(0).set_(weight.data).zero_(),
        lambda weight: torch.dropout(weight, 0.5, False).zero_(),
        lambda weight: torch.broadcast_tensors(torch.ones(1), weight)[1].zero_(),
        lambda weight: torch.einsum("ii->i", weight).zero_(),
        lambda weight: torch.nn.functional.embedding(TOKENS, weight, max_norm=0.1),
        lambda weight: torch.nn.functional.batch_norm(
            torch.ones(2, 301), weight.data[0], torch.ones(301), training=True
        ),
        lambda weight: weight.untyped_storage().fill_(0),
        lambda weight: torch.Tensor.untyped_storage(weight).share_memory_(),
        lambda weight: torch.from_dlpack(weight.data).zero_(),
        lambda weight: setattr(torch.ones(1), "data", weight.data),
        lambda weight: dynops.matmul(torch.eye(301), torch.eye(301), out=weight.data),
    ],
)
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_a_write_is_refused_and_never_lost(write, mode):
    frozen, plain = frozen_and_not()
    with mode():
        with pytest.raises((dynops.Error, ValueError), match=r"frozen|read-only"):
            write(frozen[1].weight)
        assert torch.equal(frozen[1].weight.T[3:] * 2, plain[1].weight.T[3:] * 2)


@pytest.mark.parametrize("options", [{"foreach": False}, {"foreach": True}, {"fused": True}])
def test_an_optimisers_step_is_refused(options):
    weight = frozen_and_not()[0][1].weight
    weight.grad = torch.ones(301, 301)
    with pytest.raises(dynops.Error, match="has frozen"):
        torch.optim.Adam([weight], **options).step()


def test_a_new_parameter_over_a_frozen_weight_loses_no_gradient():
    layer = frozen_and_not()[0][1]
    layer.weight = torch.nn.Parameter(layer.weight)
    with pytest.raises(dynops.Error, match="cannot be trained"):
        layer(torch.ones(301)).sum().backward()


def test_a_gradient_belongs_to_the_numbers_of_its_forward_pass():
    layer, x = ones_layer().requires_grad_(False), torch.ones(4, requires_grad=True)
    y = layer(x)
    layer.weight.copy_(torch.zeros(1, 4))
    assert torch.autograd.grad(y, x)[0].tolist() == [1] * 4


@torch.no_grad()
def test_a_view_follows_its_weight():
    layer = ones_layer()
    view = layer.weight.T[1:]
    layer.weight.copy_(torch.arange(4.0))
    assert view.tolist() == [[1], [2], [3]]
    layer.state_dict()["weight"].neg_()
    assert view.tolist() == [[-1], [-2], [-3]]


def ones_layer():
    layer = torch.nn.Linear(4, 1)
    for each in layer.parameters():
        torch.nn.init.ones_(each)
    return swap_linears(layer, frozen=True)


HALVINGS = [
    lambda v: v.mul_(0.5),
    lambda v: v.data.view(-1).mul_(0.5),
    lambda v: v.numpy().fill(0.5),
    lambda v: torch._foreach_mul_([v], 0.5),
    lambda v: torch.from_dlpack(v).fill_(0.5),
    lambda v: torch.empty(0).set_(v.untyped_storage()).fill_(0.5),
    lambda v: dynops.matmul(torch.full((*v.shape, 1), 0.5), torch.ones(1), out=v),
]


@pytest.mark.parametrize("halve", HALVINGS)
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("is_held", [False, True])
def test_a_write_to_the_state_reaches_the_layer(halve, mode, is_held):
    layer, x = ones_layer(), torch.ones(4)
    with mode():
        state = layer.state_dict()
        assert layer(x) == 5
        for name in state:
            halve(state[name])
        if is_held:
            assert layer(x) == 2.5
        del state
        assert layer(x) == 2.5
    assert layer.weight.contents.packed


@pytest.mark.parametrize(
    "keep", [torch.Tensor.detach, torch.Tensor.numpy, torch.Tensor.untyped_storage]
)
def test_an_alias_of_an_entry_stays_the_weight(keep):
    layer, x = ones_layer(), torch.ones(4)
    kept = keep(layer.state_dict()["weight"])
    assert layer(x) == 5
    kept[:] = 0
    assert layer(x) == 1


def test_the_state_follows_the_layer():
    layer = ones_layer()
    state = layer.state_dict()
    layer.load_state_dict({name: 2 * each for name, each in state.items()})
    assert state["weight"].tolist() == [[2] * 4]
    assert layer(torch.ones(4)) == 10
    assert layer.state_dict(keep_vars=True)["weight"] is layer.weight


def test_reading_the_state_keeps_the_panels_and_then_frees_the_copy():
    layer = ones_layer()
    packed, entry = layer.weight.contents.packed, layer.state_dict()["weight"]
    storage = weakref.ref(entry.untyped_storage())
    assert entry.sum() + layer(torch.ones(4)) == 9
    del entry
    assert storage() is None
    assert layer.weight.contents.current() is packed


def test_after_saving_the_state_there_is_only_one_copy():
    layer = ones_layer()
    panels = weakref.ref(layer.weight.stored)
    torch.save(layer.state_dict(), io.BytesIO())
    assert panels() is None
    gc.collect()  # PyTorch 2.6 leaves what it saved in a cycle
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        assert torch.jit.trace(layer, torch.ones(4))(torch.ones(4)) == 5  # which packs it again
    assert layer.weight.contents.current()


@pytest.mark.parametrize("is_shared", [False, True])
def test_safetensors(is_shared, tmp_path):
    from safetensors.torch import load_model, save, save_model

    frozen, plain = frozen_and_not()
    with pytest.raises(dynops.Error, match=r"has frozen.*\.clone\(\)"):
        save({"weight": frozen[1].weight.detach()})
    save_model(frozen.share_memory() if is_shared else frozen, tmp_path / "model")
    torch.nn.init.zeros_(plain[1].weight)
    load_model(plain, tmp_path / "model")
    assert torch.equal(frozen(TOKENS), plain(TOKENS))


def test_a_parameter_and_a_view_load_with_weights_only():
    weight = ones_layer().weight
    torch.save([weight, weight.detach().T], file := io.BytesIO())
    found = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert [each.tolist() for each in found] == [[[1] * 4], [[1]] * 4]


def test_a_model_that_release_0_2_0_saved_opens():
    layer = torch.load(ROOT / "tests/release/0.2.0/frozen_linear.pt", weights_only=False)
    assert layer.weight.contents.packed
    layer.state_dict()["weight"].mul_(2)
    assert layer(torch.ones(3)).tolist() == [7, 25]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "take",
    [
        lambda layer: torch.from_dlpack(torch.to_dlpack(layer.weight.data)).sum(),
        lambda layer: torch.jit.save(torch.jit.script(layer), io.BytesIO()),
    ],
)
def test_native_code_that_takes_the_memory_unasked_raises(take):
    with pytest.raises(RuntimeError, match=r"data pointer|storage"):
        take(ones_layer())


SHARING = """
import torch, dynops.nn

def halve(layer):
    layer.load_state_dict({name: each / 2 for name, each in layer.state_dict().items()})
    assert layer.weight.contents.packed

if __name__ == "__main__":
    for method in torch.multiprocessing.get_all_start_methods()[:2]:
        layer = torch.nn.Linear(4, 1).bfloat16()
        layer.load_state_dict({"weight": torch.ones(1, 4), "bias": torch.ones(1)})
        dynops.nn.swap_linears(layer, frozen=True)
        if method == "fork":  # sending it to a process shares it too
            layer.share_memory()
        child = torch.multiprocessing.get_context(method).Process(target=halve, args=(layer,))
        child.start()
        child.join()
        print(child.exitcode, layer.weight.is_shared(), layer(torch.ones(4).bfloat16()).item())
"""


@pytest.mark.slow
def test_processes_share_the_packed_numbers(tmp_path):
    (tmp_path / "share.py").write_text(SHARING)
    assert {*python("-B", tmp_path / "share.py").stdout.splitlines()} == {"0 True 2.5"}


def test_the_state_of_a_shared_layer_refuses_a_write():
    layer = ones_layer().share_memory()
    with pytest.raises(dynops.Error, match="has frozen"):
        layer.state_dict()["weight"].mul_(0.5)


@pytest.mark.parametrize("index", [-1, 70])
def test_a_tied_embedding_checks_its_indices(index):
    with pytest.raises(IndexError, match="70 rows"):
        frozen_and_not()[0](torch.tensor([index]))


def test_a_weight_that_another_module_uses_stays_plain():
    model = tied_model()
    model[0].max_norm = 1
    swap_linears(model, frozen=True)
    assert type(model[2].weight) is torch.nn.Parameter
    assert model[2].weight is model[0].weight


@torch.inference_mode()
def test_pytorchs_fused_encoder_calls_the_layers(no_unpacking):
    layer, x = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), torch.randn(2, 5, 16)
    expected = layer.eval()(x)
    assert_close(swap_linears(layer, frozen=True)(x), expected)


@pytest.mark.parametrize("frozen", [False, True])
def test_gpt2(frozen, tmp_path):
    from transformers import GPT2Config, GPT2LMHeadModel
    from transformers.pytorch_utils import Conv1D

    sizes = {"vocab_size": 70, "n_embd": 48, "n_layer": 1, "n_head": 2}
    stock = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).eval()
    model = pickle.loads(pickle.dumps(swap_linears(copy.deepcopy(stock), frozen=frozen)))
    assert_close(model(TOKENS).logits, stock(TOKENS).logits)
    layer, x = model.transformer.h[0].mlp.c_fc, torch.randn(9, 48)
    assert isinstance(layer, Conv1D)
    assert torch.equal(layer(x), dynops.matmul(x, layer.weight.clone(), bias=layer.bias))
    model.save_pretrained(tmp_path)
    assert_close(GPT2LMHeadModel.from_pretrained(tmp_path).state_dict(), stock.state_dict())


def test_swapping_imports_no_transformers():
    code = """
        import sys, torch, dynops.nn
        dynops.nn.swap_linears(torch.nn.Linear(2, 2), frozen=True)
        print("transformers" in sys.modules)
    """
    assert python(code).stdout == "False\n"
