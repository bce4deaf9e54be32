"""The errors of the decorator, and of a call's arguments and shapes."""

import functools
import random

import numpy as np
import pytest

import dynops
from dynops.kit.vectorize.signature import parse
from tests.kit.vectorize.steps import solved


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"signature": "(n),(n)"}, r"signature='\(n\),\(n\)' cannot be read. .* as in"),
        ({"signature": "(n m),()->()"}, "cannot be read"),
        ({"signature": ["(n)"]}, "must be a string or None"),
        ({"signature": "(n)->()"}, r"gives 1 of the arguments \(x, y\): missing .* 'y'"),
        ({"signature": "(),(),()->()"}, r"gives 3 of the arguments \(x, y\): too many"),
        ({"signature": "()," * 1000 + "()->()"}, "at most 2000 characters"),
        ({"signature": "(t),()->()", "dynamic": "time"}, "dynamic='time' names no axis"),
        ({"signature": "(s,t),()->()", "dynamic": ("s", "t")}, r"\(s,t\) has two dynamic axes"),
        ({"dynamic": "t"}, "dynamic='t' needs a signature"),
        ({"signature": "(),()->(),()", "summed": 2}, "summed=2 must be the index .* from 0 to 1"),
        ({"summed": True}, "summed=True must be the index of a result"),
        ({"check": None}, "check=None must be True or False"),
    ],
)
def test_the_decorator_refuses(settings, words):
    def add(x, y):
        return x + y

    with pytest.raises(dynops.Error, match=f"^add: .*{words}"):
        dynops.vectorize(**settings)(add)


def test_what_is_no_plain_function():
    with pytest.raises(dynops.Error, match="Pass signature= by keyword"):
        dynops.vectorize("(n)->()")
    with pytest.raises(dynops.Error, match=r"step: it is a method.* dynops.vectorize\(self.step"):

        class Filter:
            @dynops.vectorize(signature="(n)->(n)")
            def step(self, x):
                return x

    def power(x, exponent):
        return x**exponent

    cubed = dynops.vectorize(functools.partial(power, exponent=3))
    assert (cubed.name, cubed(2.0)) == ("power", 8)


A, B = np.eye(3), np.ones(3)


@pytest.mark.parametrize(
    ("inputs", "named", "words"),
    [
        ((A, B), {}, "scale is required"),
        ((A, None, 1), {}, "b is required"),
        ((A, B, 1, 2), {}, "takes the arrays a, b, scale, each once, but got 4"),
        ((A, B, 1), {"b": B}, "got 3 by position and b="),
        ((A, B), {"size": 1}, "and size=. .* functools.partial"),
        ((B, B, 1), {}, r"a has shape \(3,\), but must be at least 2-D"),
        ((A, B[:2], 1), {}, r"b has items of shape \(2\), .* \(n\), but n is 3 in a. An item's"),
        ((A, np.ones((4, 3)), B), {}, r"\(4,\) and \(3,\) do not broadcast \(scale has"),
        ((A.astype("float16"), B, 1), {}, "a has dtype float16, .* Convert half"),
        ((A, "text", 1), {}, "b "),
        ((np.broadcast_to(1.0, (999, 999)), np.ones(999), 1), {}, "998001 numbers, .* dynamic="),
    ],
)
def test_a_call_refuses(inputs, named, words):
    with pytest.raises(dynops.Error, match=f"^solved: .*{words}"):
        solved(*inputs, **named)


def test_a_call_without_a_signature_refuses():
    add = dynops.vectorize(lambda x, y: x + y)
    for inputs, words in [
        ((), "x is required"),
        ((B,), "missing a required argument: 'y'"),
        ((B, None), "y is required"),
        ((B, B.astype("float16")), "y has dtype float16"),
    ]:
        with pytest.raises(dynops.Error, match=words):
            add(*inputs)


@pytest.mark.parametrize(
    ("signature", "words"),
    [
        ("(2)->(2)", r"x has items of shape \(3\), but the signature gives it \(2\)"),
        ("(n)->()", r"the result has items of shape \(2\), but the signature gives it \(\)"),
        ("(n)->(n)", "but n is 3 in x. Give the result its own axes"),
        ("(n)->(m),(m)", "returns 1 result, but the signature .* has 2"),
    ],
)
def test_shapes_that_miss_the_signature(signature, words):
    with pytest.raises(dynops.Error, match=words):
        dynops.vectorize(lambda x: x[1:], signature=signature)(B)


def test_any_text_is_refused_or_read_back():
    rng, accepted = random.Random(0), 0
    pieces = [*"(),->n3 θ²٣_?\n", "->", "(n)", "(n,3)", "),("]
    for _ in range(5000):
        text = [*"(n,m),()->(m)"]
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(text) + 1)
            text[place : place + rng.randint(0, 1)] = rng.choices(pieces, k=rng.randint(0, 1))
        try:
            signature = parse("f", "".join(text), ())
        except dynops.Error:
            continue
        accepted += 1
        assert str(signature) == "".join("".join(text).split()).replace(",)", ")")
    assert 100 < accepted < 4000
