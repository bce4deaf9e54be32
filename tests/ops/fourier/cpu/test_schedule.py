import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dynops.compiler.simd import VectorType
from dynops.core.device import VECTOR_BITS, Device
from dynops.ops.fourier.cpu.schedule import FftSchedule
from dynops.ops.fourier.radices import MAX_LENGTH

SMOOTH = st.lists(st.sampled_from([2, 2, 2, 3, 5, 7, 13, 31]), max_size=12).map(math.prod)
LENGTHS = st.integers(1, MAX_LENGTH) | SMOOTH.filter(lambda n: n <= MAX_LENGTH)
DTYPES = st.sampled_from([np.dtype("float32"), np.dtype("float64")])


@given(LENGTHS, st.booleans(), DTYPES, st.sampled_from(VECTOR_BITS))
def test_every_length_gets_a_sound_schedule(n, real, dtype, bits):
    def schedule(cores, dense):
        device = Device("", cores, bits, 16, 32 << 10, 1 << 20, 0, 0)
        return FftSchedule(n, real, VectorType(dtype, device.lanes(dtype.itemsize)), device, dense)

    s, other = schedule(1, True), schedule(64, False)
    lanes = s.vector.lanes
    assert s.passes.length * (lanes if s.folded else 1) == s.length
    assert s.points <= s.length <= max(4 * s.points, lanes * lanes)  # so O(n log n)
    assert s.passes.nbytes < 2**31
    assert not s.folded or s.passes.length >= lanes // 2
    assert not s.bluestein or s.length >= s.points + s.kept - 1
    assert (s.method, s.passes) == (other.method, other.passes)
