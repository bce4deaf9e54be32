"""Every benchmark still runs, at a tiny size. The GPU's is in cuda/test_make_targets.py."""

import json
import re
import shutil
import sys

import pytest

from benchmarks.decomposition_speed import check, task_of
from benchmarks.sweep_calls import FAMILIES, cases
from dynops.runtime.registry import BUILT_IN
from tests.support import ROOT, python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="they read /proc"),
]

SOURCES = {path.stem: path.read_text() for path in (ROOT / "benchmarks").glob("[a-z]*.py")}
PROGRAMS = sorted(name for name, text in SOURCES.items() if '__name__ == "__main__"' in text)


RUN_ELSEWHERE = "page", "gpu_speed", "sweep", "decomposition_speed"


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in RUN_ELSEWHERE])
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


def test_the_runner_writes_the_sweep_into_the_page(tmp_path):
    python("-m", "benchmarks", "sweep", BENCH_TRIAL=tmp_path)
    page = (tmp_path / "performance.md").read_text()
    assert re.search(r"^\| Determinants \| 3 \|", page, re.MULTILINE)
    assert (tmp_path / "sweep.png").stat().st_size


def test_the_sweep_covers_every_operator_and_follows_its_seed():
    drawn = {family: [*cases(family, 3, 20)] for family in FAMILIES}
    assert {case.operator for each in drawn.values() for case in each} == {*BUILT_IN}
    titles = [[case.title for case in cases("Products", seed, 20)] for seed in (3, 4)]
    assert [case.title for case in drawn["Products"]] == titles[0] != titles[1]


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
