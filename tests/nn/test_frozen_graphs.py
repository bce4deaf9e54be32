"""A frozen model under `torch.compile` and `torch.export`."""

import io

import pytest
import torch
from torch.export import Dim, export

import dynops
from dynops.nn import swap_linears
from tests.nn.test_frozen import TOKENS, frozen_and_not, no_unpacking  # noqa: F401

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"
    ),
]

IS_OLDEST = torch.__version__ < "2.7"
needs_subclass_support = pytest.mark.skipif(
    IS_OLDEST, reason="PyTorch 2.6 neither exports a parameter's subclass nor guards its contents"
)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, torch.enable_grad])
def test_one_graph_for_any_batch(dtype, mode, request):
    if not (IS_OLDEST and mode is torch.enable_grad):  # which unpacks ahead, for the backward pass
        request.getfixturevalue("no_unpacking")
    frozen, _ = frozen_and_not(dtype)
    model, batches = compiled(frozen, dynamic=True), (TOKENS, TOKENS.repeat(3, 3))
    with mode(), torch._dynamo.config.patch(error_on_recompile=True):
        for tokens in batches:
            assert torch.equal(model(tokens), frozen(tokens))


@needs_subclass_support
@torch.no_grad()
def test_a_graph_sees_every_change():
    frozen, plain = frozen_and_not()
    model, view = compiled(frozen), frozen[1].weight.T
    states = [each.state_dict() for each in (frozen, plain)]

    def check(change):
        change(frozen), change(plain)
        assert torch.equal(model(TOKENS), plain(TOKENS))

    check(torch.nn.Module.cpu)
    check(torch.inference_mode()(torch.nn.Module.float))
    check(lambda each: states[each is plain]["0.weight"].mul_(2))
    check(lambda each: states.clear())
    check(torch.nn.Module.share_memory)
    check(lambda each: each.load_state_dict({n: -x for n, x in each.state_dict().items()}))
    assert torch.equal(view, plain[1].weight.T)
    check(torch.nn.Module.half)


@torch.no_grad()
def test_autocast_and_other_uses_of_the_weight():
    layer, x = frozen_and_not()[0][1], torch.randn(3, 301)

    def uses(x):
        return layer(x), x.to(layer.weight.dtype) @ layer.weight.T + layer.weight[1]

    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(compiled(uses)(x), uses(x), rtol=0, atol=0)


@needs_subclass_support
def test_training_and_writes_are_refused_but_gradients_pass():
    frozen, x = frozen_and_not()[0][1:], torch.randn(3, 301, requires_grad=True)
    with pytest.raises(dynops.Error, match="cannot be trained"):
        compiled(frozen)(x).sum().backward()
    frozen.requires_grad_(False)
    with pytest.raises(dynops.Error, match="has frozen"):
        torch.compile(lambda: frozen[0].weight.T.mul_(2), backend="aot_eager")()
    decomposed = export(frozen, (x.detach(),)).run_decompositions().module()
    eager, *others = (
        torch.autograd.grad(each(x).square().sum(), x)[0]
        for each in (frozen, compiled(frozen), decomposed)
    )
    assert all(torch.equal(each, eager) for each in others)


@needs_subclass_support
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("decomposes", [False, True])
def test_it_exports_and_loads(strict, decomposes, request):
    frozen, tokens = frozen_and_not()[0], TOKENS.repeat(5, 1)
    program = export(frozen, (TOKENS,), dynamic_shapes=[{0: Dim("batch")}], strict=strict)
    torch.export.save(program.run_decompositions() if decomposes else program, file := io.BytesIO())
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    request.getfixturevalue("no_unpacking")
    assert torch.equal(loaded(tokens), frozen(tokens))


def test_panels_that_were_saved_on_another_cpu():
    """These are [[1, 2, 3], [4, 5, 6]] in panels of two columns, as a saved program holds them."""
    x, product = torch.tensor([1.0, 10]), torch.ops.dynops.packed_matmul
    floats = torch.tensor([1.0, 2, 4, 5, 3, 0, 6, 0])
    pairs = torch.tensor([4.0, 1, 5, 2, 6, 3, 0, 0, 0, 0, 0, 0]).bfloat16()
    for panels in (floats, pairs):
        assert product(panels, 2, 3, 2, x, None, None).tolist() == [41, 52, 63]
        with pytest.raises(dynops.Error, match="not the packed form"):
            product(panels, 2, 300, 2, x, None, None)


@needs_subclass_support
@torch.no_grad()
def test_gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": 70, "n_embd": 48, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, use_cache=False))
    expected = swap_linears(model.eval(), frozen=True)(TOKENS).logits
    assert torch.equal(compiled(model)(TOKENS).logits, expected)
    assert torch.equal(export(model, (TOKENS,), strict=False).module()(TOKENS).logits, expected)
