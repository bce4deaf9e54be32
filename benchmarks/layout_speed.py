"""dynops.convert_layout against a transposed copy in NumPy and PyTorch."""

import numpy as np
import torch

import dynops
from benchmarks.figures import compete
from benchmarks.timing import Contender
from benchmarks.trial import sized

CASES = [
    ((32, 64, 56, 56), "float32"),
    ((8, 256, 64, 64), "float32"),
    ((64, 512, 7, 7), "float32"),
    ((4, 100, 75, 75), "float16"),
    ((32, 3, 224, 224), "float32"),
    ((32, 3, 224, 224), "uint8"),
]


def contenders(shape: tuple[int, ...], dtype: str) -> dict[str, Contender]:
    x = np.random.default_rng(0).uniform(0, 255, shape).astype(dtype)
    tensor, target = torch.from_numpy(x), torch.from_numpy(np.empty_like(x))
    found = {
        "dynops": lambda: dynops.convert_layout(x, "NCHW", "NHWC"),
        "NumPy": lambda: np.ascontiguousarray(x.transpose(0, 2, 3, 1)),
        "PyTorch": lambda: tensor.permute(0, 2, 3, 1).contiguous(),
    }
    if not all(np.array_equal(found["dynops"](), call()) for call in found.values()):
        raise SystemExit(f"{shape}: the results differ")
    return found | {"floor": lambda: target.copy_(tensor)}


def main() -> None:
    torch.set_num_threads(dynops.get_num_threads())
    for shape, dtype in sized(CASES, [((2, 3, 9, 9), "float32")]):
        compete("operators", "NCHW to NHWC", f"{[*shape]} {dtype}", contenders(shape, dtype))


if __name__ == "__main__":
    main()
