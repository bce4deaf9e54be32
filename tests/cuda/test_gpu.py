"""The calls into CUDA, against the signatures of PyTorch's. A real GPU runs them in every test."""

from unittest.mock import create_autospec

import numpy as np
import pytest
import torch

from dynops.core import tables
from dynops.runtime.cuda.gpu import Gpu
from dynops.runtime.cuda.queues import CudaQueue
from tests.cuda.absent_gpus import TARGETS, Driver
from tests.cuda.support import needs_interpreter

pytestmark = needs_interpreter


@pytest.fixture
def cuda(monkeypatch):
    made = create_autospec(torch.cuda)
    made.get_device_properties.return_value.configure_mock(name="GPU", total_memory=1 << 36)
    made.current_stream.return_value = made.Stream.return_value
    made.Stream.return_value.record_event.return_value = made.Event.return_value
    made.Event.return_value.elapsed_time.return_value = 2.0
    made.is_current_stream_capturing.return_value = False
    monkeypatch.setattr(torch, "cuda", made)
    monkeypatch.setattr(tables, "_GPU_MEMORIES", [])
    return made


def opened(monkeypatch, gpu=TARGETS["sm_90"]):
    monkeypatch.setattr("triton.runtime.driver._active", Driver(gpu))
    return Gpu(1)


def test_a_gpu_is_described_while_it_is_current(cuda, monkeypatch):
    assert opened(monkeypatch).properties == TARGETS["sm_90"]._replace(name="GPU")
    cuda.device.assert_called_with(1)
    with pytest.raises(ValueError, match=r"sm_80 or newer, but this is GPU \(sm_75\)"):
        opened(monkeypatch, TARGETS["sm_80"]._replace(architecture=75))


def test_a_small_gpu_lowers_the_table_budget(cuda, monkeypatch):
    cuda.get_device_properties.return_value.total_memory = 800
    opened(monkeypatch)
    assert tables.TABLES.maxsize == 100


def test_a_gpu_queue_waits_on_the_gpu_and_never_on_the_host(cuda, monkeypatch):
    gpu_queue, done = CudaQueue(opened(monkeypatch)), []
    gpu_queue.enqueuing(done.append)(None)
    assert done == [None]
    gpu_queue.stream.wait_event.assert_called_once()
    cuda.stream.assert_called_once_with(gpu_queue.stream)
    cuda.Event.return_value.synchronize.assert_not_called()
    assert gpu_queue.mark().milliseconds_since(gpu_queue.mark()) == 2


def test_a_table_is_sent_once_and_bursts_are_timed_by_events(cuda, monkeypatch):
    gpu, table = opened(monkeypatch), np.arange(3, dtype="complex64")
    gpu.device = torch.device("cpu")
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    assert gpu.table(table) is gpu.table(table)
    assert gpu.fetch(gpu.table(table)).tolist() == [0, 1, 2]
    assert gpu.burst([list], 0).on_gpu == 0.002
