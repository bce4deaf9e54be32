import re

from tests.support import python


def test_the_gaussian_mixture_agrees_with_scipy():
    printed = python("-W", "error", "examples/gaussian_mixture.py").stdout
    ours, theirs = re.findall(r"-\d+\.\d+", printed)
    assert ours == theirs
