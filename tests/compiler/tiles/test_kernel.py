"""A user's kernel is found in the cache without tracing, and never when it would be stale."""

import importlib
import sys

import numpy as np
import pytest

import dynops
from dynops import Spec
from dynops.compiler.tiles import compiler
from tests.kit_support import blamed_line, run

SOURCE = """
import dataclasses, functools, math, os, pathlib, typing
import numpy as np
import dynops
from dynops import tl
import settings

{before}

@dynops.kernel
def scale(tile, t, x, y, local):
    y[0] = x[0] * ({factor})
    y[1] = x[1]
"""
CLASS = "class Scale{}:\n    value: int = 0\n    def get(self):\n        return {}\n"
# What comes before the kernel, and its factor, which is N; and whether a fingerprint can tell.
FACTORS = {
    "a literal": ("", "N", True),
    "a global": ("FACTOR = N", "FACTOR", True),
    "an array": ("TABLE = np.full(3, N * math.e)", "TABLE[1] / np.exp(1)", True),
    "another module": ("", "settings.FACTOR", True),
    "a module as an argument": ("def of(where):\n    return where.FACTOR", "of(settings)", True),
    "a default": ("def f(n=settings.FACTOR):\n    return n", "f()", True),
    "a closure": ("f = (lambda n: lambda: n)(settings.FACTOR)", "f()", True),
    "a function's attribute": ("def f(): ...\nf.n = settings.FACTOR", "f.n", True),
    "a named tuple": (
        CLASS.format("(typing.NamedTuple)", "settings.FACTOR") + "S = Scale()",
        "S.get()",
        True,
    ),
    "a dataclass's extra": (
        "@dataclasses.dataclass\n"
        + CLASS.format("", "self.n")
        + "S = Scale(); S.n = settings.FACTOR",
        "S.get()",
        True,
    ),
    "an object": (
        CLASS.format("", "self.n") + "S = Scale(); S.n = settings.FACTOR",
        "S.get()",
        False,
    ),
    "getattr": ("", "getattr(settings, 'FAC' + 'TOR')", False),
    "an import": ("def f():\n    import settings as s\n    return s.FACTOR", "f()", False),
    "the environment": ("", "int(os.environ['FACTOR'])", False),
    "a file": ("", "int(open('factor.txt').read())", False),
    "a path": ("PATH = pathlib.Path('factor.txt')", "int(PATH.read_text())", False),
    "a renamed reader": ("from numpy import loadtxt as r", "float(r('factor.txt'))", False),
    "a list in itself": ("L = [settings.FACTOR]; L.append(L)", "L[1][0]", True),
    "the package": ("", "dynops.tl.maximum(settings.FACTOR, x[0])", True),
    "a rarer reader": ("", "float(np.fromregex('factor.txt', '(.)', [('n', int)])['n'][0])", False),
    "a reader in a table": ("READ = {0: np.loadtxt}", "float(READ[0]('factor.txt'))", False),
    "a reader in a class": (
        "class C:\n    read = np.loadtxt",
        "float(C.read('factor.txt'))",
        False,
    ),
    "a reader in disguise": (
        "@functools.wraps(math.sqrt)\ndef f():\n    return int(os.environ['FACTOR'])",
        "f()",
        False,
    ),
    "a default factory": (
        "@dataclasses.dataclass\nclass C:\n"
        "    n: int = dataclasses.field(default_factory=lambda: settings.FACTOR)",
        "C().n",
        True,
    ),
    "a metaclass": (
        "class M(type):\n    n = settings.FACTOR\nclass C(metaclass=M): ...",
        "C.n",
        True,
    ),
    "an enumeration": (
        "import enum\nE = enum.Enum('E', {'A': settings.FACTOR})",
        "E.A.value",
        True,
    ),
    "a function's globals": ("def f(): ...", "f.__globals__['settings'].FACTOR", False),
    "an attribute getter": ("import operator", "operator.attrgetter('FACTOR')(settings)", False),
    "an array's base": ("PART = np.array([1.0, settings.FACTOR])[:1]", "PART.base[1]", False),
    "a filled cache": (
        "HELD = [settings.FACTOR]\nf = functools.cache(lambda: HELD[0]); f(); HELD[0] = 0",
        "f()",
        False,
    ),
    "NumPy's reader": ("", "float(np.loadtxt('factor.txt'))", False),
}


@pytest.fixture
def anew(tmp_path, monkeypatch):
    """Imports the kernel as a new process would, and counts its traces."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("DYNOPS_CACHE_DIR", str(tmp_path / "cache"))
    trace = compiler.trace_kernel
    monkeypatch.setattr(compiler, "trace_kernel", lambda *a: load.traces.append(a) or trace(*a))

    def load(n, before="", factor="N", length=2):
        text = SOURCE.format(before=before, factor=factor).replace("N)", f"{n})")
        (tmp_path / "scaling.py").write_text(
            text.replace("= N\n", f"= {n}\n").replace("N *", f"{n} *")
        )
        (tmp_path / "settings.py").write_text(f"FACTOR = {n}")
        (tmp_path / "factor.txt").write_text(str(n))
        monkeypatch.setenv("FACTOR", str(n))
        importlib.invalidate_caches()
        try:
            kernel = importlib.import_module("scaling").scale
            return run("compiled", kernel, [np.ones(length)], Spec(2, "f8"))[0]
        finally:
            del sys.modules["scaling"], sys.modules["settings"]

    load.traces = []
    return load


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.parametrize("way", FACTORS)
def test_a_change_is_seen_however_the_kernel_reaches_it(anew, way):
    *source, is_known = FACTORS[way]
    assert [anew(n, *source) for n in (2, 3, 2)] == pytest.approx([2, 3, 2])
    assert len(anew.traces) == 3 - is_known


def test_a_fault_names_its_line_when_the_code_comes_from_the_cache(anew):
    for before in ("", "", "\n\n"):
        with pytest.raises(dynops.Error, match="out of bounds") as caught:
            anew(2, before, length=1)
        assert blamed_line(caught.value) == "y[1] = x[1]"
    assert len(anew.traces) == 2
