import pytest

from tests.support import python

# Most of PyTorch has no bearing on this.
SETTINGS = """
[mypy]
ignore_missing_imports = true
[mypy-torch._dynamo.*,torch._inductor.*,torch.distributed.*,torch.onnx.*,torch.ao.*,torch.fx.*]
follow_imports = skip
"""


@pytest.mark.slow
def test_a_type_checker_sees_the_kind_of_the_result(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "use.py").write_text(
        "import numpy as np, torch, dynops\n"
        "reveal_type(dynops.stft(np.ones(9), 4))\n"
        "reveal_type(dynops.matmul(torch.ones(3), torch.ones(3)))\n"
        "reveal_type(dynops.slogdet(torch.eye(3)).sign)\n"
        "reveal_type(dynops.svd(torch.eye(3)).Vh)\n"
        "reveal_type(dynops.qr(torch.eye(3)).Q)\n"
        "reveal_type(dynops.qr(torch.eye(3), 'r') @ torch.eye(3))\n"
    )
    (tmp_path / "mypy.ini").write_text(SETTINGS)
    shown = python("-m", "mypy", "use.py", cwd=tmp_path).stdout.splitlines()
    assert ["ndarray" in shown[0], *("Tensor" in line for line in shown[1:6])] == [True] * 6
