"""Every benchmark still runs, at a tiny size. The GPU's is in cuda/test_make_targets.py."""

import json
import re
import shutil
import sys

import pytest

from benchmarks.decomposition_speed import check, task_of
from tests.support import ROOT, python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="they read /proc"),
]

SOURCES = {path.stem: path.read_text() for path in (ROOT / "benchmarks").glob("[a-z]*.py")}
PROGRAMS = sorted(name for name, text in SOURCES.items() if '__name__ == "__main__"' in text)


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in ("page", "gpu_speed")])
def test_a_benchmark_runs(name, tmp_path):
    if name == "c_speed" and not shutil.which("cc"):
        pytest.skip("it needs a C compiler")
    done = python("-m", f"benchmarks.{name}", BENCH_TRIAL=tmp_path)
    if name == "jax_speed" and "jax was skipped" in done.stderr:
        pytest.skip("it needs JAX")
    assert re.search(r"\d", done.stdout)


def test_the_runner_writes_its_figures_into_the_page(tmp_path):
    python("-m", "benchmarks", "torch_speed", BENCH_TRIAL=tmp_path)
    rows = [json.loads(line)[1] for line in (tmp_path / "figures.jsonl").read_text().splitlines()]
    page = (tmp_path / "performance.md").read_text()
    assert rows
    assert all(f"| {row} | PyTorch |" in page for row in rows)
    assert "Transformers in" not in page.partition("<!-- jobs -->")[2].partition("<!-- end -->")[0]
    assert (tmp_path / "overview.png").stat().st_size


def test_the_runner_writes_the_decompositions_into_the_page(tmp_path):
    python("-m", "benchmarks", "decomposition_speed", BENCH_TRIAL=tmp_path)
    page = (tmp_path / "performance.md").read_text()
    assert re.search(r"^\| `svd`: 40 of 3 x 3, float32 \|.*\| 12 \|$", page, re.MULTILINE)
    assert re.search(r"^\| `eigh` \| [\d.]+ \([\d.]+\) \|$", page, re.MULTILINE)


@pytest.mark.parametrize("name", ["eigh", "svd", "qr", "lstsq", "expm"])
def test_one_wrong_matrix_stops_a_decompositions_race(name):
    task = task_of(name, (20, 4, 4), "float32")
    check("right", task, task.expected)
    for index in range(len(task.expected)):
        results = [x.copy() for x in task.expected]
        results[index][7] += 1
        with pytest.raises(AssertionError, match="wrong"):
            check("wrong", task, results)


def test_every_module_is_a_benchmark_or_serves_one():
    imported = {*re.findall(r"from benchmarks(?:\.| import )(\w+)", "".join(SOURCES.values()))}
    assert {*SOURCES} == {*PROGRAMS} | imported
