"""The compile cache, from new processes."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ROOT, python

HELPERS = """
from dynops.compiler import inline

BASE = {base}

def plain():
    return BASE

def offset():
    return plain()

@inline
def scaled(value):
    return {factor} * value
"""
PROGRAM = """
import sys
import numpy as np
import helpers
from helpers import scaled
from dynops.compiler import Pointer, kernel

@kernel
def compute(result: Pointer[int], *, constant: int) -> None:
    result[0] = scaled(constant) + helpers.offset()

result = np.zeros(1, np.int64)
for constant in (1, 2):
    compute.compile(constant=constant).function(result.ctypes.data)
print(result[0], "compiled" if "dynops.compiler.tracer" in sys.modules else "cached")
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "helpers.py").write_text(HELPERS.format(base=100, factor=3))

    def run(cache=tmp_path / "cache", **environment):
        return python("-B", "program.py", cwd=tmp_path, DYNOPS_CACHE_DIR=cache, **environment)

    return run


def kernels(tmp_path):
    found = sorted((tmp_path / "cache").glob("*/*"))
    assert len(found) == 2
    return found


def test_a_warm_process_never_imports_the_tracer(run):
    assert run(PYTHONHASHSEED=1).stdout == "106 compiled\n"
    assert run(PYTHONHASHSEED=2).stdout == "106 cached\n"


def test_warm_calls_import_nothing_that_they_do_not_need():
    code = """
        import sys, dynops
        dynops.stft([1.0] * 5000, 1024, window="hann")
        dynops.matmul([1.0], [1.0]), dynops.logdet([[1.0]])
        print({"dynops.compiler.tracer", "ml_dtypes", "torch"} & set(sys.modules))
    """
    python(code)
    assert python(code).stdout == "set()\n"


EVERYTHING = """
import logging, sys, warnings
import numpy as np, torch
import dynops
from dynops.runtime.registry import BUILT_IN, find_operator
from tests.bindings.torch.test_modes import OPERATORS, gradient
from tests.support import inputs_of, random

logging.getLogger("dynops.compile").setLevel("INFO")
logging.getLogger("dynops.compile").addHandler(logging.StreamHandler(sys.stdout))
for operator in map(find_operator, BUILT_IN):
    for case in operator.samples.cases:
        dynops.plan(operator, *case.inputs, **case.attributes).run(*inputs_of(operator, case))
for n in (4, 70, 200):
    gradient(lambda a: dynops.slogdet(a).logabsdet, torch.from_numpy(random((n, n))))
for function, shape, dtype in OPERATORS.values():
    gradient(function, torch.from_numpy(random(shape(2, 9), dtype)), order=2)
dynops.matmul(random((3, 9)), dynops.pack(random((9, 70))))
print("traced" if "dynops.compiler.tracer" in sys.modules else "done")
"""


@pytest.mark.slow
def test_a_second_process_traces_no_operator_strategy_or_gradient():
    python(EVERYTHING, PYTHONHASHSEED=1)
    assert python(EVERYTHING, PYTHONHASHSEED=2).stdout == "done\n"


def test_an_edit_in_another_file_is_noticed(run, tmp_path):
    run()
    (tmp_path / "helpers.py").write_text(HELPERS.format(base=100, factor=4))
    assert run().stdout == "108 compiled\n"
    (tmp_path / "helpers.py").write_text(HELPERS.format(base=200, factor=4))
    assert run().stdout == "208 compiled\n"


def test_another_cpu_gets_its_own_code(run):
    run()
    assert run(DYNOPS_CPU="generic").stdout == "106 compiled\n"


@pytest.mark.parametrize("damage", ["empty", "half", "flipped", "swapped"])
def test_damaged_files_are_compiled_again(run, tmp_path, damage):
    run()
    files = kernels(tmp_path)
    contents = [path.read_bytes() for path in files]
    for path, own, other in zip(files, contents, contents[::-1], strict=True):
        flipped = own[:100] + bytes([own[100] ^ 1]) + own[101:]
        forms = {"empty": b"", "half": own[: len(own) // 2], "flipped": flipped, "swapped": other}
        path.write_bytes(forms[damage])
    assert run().stdout == "106 compiled\n"
    assert run().stdout == "106 cached\n"


def test_four_processes_fill_a_cold_cache_at_once(run, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda _: run(), range(4)))
    assert [(done.stdout.split()[0], done.stderr) for done in outputs] == [("106", "")] * 4
    kernels(tmp_path)
    assert run().stdout == "106 cached\n"


def test_no_writable_folder_means_one_warning(run, tmp_path):
    done = run(cache=tmp_path / "program.py" / "cache", PYTHONWARNINGS="always")
    assert done.stdout == "106 compiled\n"
    assert done.stderr.count("cannot keep compiled kernels") == 1


def test_losing_a_race_to_store_a_kernel_is_no_cause_for_a_warning(tmp_path):
    racing = """
        import os
        from dynops.compiler import cache
        cache.write("kernel", b"theirs")
        def refuse(*_):
            raise PermissionError(13, "Access denied")
        os.replace = refuse
        cache.write("kernel", b"ours")
        print(cache.read("kernel"))
    """
    done = python(racing, DYNOPS_CACHE_DIR=tmp_path / "cache")
    assert (done.stdout, done.stderr) == ("b'theirs'\n", "")


def test_no_home_folder_means_one_warning(run, tmp_path):
    homeless = """
        import os, pwd, runpy
        for name in ("HOME", "XDG_CACHE_HOME", "DYNOPS_CACHE_DIR"):
            os.environ.pop(name, None)
        pwd.getpwuid = {}.__getitem__
        runpy.run_path("program.py")
    """
    done = python(homeless, cwd=tmp_path, PYTHONWARNINGS="always", PYTHONDONTWRITEBYTECODE=1)
    assert done.stdout == "106 compiled\n"
    assert done.stderr.count("cannot keep compiled kernels") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["helpers.py", "program.py"]


def test_a_process_that_is_killed_while_it_writes(run, tmp_path):
    dying = (
        "import os; os.replace = lambda path, _: (os.truncate(path, 99), os.kill(os.getpid(), 9))"
    )
    cache = tmp_path / "cache"
    killed = python(f"{dying}; import program", cwd=tmp_path, check=False, DYNOPS_CACHE_DIR=cache)
    assert killed.returncode == -9
    assert [path.suffix for path in cache.glob("*/*")] == [".partial"]
    assert [run().stdout, run().stdout] == ["106 compiled\n", "106 cached\n"]
    python("-m", "dynops", "cache", "clear", DYNOPS_CACHE_DIR=cache)
    assert not [*cache.glob("*/*")]


@pytest.mark.parametrize("level", [0, 1])
def test_code_that_others_could_have_written_is_not_loaded(run, tmp_path, level):
    run()
    kernels(tmp_path)[0].parents[level].chmod(0o777)
    done = run()
    assert done.stdout == "106 compiled\n"
    assert "other users can write" in done.stderr


def test_from_a_zip_with_no_docstrings(tmp_path):
    archive = shutil.make_archive(tmp_path / "library", "zip", ROOT / "src")
    code = "import dynops; print(dynops.logdet([[1.0]]), 'library.zip' in dynops.__file__)"
    done = python("-OO", "-c", code, PYTHONPATH=archive, DYNOPS_CACHE_DIR=tmp_path / "cache")
    assert done.stdout == "0.0 True\n"


def test_a_file_that_is_edited_after_its_import_does_not_reach_the_cache(run, tmp_path):
    program, helpers = tmp_path / "program.py", HELPERS.format(base=100, factor=3)
    editing = f"open('helpers.py', 'w').write({helpers.replace('3 *', '70 *')!r})\nresult = np"
    program.write_text(PROGRAM.replace("result = np", editing))
    assert run().stdout == "106 compiled\n"
    (tmp_path / "helpers.py").write_text(helpers)
    program.write_text(PROGRAM)
    assert run().stdout.startswith("106 ")
