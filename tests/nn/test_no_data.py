"""Layers that are given tensors with no plain memory."""

import pytest
import torch

import dynops
from dynops.nn import swap_linears
from tests.bindings.torch.test_no_data import KINDS, A, check

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
@pytest.mark.parametrize("name", ["weight", "bias"])
def test_a_layer_refuses_a_parameter_on_the_meta_device(name, dtype):
    layer = dynops.nn.Linear(3, 3, bias=name == "bias", dtype=dtype)
    setattr(layer, name, torch.nn.Parameter(getattr(layer, name).to("meta")))
    with pytest.raises(dynops.Error, match=f"{name} is on device meta"):
        layer(A.to(dtype))


@pytest.mark.parametrize("kind", ["meta", "lenient fake", "freed", "functional"])
def test_a_frozen_layers_input(kind):
    model = torch.nn.Sequential(torch.nn.Embedding(3, 3), torch.nn.Linear(3, 3))
    model[1].weight = model[0].weight
    swap_linears(model, frozen=True)
    check(lambda x: model[1](x), {"x": A}, kind)
    check(lambda indices: model[0](indices), {"indices": torch.tensor([2, 0])}, kind)
    if kind == "freed":  # whatever its memory holds now could pass for indices
        with pytest.raises(dynops.Error, match="Embedding: the input"):
            model[0](KINDS[kind](torch.tensor([2, 0])))
