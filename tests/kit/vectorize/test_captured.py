"""A change in what a vectorized function captures is seen at the next call."""

import argparse
import collections
import dataclasses
import enum
import functools
import sys
import types
import typing

import numpy as np
import pytest

import dynops

# Each has a `gain()` of 3.0, and a change that makes it 5.0.
WATCHED = [
    ("g = 3.0\ngain = lambda: g", "g = 5.0"),
    ("gain = lambda: 3.0", "gain = lambda: 5.0"),
    ("gain = lambda: 3.0", "gain.__code__ = (lambda: 5.0).__code__"),  # as autoreload does
    ("gain = lambda g=3.0: g", "gain.__defaults__ = (5.0,)"),
    ("gain = lambda *, g=3.0: g", "gain.__kwdefaults__['g'] = 5.0"),
    ("gain = lambda: gain.g\ngain.g = 3.0", "gain.g = 5.0"),
    ("gain = lambda: abs(-3.0)", "abs = lambda x: 5.0"),
    ("gain = (lambda g: lambda: g)(3.0)", "gain.__closure__[0].cell_contents = 5.0"),
    ("g = np.full(2, 3.0)\ngain = lambda: g[1]", "g += 2"),
    ("g = np.full(4, 3.0)\nview = g[::2]\ngain = lambda: view[1]", "g[2] = 5"),
    ("g = {'a': [3.0]}\ngain = lambda: g['a'][0]", "g['a'][0] = 5.0"),
    ("g = {}\ngain = lambda: g.get('a', 3.0)", "g['a'] = 5.0"),
    ("g = {'a': 3.0}\nget = g.get\ngain = lambda: get('a')", "g['a'] = 5.0"),
    ("g = collections.deque([3.0])\ngain = lambda: g[-1]", "g.append(5.0)"),
    ("g = {3.0}\ngain = lambda: max(g)", "g.add(5.0)"),
    ("g = types.SimpleNamespace(a=3.0)\ngain = lambda: g.a", "g.a = 5.0"),
    ("g = argparse.Namespace(a=3.0)\ngain = lambda: getattr(g, 'a')", "g.a = 5.0"),
    ("g = types.ModuleType('settings')\ng.a = 3.0\ngain = lambda: g.a", "g.a = 5.0"),
    ("def gain():\n from settings import a\n return a", "sys.modules['settings'].a = 5.0"),
    ("class G: a = 3.0\ng = G()\ngain = lambda: g.a", "G.a = 5.0"),
    ("class G: a = 3.0\ng = G()\ngain = lambda: g.a", "g.a = 5.0"),
    ("class G: a = 3.0\nclass H(G): pass\ngain = lambda: H().a", "G.a = 5.0"),
    ("class G: a = 3.0\nclass H(G): pass\ngain = lambda: H.a", "H.a = 5.0"),
    ("class G: __slots__ = 'a'\ng = G()\ng.a = 3.0\ngain = lambda: g.a", "g.a = 5.0"),
    ("class G:\n def get(self): return self.a\ng = G()\ng.a = 3.0\ngain = g.get", "g.a = 5.0"),
    ("class G:\n def __call__(self): return self.a\ngain = G()\ngain.a = 3.0", "gain.a = 5.0"),
    ("class G: a = property(lambda self: g)\ng = 3.0\ngain = lambda: G().a", "g = 5.0"),
    ("class G:\n def __init__(self): self.a = g\ng = 3.0\ngain = lambda: G().a", "g = 5.0"),
    ("class G(dict): pass\ng = G()\ng.a = 3.0\ngain = lambda: g.a", "g.a = 5.0"),
    ("class G(enum.Enum): A = 3.0; B = 5.0\ng = G.A\ngain = lambda: g.value", "g = G.B"),
    (
        "class G(typing.NamedTuple): a: list\ng = G([3.0])\ngain = lambda: g.a[0]",
        "g.a[0] = 5.0",
    ),
    (
        "@dataclasses.dataclass(slots=True)\nclass G: a: float\n"
        "g = G(3.0)\ngain = lambda: dataclasses.astuple(g)[0]",
        "g.a = 5.0",
    ),
    (
        "class G: a = functools.cached_property(lambda self: 3.0)\ng = G()\ngain = lambda: g.a",
        "g.a = 5.0",
    ),
    ("g = [3.0]\ngain = functools.partial(lambda g: g[0], g=g)", "g[0] = 5.0"),
    ("g = 3.0\ngain = functools.lru_cache(0)(lambda: g)", "g = 5.0"),
]
UNWATCHED = [
    ("import os\ngain = lambda: float(os.environ.get('GAIN', 3))", "os.environ['GAIN'] = '5'"),
    ("g = bytearray([3])\ngain = lambda: g[0] * 1.0", "g[0] = 5"),
    ("g = np.array([3.0], object)\ngain = lambda: g[0]", "g[0] = 5.0"),
    ("g = [[3.0] for _ in range(3000)]\ngain = lambda: g[0][0]", "g[0][0] = 5.0"),
]


@pytest.fixture
def user(monkeypatch):
    """The globals of a user's module, in which `scaled` multiplies by `gain()`."""
    module, settings = types.ModuleType("user"), types.ModuleType("settings")
    libraries = argparse, collections, dataclasses, enum, functools, sys, types, typing
    vars(module).update({each.__name__: each for each in libraries}, np=np)
    settings.a = 3.0
    monkeypatch.setenv("GAIN", "3")
    monkeypatch.setitem(sys.modules, "user", module)
    monkeypatch.setitem(sys.modules, "settings", settings)
    exec("def scaled(x): return x * gain()", vars(module))
    return vars(module)


def runs(function, call):
    """Whether a call runs a function."""
    codes, earlier = [], sys.gettrace()
    sys.settrace(lambda frame, *_: codes.append(frame.f_code))
    try:
        call()
    finally:
        sys.settrace(earlier)
    return function.__code__ in codes


@pytest.mark.parametrize(("setup", "change"), WATCHED + UNWATCHED)
def test_a_change_is_seen_and_compiles_nothing(setup, change, user, caplog):
    exec(setup, user)
    scaled, x = dynops.vectorize(user["scaled"]), np.ones(2)
    assert scaled(x).tolist() == scaled(x).tolist() == [3, 3]
    assert runs(user["scaled"], lambda: scaled(x)) == ((setup, change) in UNWATCHED)
    exec(change, user)
    with caplog.at_level("INFO", "dynops.compile"):
        assert scaled(x).tolist() == [5, 5]
    assert not caplog.records


def test_a_global_that_is_defined_after_a_failed_call(user):
    scaled, x = dynops.vectorize(user["scaled"], signature="()->()"), np.ones(2)
    with pytest.raises(ValueError, match="NameError"):
        scaled(x)
    for gain in (3.0, 5.0):
        exec(f"gain = lambda: {gain}", user)
        assert scaled(x).tolist() == [gain] * 2


def test_what_a_function_does_not_use_may_change(user):
    exec("g = types.SimpleNamespace(a=3.0, log=[])\ngain = lambda: g.a", user)
    scaled, x = dynops.vectorize(user["scaled"]), np.ones(2)
    scaled(x)
    exec("g.log.append(1)\na = other = 5.0", user)
    assert not runs(user["scaled"], lambda: scaled(x))


def test_a_change_behind_another_vectorized_function():
    inner = dynops.vectorize(lambda x: x * gains[0])
    outer, gains = dynops.vectorize(lambda x: inner(x)), [3.0]
    assert outer(np.ones(1)) == 3
    gains[0] = 5.0
    assert outer(np.ones(1)) == 5
