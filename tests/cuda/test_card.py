"""The calls into CUDA, against the signatures of PyTorch's. A real card runs them in every test."""

from unittest.mock import create_autospec

import numpy as np
import pytest
import torch

from dynops.core import tables
from dynops.runtime.cuda.card import Card
from dynops.runtime.cuda.lanes import CudaLane
from tests.cuda.absent_cards import TARGETS, Driver
from tests.cuda.support import needs_interpreter

pytestmark = needs_interpreter


@pytest.fixture
def cuda(monkeypatch):
    made = create_autospec(torch.cuda)
    made.get_device_properties.return_value.configure_mock(name="Card", total_memory=1 << 36)
    made.current_stream.return_value = made.Stream.return_value
    made.Stream.return_value.record_event.return_value = made.Event.return_value
    made.Event.return_value.elapsed_time.return_value = 2.0
    made.is_current_stream_capturing.return_value = False
    monkeypatch.setattr(torch, "cuda", made)
    monkeypatch.setattr(tables, "_CARD_MEMORIES", [])
    return made


def opened(monkeypatch, gpu=TARGETS["sm_90"]):
    monkeypatch.setattr("triton.runtime.driver._active", Driver(gpu))
    return Card(1)


def test_a_card_is_described_while_it_is_current(cuda, monkeypatch):
    assert opened(monkeypatch).gpu == TARGETS["sm_90"]._replace(name="Card")
    cuda.device.assert_called_with(1)
    with pytest.raises(ValueError, match=r"sm_80 or newer, but this is Card \(sm_75\)"):
        opened(monkeypatch, TARGETS["sm_80"]._replace(architecture=75))


def test_a_small_card_lowers_the_table_budget(cuda, monkeypatch):
    cuda.get_device_properties.return_value.total_memory = 800
    opened(monkeypatch)
    assert tables.TABLES.maxsize == 100


def test_a_lane_waits_on_the_card_and_never_on_the_host(cuda, monkeypatch):
    lane, done = CudaLane(opened(monkeypatch), "cuda:1"), []
    lane.enqueuing(done.append)(None)
    assert done == [None]
    lane.stream.wait_event.assert_called_once()
    cuda.stream.assert_called_once_with(lane.stream)
    cuda.Event.return_value.synchronize.assert_not_called()
    assert lane.mark().milliseconds_since(lane.mark()) == 2


def test_a_table_is_sent_once_and_bursts_are_timed_by_events(cuda, monkeypatch):
    card, table = opened(monkeypatch), np.arange(3, dtype="complex64")
    card.device = torch.device("cpu")
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    assert card.table(table) is card.table(table)
    assert card.fetch(card.table(table)).tolist() == [0, 1, 2]
    assert card.burst([list], 0).on_card == 0.002
