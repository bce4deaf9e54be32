"""These tests run the kernels on a GPU if there is one, and else in Triton's interpreter."""

import pytest

from dynops.core.tables import forget_dependents

pytest.importorskip("triton")


@pytest.fixture
def tensors_are_on_gpu(monkeypatch):
    """The interpreter then takes the one-call functions' tensors too."""
    monkeypatch.setenv("DYNOPS_DEVICE", "cuda")
    forget_dependents()
    yield
    forget_dependents()


@pytest.fixture
def launches(monkeypatch):
    """The name of each kernel that is launched."""
    from tests.cuda.support import GPU

    names, launch = [], GPU.launch

    def noting(kernel, *rest):
        names.append(kernel.__name__)
        launch(kernel, *rest)

    monkeypatch.setattr(GPU, "launch", noting)
    return names
