"""When the LU weighs its pivots and needs the fallback, and how that scales, on any device.

A binade is a factor of two.
"""

# A line is lifted to within so many binades of the largest entry. Stopping short settles ties in
# favour of large lines, and spares most matrices any weights.
SLACK_BINADES = 2
EVEN_RATIO = 32  # small matrices whose rows are this close in size get none either
HEADROOM_BINADES = 16  # above the largest weight, for pivots that grow
LOG_BITS = 4  # after the point, in a logarithm to base 2

GROWTH_PER_ROW = 16  # random matrices grow by about n^(2/3), orthogonal ones by up to n
RANGE_MARGIN = 3  # binades between half of the dtype's range and the safe range of pivots

NO_ENTRY = -(1 << 20)  # the exponent of a zero, or of a line of zeros
# The most that the columns' exponents may differ by if the columns are scaled first, since the
# unknowns of a system must share one scale. It is half of float64's largest exponent.
WIDEST_SPREAD = 511
HASH_FACTOR = 0x2545_F491_4F6C_DD1D  # for the hashes by which equal rows are found

# An extreme system's right-hand side is scaled to a largest entry near 1. It stays higher if its
# smallest would come within ROOM_BELOW binades of underflow, but keeps ROOM_ABOVE from overflow.
ROOM_BELOW, ROOM_ABOVE = 60, 24
