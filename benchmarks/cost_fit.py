"""Fits the cost model's times: `python -m benchmarks.cost_fit [--seed N] [--calls N]`.

It times every way to compute the sweep's products, and prints new values for the table in
`ops/matmul/cpu/events.py`. Check them with `sweep_choices`, on another seed.
"""

from collections.abc import Sequence

import torch

from benchmarks.sweep import arguments_parser
from benchmarks.sweep_calls import cases
from benchmarks.sweep_choices import time_ways
from benchmarks.trial import sized
from dynops.ops.matmul.cpu.costs import Cost
from dynops.ops.matmul.cpu.events import NANOSECONDS

CALL_NANOSECONDS = 7000  # that any way takes, besides its events
STEPS = sized(400, 2)
SHARPNESS = 20  # of the choice, which must be smooth to have a gradient

Product = Sequence[tuple[Cost, float]]  # each way's events, and its measured seconds


def fit(products: Sequence[Product]) -> dict[str, float]:
    """Find times that predict how each product's better ways differ, and that choose the best."""

    def padded(rows: list[list[object]]) -> torch.Tensor:
        return torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, rows)], batch_first=True).float()

    def busiest(cost: Cost) -> list[float]:
        return [cost.share * cost.items * cost.events.get(name, 0.0) for name in NANOSECONDS]

    counts = padded([[busiest(cost) for cost, _ in ways] for ways in products])
    measured = padded([[1e9 * seconds for _, seconds in ways] for ways in products])
    is_absent = measured == 0
    logs = measured.masked_fill(is_absent, 1e15).log()
    regrets = logs - logs.amin(1, keepdim=True)
    weights = (-regrets).softmax(1)
    times = torch.tensor([*NANOSECONDS.values()]).log().requires_grad_()
    optimiser = torch.optim.Adam([times], 0.03)
    for _ in range(STEPS):
        predicted = (counts @ times.exp() + CALL_NANOSECONDS).log()
        bias = ((predicted - logs) * weights).sum(1, keepdim=True)
        spread = ((predicted - logs - bias).abs() * weights).sum(1)
        chosen = (-SHARPNESS * predicted).masked_fill(is_absent, -torch.inf).softmax(1)
        optimiser.zero_grad()
        (spread + bias[:, 0].abs() / 4 + 2 * (chosen * regrets).sum(1)).mean().backward()
        optimiser.step()
    return dict(zip(NANOSECONDS, times.exp().tolist(), strict=True))


def main() -> None:
    given, products = arguments_parser(__doc__).parse_args(), []
    for family in "Products", "Linear":
        for every, _, seconds in map(time_ways, cases(family, given.seed, given.calls)):
            products.append([(each.cost, seconds[each.name]) for each in every])
    for name, nanoseconds in fit(products).items():
        print(f'    "{name}": {nanoseconds:.2g},')


if __name__ == "__main__":
    main()
