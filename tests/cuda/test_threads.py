"""Calls from threads that have no CUDA context yet."""

from concurrent.futures import ThreadPoolExecutor

import torch

import dynops
from tests.cuda.support import GPU, tensor


def test_a_new_threads_first_call_may_be_a_warm_product(launches, monkeypatch):
    a, out = tensor((256, 256), "float16"), tensor((256, 256), "float16", 1)
    monkeypatch.setattr(GPU, "compile", lambda _: None)  # one variant will do
    plan = dynops.plan("matmul", a, a, device="cuda")
    expected = plan.run(a, a)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(plan.run, a, a, out=out).result()
    assert torch.equal(out, expected)
    assert launches == ["matmul_described"] * 2 or not GPU.properties.has_copy_engine
