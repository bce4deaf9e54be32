"""`swap_linears` on Transformers' layers, and with `frozen=True`."""

import copy
import io
import pickle
import weakref

import pytest
import torch
from torch.testing import assert_close

import dynops
from dynops.nn import swap_linears
from dynops.nn.frozen import Contents
from tests.support import python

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
    monkeypatch.setattr(Contents, "unpacked", lambda _: pytest.fail("a weight was unpacked"))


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
    ],
)
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_a_write_is_refused_and_never_lost(write, mode):
    frozen, plain = frozen_and_not()
    with mode():
        with pytest.raises(ValueError, match=r"has frozen|read-only"):
            write(frozen[1].weight)
        assert torch.equal(frozen[1].weight.T[3:] * 2, plain[1].weight.T[3:] * 2)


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
