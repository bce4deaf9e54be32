"""What a caller is told about an argument that cannot be read as an array."""

import pytest

import dynops
from tests.kit_support import EXAMPLES

RAGGED = [[1.0, 2.0], [3.0]]


@pytest.mark.parametrize(
    ("call", "takes_clips"),
    [
        (lambda: dynops.stft(RAGGED, 2), True),
        (lambda: dynops.stft([1.0, 2.0], 2, window=RAGGED), False),
        (lambda: dynops.convert_layout(RAGGED, "NCHW", "NHWC"), False),
        (lambda: dynops.load(EXAMPLES / "softmax")(RAGGED), False),
    ],
)
def test_a_ragged_list_is_pointed_to_clips_only_where_they_are_taken(call, takes_clips):
    with pytest.raises(dynops.Error, match="cannot be read as an array") as caught:
        call()
    assert ("dynops.Clips" in str(caught.value)) == takes_clips


def test_a_failure_with_no_message_is_named_by_its_type():
    class Unreadable:
        def __array__(self, dtype=None, copy=None):
            raise BufferError

    with pytest.raises(dynops.Error, match="cannot be read as an array: BufferError"):
        dynops.fft(Unreadable())
