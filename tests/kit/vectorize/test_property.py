"""Random functions give what NumPy gives, and an item's bits do not depend on its batch."""

import numpy as np
import pytest

import dynops
from tests.kit.vectorize.programs import ITEMS, STEPS, random_program
from tests.kit.vectorize.support import assert_close, needs_numpy_2, signature_for
from tests.support import THOROUGH, spread_out


def assert_same_numbers(found, expected):
    """The same bits, but for those of a NaN."""
    for pair in zip(found, expected, strict=True):
        a, b = (
            np.where(np.isnan(x), np.zeros_like(x), x).tobytes() + np.isnan(x).tobytes()
            for x in pair
        )
        assert a == b


@needs_numpy_2
@pytest.mark.parametrize("seed", range(400 if THOROUGH else 14))
def test_a_random_function(seed):
    source, function, arguments, is_dynamic = random_program(seed)
    print(source, *(f"{x.dtype}{x.shape}" for x in arguments), sep="\n")
    signature = signature_for(function, arguments, STEPS)
    ours = dynops.vectorize(function, signature=signature, dynamic=["t"] * is_dynamic)
    found = ours(*arguments)
    with np.errstate(all="ignore"):
        expected = np.vectorize(function, signature=signature)(*arguments)
    # Any result may have passed through single precision.
    has_singles = "float32" in source or any(x.dtype.char in "fF" for x in arguments)
    for own, other in zip(found, expected, strict=True):
        assert_close(own, other, ulps=2**37 if has_singles and own.dtype.char in "dD" else 256)

    item = seed % ITEMS
    assert_same_numbers(ours(*(x[item] for x in arguments)), [x[item] for x in found])
    assert_same_numbers(ours(*map(np.asfortranarray, arguments)), found)
    assert_same_numbers(ours(*map(spread_out, arguments)), found)
    assert_same_numbers(ours(*(x[::-1] for x in arguments)), [x[::-1] for x in found])

    is_shared = [n != seed % len(arguments) and (seed + n) % 3 > 0 for n in range(len(arguments))]
    shared = [x[item] if own else x for x, own in zip(arguments, is_shared, strict=True)]
    repeated = [np.broadcast_to(x, own.shape) for x, own in zip(shared, arguments, strict=True)]
    results = ours(*shared)
    assert_same_numbers([x[item] for x in results], [x[item] for x in found])
    assert_same_numbers(ours(*repeated), results)
    assert_same_numbers(ours(*map(np.copy, repeated)), results)
