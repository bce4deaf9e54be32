import itertools
from types import SimpleNamespace

import numpy as np

import dynops
from dynops import tl
from dynops.kit.perf import profile
from dynops.runtime.cpu.program import CPU
from tests.kit_support import operands


@dynops.kernel
def copy(tile, t, x, y, local):
    y[...] = x


def test_steps_with_one_kernel_are_added_up(monkeypatch):
    operator = dynops.Operator(
        {"op_name": "thrice", "input_desc": operands("x"), "output_desc": operands("y")},
        infer=lambda x: x,
        tiling=lambda: [tl.Tiling(1)] * 3,
        kernel=copy,
        reference=lambda x: x,
    )
    x = np.ones(4, "f4")
    a_second_for_each_step = SimpleNamespace(perf_counter=itertools.count().__next__)
    monkeypatch.setattr(profile, "time", a_second_for_each_step)
    assert profile._step_seconds(dynops.plan(operator, x), [x], CPU) == {"copy": 3}
