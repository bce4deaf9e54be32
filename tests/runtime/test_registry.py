import pytest

import dynops


def test_an_unknown_operator():
    with pytest.raises(dynops.Error, match=r"no operator 'sftf'.*stft"):
        dynops.plan("sftf")
