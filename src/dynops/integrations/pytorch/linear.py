"""A `torch.nn.Linear` for inference in half precision."""

from typing import Any

import torch

from dynops.integrations.pytorch import binding
from dynops.integrations.pytorch.teams import run_on_team
from dynops.ops.matmul.op import MATMUL
from dynops.ops.matmul.packed import PackedMatrix, pack_matrix
from dynops.runtime.arrays import as_array, is_traced


class Linear(torch.nn.Linear):
    """The same parameters and results, and a row gets the same bits in any batch.

    Sums and the bias are in float32, and are rounded once. The weight is packed at the first call,
    as a second copy, and again whenever PyTorch has changed it.
    """

    _packed: tuple[Any, tuple[int, int], PackedMatrix] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_packed": None}

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._packed = None  # a weight that was made in inference mode does not count its changes
        super()._load_from_state_dict(*arguments, **options)

    def _packed_weight(self) -> PackedMatrix:
        weight, known = self.weight, self._packed
        state = weight.data_ptr(), 0 if weight.is_inference() else weight._version
        if known is None or known[1] != state:
            # Its memory is held too, so that no other weight can get the same address.
            data = weight.detach()
            known = self._packed = data, state, pack_matrix(as_array(data, "Linear", "weight").T)
        return known[2]

    def forward(self, input: Any) -> Any:
        dtype, bias = input.dtype, self.bias
        rows = input.reshape(-1, input.shape[-1]) if input.ndim > 2 and input.shape[-1] else input
        sums = dtype if bias is None or dtype is torch.float64 else torch.float32
        if is_traced(input) or is_traced(self.weight) or is_traced(bias):
            found = binding.call(
                MATMUL, (rows, self.weight), {"transpose_b": True, "out_dtype": sums}, None
            )
            found = found if bias is None else (found + bias).to(dtype)
        else:
            found = run_on_team(MATMUL, (rows, self._packed_weight()), {"out_dtype": sums})
            found = found if bias is None else found.add_(bias).to(dtype)
        return found.view(*input.shape[:-1], self.out_features)


def swap_linears(model: Any) -> Any:
    """Make every plain `torch.nn.Linear` in a model a `dynops.nn.Linear`, in place. Returns it.

    Parameters, ties between them and hooks all stay as they are.
    """
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.__class__ = Linear
    return model
