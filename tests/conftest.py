import gc
import importlib.util
import logging
import os
from pathlib import Path

import pytest

# Set before dynops compiles anything. Tests share one cache, and leave the user's alone.
os.environ["DYNOPS_CACHE_DIR"] = str(Path(__file__).parent.parent / "build" / "test-cache")

# The references' idle threads would otherwise spin, on cores that the other test workers need.
os.environ |= {"OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1"}

if importlib.util.find_spec("hypothesis"):  # `make test-gpu` does without it
    from hypothesis import settings

    # No deadline: an example may have to compile a kernel.
    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _default_settings():
    import dynops

    yield
    dynops.set_num_threads(None)
    dynops.set_table_budget(None)
    for name in ("dynops", "dynops.compile"):  # a command sets their levels
        logging.getLogger(name).setLevel(logging.NOTSET)


def skipped_without_pytorch(report):
    """Skip a test that needs PyTorch, on a Python that is too new to have it."""
    lacks_pytorch = report.failed and "No module named 'torch'" in report.longreprtext
    if lacks_pytorch and not importlib.util.find_spec("torch"):
        report.outcome, report.longrepr = "skipped", (report.nodeid, 0, "it needs PyTorch")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skipped_without_pytorch((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skipped_without_pytorch((yield))


def pytest_collection_modifyitems(items):
    """The longest first, so that no core idles at the end."""
    items.sort(key=lambda item: item.path.name != "test_targets.py")


def pytest_collection_finish():
    """Compiling makes much garbage. Spare each collection a walk through PyTorch and the like."""
    gc.freeze()


def pytest_sessionfinish():
    """Triton's bindings would report their frozen objects as leaks."""
    gc.unfreeze()
