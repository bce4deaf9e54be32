"""Phase one reports faults in a fixed order, with their status codes."""

import numpy as np
import pytest

import dynops
from dynops import Spec


def test_missing_then_dtype_then_format_then_shape_then_attributes():
    arguments = {
        "n_fft": None,
        "x": Spec(8, "int32"),
        "out": Spec((3, 5), "complex64", (0, 8)),
        "window": Spec((2, 2), "float32"),
        "hop_length": 0,
    }
    for status, kind, words, mend in [
        (161001, TypeError, "n_fft is required", {"n_fft": 4}),
        (161002, TypeError, "x has dtype int32", {"x": Spec(8, "float32")}),
        (161002, ValueError, "overlap in memory", {"out": Spec((3, 5), "complex64")}),
        (161002, ValueError, "window has shape", {"window": Spec(4, "float32")}),
        (161002, ValueError, "hop_length=0", {"hop_length": 2}),
    ]:
        with pytest.raises(kind, match=words) as caught:
            dynops.plan("stft", **arguments)
        assert isinstance(caught.value, dynops.Error)
        assert caught.value.status == status
        arguments |= mend
    assert dynops.plan("stft", **arguments).outputs == (arguments["out"],)


def test_a_missing_argument_comes_before_an_unreadable_one():
    with pytest.raises(dynops.Error) as caught:
        dynops.stft([[1.0], [2.0, 3.0]], None)
    assert caught.value.status == 161001


@pytest.mark.parametrize(
    ("inputs", "keywords", "words"),
    [
        ((None, None, 4), {"n_fft": 4}, "Pass attributes by keyword"),
        ((), {"n_fft": 4, "hop": 2}, "no argument 'hop'.*hop_length"),
        (("hann",), {"n_fft": 4, "window": "hann"}, "by position and by keyword"),
        ((), {"n_fft": True}, "must be an integer"),
    ],
)
def test_malformed_calls(inputs, keywords, words):
    with pytest.raises(dynops.Error, match=words):
        dynops.plan("stft", Spec(8, "float32"), *inputs, **keywords)


def test_numpy_scalars_are_attributes():
    x = np.ones(8, "float32")
    assert dynops.stft(x, np.int32(4), np.array(2), center=np.False_).shape == (3, 3)
