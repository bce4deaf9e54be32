"""These tests run the kernels on a GPU if there is one, and else on the emulator.

With TRITON_INTERPRET=1 they run in Triton's interpreter.
"""

import pytest

from dynops.core.tables import forget_dependents
from dynops.runtime import devices

pytest.importorskip("triton")

from tests.cuda.support import BACKENDS, GPU, HAS_GPU


@pytest.fixture(params=BACKENDS, ids=lambda backend: f"sm_{backend.gpu.properties.architecture}")
def each_architecture(request):
    """Make each of the emulated GPUs the current one in turn."""
    with request.param.gpu.current():
        yield


@pytest.fixture
def tensors_are_on_gpu(monkeypatch):
    """Without a GPU, its stand-in then takes the one-call functions' tensors too."""
    monkeypatch.setenv("DYNOPS_DEVICE", "cuda")
    if not HAS_GPU:
        monkeypatch.setattr(
            devices, "_host_tensors_are_on_gpu", lambda: devices.chosen_backend().kind == "cuda"
        )
    forget_dependents()
    yield
    forget_dependents()


@pytest.fixture
def launches(monkeypatch):
    """The name of each kernel that is launched."""
    names, launch = [], type(GPU).launch

    def noting(gpu, kernel, *rest):
        names.append(kernel.__name__)
        launch(gpu, kernel, *rest)

    monkeypatch.setattr(type(GPU), "launch", noting)
    return names
