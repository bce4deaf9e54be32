"""The bounds-checked build. `tests/compiler/test_targets.py` runs the operators in it."""

import pytest

from tests.support import python

SHORTENED = """
    import numpy as np, dynops
    from dynops.runtime.registry import find_operator
    from dataclasses import replace

    record = find_operator("matmul")
    own = record.implementations["cpu"]

    def tiling(call, outputs, device, **choices):
        {lie}

    a = np.ones((64, 300), "float32")
    dynops.set_num_threads(1)
    try:
        dynops.plan(record.retiled("cpu", tiling), a, a, transpose_b=True).run(a, a)
    except dynops.Error as error:
        print(error)
    print(dynops.matmul(a, a, transpose_b=True)[0, 0])
"""
LONGER_INPUTS = """inputs = dict.fromkeys("ab", dynops.Spec((64, 301), "f4", (1200, 4)))
        return own.tiling(replace(call, inputs=inputs), outputs, device)"""
SHORTER_REGIONS = """full = own.tiling(call, outputs, device)
        short = [replace(r, nbytes=1024) if r.name == "sums" else r for r in full.regions]
        return replace(full, regions=tuple(short))"""


@pytest.mark.parametrize(
    ("lie", "words"),
    [
        (LONGER_INPUTS, ["reads", "which has 76800"]),
        (SHORTER_REGIONS, ["writes", "store_sums (microkernel.py:", "'sums'"]),
    ],
    ids=["an input", "a region"],
)
def test_an_access_beyond_is_reported_and_does_no_harm(lie, words):
    error, after = python(SHORTENED.format(lie=lie), DYNOPS_CHECK_BOUNDS=1).stdout.splitlines()
    assert error.startswith("matmul: step 'multiply': out of bounds: ")
    assert [word for word in words if word not in error] == []
    assert after == "300.0"
