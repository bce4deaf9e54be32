"""When the LU weighs its pivots, and when it needs the fallback. A binade is a factor of two."""

# A line is lifted to within so many binades of the largest entry. Stopping short settles ties in
# favour of large lines, and spares most matrices any weights.
SLACK_BINADES = 2
EVEN_RATIO = 32  # small matrices whose rows are this close in size get none either
HEADROOM_BINADES = 16  # above the largest weight, for pivots that grow
LOG_BITS = 4  # after the point, in a logarithm to base 2

GROWTH_PER_ROW = 16  # random matrices grow by about n^(2/3), orthogonal ones by up to n
RANGE_MARGIN = 3  # binades between half of the dtype's range and the safe range of pivots

# An extreme system's right-hand side is scaled to a largest entry near 1. It stays higher if its
# smallest would come within ROOM_BELOW binades of underflow, but keeps ROOM_ABOVE from overflow.
ROOM_BELOW, ROOM_ABOVE = 60, 24
