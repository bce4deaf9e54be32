/* Instructions on integers, bits and predicates. */
#include "machine.h"

/* Define a handler by its result in one lane. `a` and `b` are widened as the type says; `c` and `d`
 * have other types in some instructions, so they are not. */
#define INTEGER(name, expression) \
    void integer_##name(Warp *w) { \
        const Type type = w->form->type; \
        const uint64_t *first = source(w, 1), *second = source(w, 2); \
        const uint64_t *third = source(w, 3), *fourth = source(w, 4); \
        Register result; \
        EACH_LANE(l) { \
            uint64_t a = extended(first[l], type), b = extended(second[l], type); \
            uint64_t c = third[l], d = fourth[l]; \
            result.lane[l] = (expression); \
        } \
        set_result(w, &result); \
    }

static inline const uint64_t *source(const Warp *w, int operand) {
    return scalar(w, length_of(w, operand) ? operand : 1);
}

static inline uint64_t high_product(uint64_t a, uint64_t b, Type type) {
    if (type.kind == 's') return (__int128)(int64_t)a * (int64_t)b >> type.bits;
    return (unsigned __int128)a * b >> type.bits;
}

/* A division by 0 has no specified result, and masked lanes do it. */
static inline uint64_t quotient(uint64_t a, uint64_t b, Type type) {
    if (b == 0) return UINT64_MAX;
    if (type.kind != 's') return a / b;
    return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static inline uint64_t shifted_right(uint64_t a, uint32_t places, Type type) {
    if (type.kind == 's') return (int64_t)a >> (places < 63 ? places : 63);
    return places < 64 ? a >> places : 0;
}

static inline uint64_t low_bits(uint32_t count) {
    return count < 64 ? (UINT64_C(1) << count) - 1 : UINT64_MAX;
}

static inline uint64_t field(uint64_t a, uint8_t start, uint8_t length, Type type) {
    type.bits = length < 64 ? length : 64;
    return length ? extended(shifted_right(a, start, type), type) : 0;
}

static inline uint64_t with_field(uint64_t bits, uint64_t whole, uint8_t start, uint8_t length) {
    if (start >= 64) return whole;
    uint64_t mask = low_bits(length) << start;
    return (whole & ~mask) | (bits << start & mask);
}

/* Each nibble of `choices` picks one of eight bytes, or with its top bit that byte's sign. */
static inline uint64_t permuted(uint64_t bytes, uint64_t choices) {
    uint64_t result = 0;
    for (int n = 0; n < 4; n++, choices >>= 4) {
        uint64_t byte = bytes >> 8 * (choices & 7) & 0xff;
        result |= (choices & 8 ? (byte >> 7) * 0xff : byte) << 8 * n;
    }
    return result;
}

static inline int outcome(uint64_t a, uint64_t b, Type type) {
    return a == b ? EQUAL : is_less(a, b, type) ? LESS : GREATER;
}

static inline uint32_t clamped_to_32(uint32_t places) { return places < 32 ? places : 32; }

/* Since the operands are widened, one product serves for both `lo` and `wide`. */
INTEGER(add, a + b)
INTEGER(sub, a - b)
INTEGER(mul, a * b)
INTEGER(mad, a * b + c)
INTEGER(mul_hi, high_product(a, b, type))
INTEGER(mad_hi, high_product(a, b, type) + c)
INTEGER(div, quotient(a, b, type))
INTEGER(rem, a - quotient(a, b, type) * b)
INTEGER(neg, -a)
INTEGER(abs, (int64_t)a < 0 ? -a : a)
INTEGER(min, is_less(a, b, type) ? a : b)
INTEGER(max, is_less(a, b, type) ? b : a)
INTEGER(min_relu, (int64_t)(a | b) < 0 ? 0 : a < b ? a : b)
INTEGER(max_relu, (int64_t)(a & b) < 0 ? 0 : is_less(a, b, type) ? b : a)
INTEGER(and, a & b)
INTEGER(or, a | b)
INTEGER(xor, a ^ b)
INTEGER(not, ~a)
INTEGER(mov, a)
INTEGER(selp, c & 1 ? a : b)
INTEGER(setp, (outcome(a, b, type) & w->form->outcomes) != 0)
INTEGER(cvt, extended(extended(first[l], w->form->source_type), type))
INTEGER(shl, (uint32_t)second[l] < 64 ? a << (uint32_t)second[l] : 0)
INTEGER(shr, shifted_right(a, second[l], type))
INTEGER(shf_l_wrap, (b << 32 | a) << c % 32 >> 32)
INTEGER(shf_r_wrap, (b << 32 | a) >> c % 32)
INTEGER(shf_l_clamp, (b << 32 | a) << clamped_to_32(c) >> 32)
INTEGER(shf_r_clamp, (b << 32 | a) >> clamped_to_32(c))
INTEGER(bfe, field(a, b, c, type))
INTEGER(bfi, with_field(a, b, c, d))
INTEGER(prmt, permuted(b << 32 | a, c))
INTEGER(popc, __builtin_popcountll(a))
INTEGER(clz, a ? __builtin_clzll(a) - (64 - type.bits) : type.bits)

/* Define a step of a sum of many words. The carry of a subtraction is its borrow. */
#define CARRYING(name, expression) \
    void carrying_##name(Warp *w) { \
        const Type type = {'u', w->form->type.bits}; \
        EACH_ACTIVE_LANE(w, l) { \
            unsigned __int128 a = extended(source(w, 1)[l], type), b = extended(source(w, 2)[l], type); \
            unsigned __int128 c = extended(source(w, 3)[l], type); \
            unsigned __int128 carry = w->form->takes_carry && w->carry[l], sum = (expression); \
            scalar(w, 0)[l] = sum; \
            if (w->form->gives_carry) w->carry[l] = sum >> type.bits != 0; \
        } \
    }

CARRYING(add, a + b + carry)
CARRYING(sub, a - b - carry)
CARRYING(mad_lo, extended(a * b, type) + c + carry)
CARRYING(mad_hi, high_product(a, b, type) + c + carry)

/* A `mov` that joins registers, or splits one. */
void move_parts(Warp *w) {
    int joined = length_of(w, 1), split = length_of(w, 0);
    int part_bits = w->form->type.bits / (joined * split);
    EACH_ACTIVE_LANE(w, l) {
        uint64_t whole = joined > 1 ? 0 : scalar(w, 1)[l];
        for (int n = 0; joined > 1 && n < joined; n++)
            whole |= (element(w, 1, n)[l] & low_bits(part_bits)) << n * part_bits;
        for (int n = 0; n < split; n++) element(w, 0, n)[l] = whole >> n * part_bits;
    }
}
