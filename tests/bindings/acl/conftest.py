import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True, scope="session")
def _a_shared_python():
    if not any(Path(sys.base_prefix).glob("lib*/**/libpython3*.so*")):
        pytest.skip("C programs need a Python with a shared library")
