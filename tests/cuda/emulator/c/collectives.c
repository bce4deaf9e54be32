/* Instructions in which the lanes of a warp exchange values. */
#include "machine.h"

static void check_whole_warp(const Warp *w, int mask_operand) {
    if ((uint32_t)uniform(w, mask_operand) != UINT32_MAX || w->active != UINT32_MAX)
        fail("the emulator knows only exchanges among all the lanes of a warp");
}

/* Define a shuffle by the lane that it reads. A lane past `limit` means one's own. */
#define SHUFFLE(name, wanted, comparison) \
    void shuffle_##name(Warp *w) { \
        Register result; \
        check_whole_warp(w, 4); \
        EACH_LANE(l) { \
            int b = scalar(w, 2)[l] % LANES, segment = (scalar(w, 3)[l] >> 8) % LANES; \
            int first = l & segment, limit = first | (scalar(w, 3)[l] % LANES & ~segment); \
            result.lane[l] = scalar(w, 1)[(wanted) comparison limit ? (wanted) : l]; \
        } \
        set_result(w, &result); \
    }

SHUFFLE(idx, first | (b & ~segment), <=)
SHUFFLE(bfly, l ^ b, <=)
SHUFFLE(down, l + b, <=)
SHUFFLE(up, l - b, >=)

#define REDUCTION(name, expression) \
    void reduce_##name(Warp *w) { \
        const Type type = w->form->type; \
        uint64_t a = extended(scalar(w, 1)[0], type); \
        check_whole_warp(w, 2); \
        for (int l = 1; l < LANES; l++) { \
            uint64_t b = extended(scalar(w, 1)[l], type); \
            a = (expression); \
        } \
        EACH_LANE(l) scalar(w, 0)[l] = a; \
    }

REDUCTION(add, a + b)
REDUCTION(and, a & b)
REDUCTION(or, a | b)
REDUCTION(xor, a ^ b)
REDUCTION(min, is_less(a, b, type) ? a : b)
REDUCTION(max, is_less(a, b, type) ? b : a)

void elect(Warp *w) {
    check_whole_warp(w, 2);
    EACH_LANE(l) {
        scalar(w, 0)[l] = 0;
        scalar(w, 1)[l] = l == 0;
    }
}
