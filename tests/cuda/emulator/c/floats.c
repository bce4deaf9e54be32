/* Instructions on floats. Each is computed in double precision and rounded once more, which for
 * narrower types gives the correctly rounded result. The scheduler sets the rounding mode.
 *
 * An approximate instruction is as wrong as the PTX manual allows, in a direction that depends on
 * its operands alone.
 */
#include <math.h>

#include "machine.h"

typedef struct { double lane[LANES]; } Doubles;

static const Type F32 = {'f', 32};
static const uint32_t TF32_DROPPED_BITS = 0x1fff;

static inline float as_float(uint32_t bits) { float x; memcpy(&x, &bits, 4); return x; }
static inline double as_double(uint64_t bits) { double x; memcpy(&x, &bits, 8); return x; }
static inline uint32_t of_float(float x) { uint32_t bits; memcpy(&bits, &x, 4); return bits; }
static inline uint64_t of_double(double x) { uint64_t bits; memcpy(&bits, &x, 8); return bits; }

/* Formats. */

static int fraction_bits(Type type) { return type.kind == 'B' ? 7 : 10; }

/* The exponent of the least normal number, in a type of at most 32 bits. */
int least_exponent(Type type) { return type.kind == 'f' && type.bits == 16 ? -14 : -126; }

static double half_value(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                 : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

/* Round to float16 or bfloat16. */
static uint16_t narrow_bits(double value, Type type) {
    int places = fraction_bits(type), least = least_exponent(type);
    uint32_t sign = signbit(value) ? 0x8000 : 0, infinity = 0x7fff >> places << places;
    if (isnan(value)) return 0x7fff;
    if (isinf(value)) return sign | infinity;
    int exponent = fabs(value) < ldexp(1, least) ? least : ilogb(value);
    /* A significand that rounds up to 2 carries into the exponent. */
    uint32_t significand = fabs(nearbyint(ldexp(value, places - exponent)));
    uint32_t size = ((exponent - least) << places) + significand;
    return sign | (size < infinity ? size : infinity);
}

double float_value(uint64_t bits, Type type) {
    if (type.bits == 64) return as_double(bits);
    if (type.bits == 32) return as_float(type.kind == 't' ? bits & ~TF32_DROPPED_BITS : bits);
    return type.kind == 'B' ? as_float(bits << 16) : half_value(bits);
}

/* A GPU has one NaN for results of up to 32 bits. */
static inline uint32_t single_bits(double value) {
    return isnan(value) ? 0x7fffffff : of_float(value);
}

uint64_t float_bits(double value, Type type) {
    if (type.bits == 64) return of_double(value);
    return type.bits == 32 ? single_bits(value) : narrow_bits(value, type);
}

static inline uint32_t flushed(uint32_t bits) {
    return bits & 0x7f800000 ? bits : bits & 0x80000000;
}

static Doubles read_floats(const Warp *w, int operand, Type type) {
    const uint64_t *bits = scalar(w, operand);
    Doubles values;
    if (type.bits == 32 && w->form->flushes) EACH_LANE(l) values.lane[l] = as_float(flushed(bits[l]));
    else if (type.bits == 32) EACH_LANE(l) values.lane[l] = as_float(bits[l]);
    else EACH_LANE(l) values.lane[l] = float_value(bits[l], type);
    return values;
}

static void write_floats(Warp *w, Doubles *values) {
    Type type = w->form->type;
    Register result;
    if (w->form->saturates) EACH_LANE(l) values->lane[l] = fmin(fmax(values->lane[l], 0), 1);
    if (type.bits == 32) EACH_LANE(l) result.lane[l] = single_bits(values->lane[l]);
    else EACH_LANE(l) result.lane[l] = float_bits(values->lane[l], type);
    if (type.bits == 32 && w->form->flushes) EACH_LANE(l) result.lane[l] = flushed(result.lane[l]);
    set_result(w, &result);
}

/* Define a handler by the number of its sources and its result in one lane. */
#define FLOAT(name, sources, expression) \
    void float_##name(Warp *w) { \
        const Type type = w->form->type; \
        Doubles given[sources], result; \
        for (int n = 0; n < sources; n++) given[n] = read_floats(w, 1 + n, type); \
        EACH_LANE(l) { \
            double a = given[0].lane[l], b = given[1 % sources].lane[l]; \
            double c = given[2 % sources].lane[l]; \
            result.lane[l] = (expression); \
        } \
        write_floats(w, &result); \
    }

/* Exact instructions. */

/* These ignore a NaN, and take -0 to be less than 0. */
static inline double least(double a, double b) {
    return isnan(b) || a < b || (a == b && signbit(a)) ? a : b;
}
static inline double greatest(double a, double b) { return -least(-a, -b); }

/* Which of two NaNs a sum keeps is not specified. Here the order makes no difference, so that the
   lanes of a reduction agree. */
FLOAT(add, 2, isnan(a) && isnan(b) ? NAN : a + b)
FLOAT(sub, 2, a - b)
FLOAT(mul, 2, a * b)
FLOAT(div, 2, a / b)
FLOAT(fma, 3, type.bits == 32 ? fmaf(a, b, c) : fma(a, b, c))
FLOAT(rcp, 1, 1 / a)
FLOAT(sqrt, 1, sqrt(a))
FLOAT(abs, 1, fabs(a))
FLOAT(neg, 1, -a)
FLOAT(copysign, 2, copysign(b, a))
FLOAT(min, 2, least(a, b))
FLOAT(max, 2, greatest(a, b))
FLOAT(min_NaN, 2, isunordered(a, b) ? NAN : least(a, b))
FLOAT(max_NaN, 2, isunordered(a, b) ? NAN : greatest(a, b))
FLOAT(round, 1, nearbyint(a))

void float_setp(Warp *w) {
    Doubles a = read_floats(w, 1, w->form->type), b = read_floats(w, 2, w->form->type);
    Register result;
    EACH_LANE(l) {
        double x = a.lane[l], y = b.lane[l];
        int outcome = x < y ? LESS : x == y ? EQUAL : x > y ? GREATER : UNORDERED;
        result.lane[l] = (outcome & w->form->outcomes) != 0;
    }
    set_result(w, &result);
}

/* Approximate instructions. */

static inline bool is_power_of_two(double x) { return of_double(x) << 12 == 0; }

static inline double ulp(double x) { return ldexp(1, (fabs(x) < 0x1p-126 ? -126 : ilogb(x)) - 23); }

/* A float32 that is as far from `exact` as `error` allows. Zeros and infinities are exact. */
static double off_by(double exact, double error) {
    float nearest = exact;
    if (nearest == 0 || !isfinite(nearest)) return nearest;
    bool goes_up = of_double(exact) * UINT64_C(0x9e3779b97f4a7c15) >> 63; /* a hash */
    float farthest = goes_up ? exact + error : exact - error;
    if (fabs(farthest - exact) > error) farthest = nextafterf(farthest, nearest);
    return isfinite(farthest) && (farthest > 0) == (nearest > 0) ? farthest : nearest;
}

/* The hardware's tables hold the powers of two exactly. */
static double within_ulps(double exact, double ulps, bool is_exact) {
    return is_exact || exact == 0 || !isfinite(exact) ? exact : off_by(exact, ulps * ulp(exact));
}

static double within(double exact, double error, bool is_exact) {
    return is_exact ? exact : off_by(exact, error);
}

static double logarithm(double a) {
    double error = 0x1p-22 * (0.5 < a && a < 2 ? 1 : fabs(log2(a)));
    return within(log2(a), error, is_power_of_two(a));
}

/* The divisor's reciprocal must be a normal number, or it counts as 0. */
static double quick_quotient(double a, double b) {
    return fabs(b) > 0x1p126 ? a * copysign(0, b) : within_ulps(a / b, 2, is_power_of_two(b));
}

/* The first guesses in double precision see and give only the upper word, with no subnormals. */
static double upper_word(double x) {
    return fabs(x) < 0x1p-1022 ? copysign(0, x) : isnan(x) ? x : as_double(of_double(x) >> 32 << 32);
}

FLOAT(div_full, 2, within_ulps(a / b, 2, is_power_of_two(b)))
FLOAT(div_approx, 2, quick_quotient(a, b))
FLOAT(rcp_approx, 1, within_ulps(1 / a, 1, is_power_of_two(a)))
FLOAT(ex2_approx, 1, within_ulps(exp2(a), 2, a == trunc(a)))
FLOAT(lg2_approx, 1, logarithm(a))
FLOAT(sqrt_approx, 1, within(sqrt(a), 0x1p-23 * sqrt(a), is_power_of_two(sqrt(a))))
FLOAT(rsqrt_approx, 1, within(1 / sqrt(a), exp2(-22.9) / sqrt(a), is_power_of_two(sqrt(a))))
FLOAT(sin_approx, 1, within(sin(a), exp2(-20.5), a == 0))
FLOAT(cos_approx, 1, within(cos(a), exp2(-20.5), a == 0))
FLOAT(tanh_approx, 1, within(tanh(a), 0x1p-11 * fabs(tanh(a)), isinf(a)))
FLOAT(rcp_guess, 1, upper_word(1 / upper_word(a)))
FLOAT(rsqrt_guess, 1, upper_word(1 / sqrt(upper_word(a))))

/* Conversions. */

void float_to_float(Warp *w) {
    Doubles values = read_floats(w, 1, w->form->source_type);
    write_floats(w, &values);
}

void integer_to_float(Warp *w) {
    Type source = w->form->source_type;
    Doubles values;
    EACH_LANE(l) {
        uint64_t x = extended(scalar(w, 1)[l], source);
        /* Going through a double would round twice. */
        if (w->form->type.bits == 32) values.lane[l] = source.kind == 's' ? (float)(int64_t)x : (float)x;
        else values.lane[l] = source.kind == 's' ? (double)(int64_t)x : (double)x;
    }
    write_floats(w, &values);
}

/* The result stops at the ends of its type. A NaN gives 0, or the top bit if either has 64 bits. */
void float_to_integer(Warp *w) {
    Type type = w->form->type, source = w->form->source_type;
    Doubles values = read_floats(w, 1, source);
    int size_bits = type.bits - (type.kind == 's');
    double end = ldexp(1, size_bits), start = type.kind == 's' ? -end : 0;
    uint64_t for_nan = (uint64_t)(type.bits == 64 || source.bits == 64) << (type.bits - 1);
    Register result;
    EACH_LANE(l) {
        double x = nearbyint(values.lane[l]);
        result.lane[l] = isnan(x)   ? for_nan
                         : x >= end ? UINT64_MAX >> (64 - size_bits)
                         : x < 0    ? (uint64_t)(int64_t)fmax(x, start)
                                    : (uint64_t)x;
    }
    set_result(w, &result);
}

void floats_to_pair(Warp *w) {
    Doubles high = read_floats(w, 1, F32), low = read_floats(w, 2, F32);
    Type type = w->form->type;
    Register result;
    EACH_LANE(l) result.lane[l] = float_bits(high.lane[l], type) << 16 | float_bits(low.lane[l], type);
    set_result(w, &result);
}

/* Ties go away from zero, and the largest floats become infinite. */
void float_to_tf32(Warp *w) {
    Register result;
    EACH_LANE(l) {
        uint32_t bits = scalar(w, 1)[l], half = TF32_DROPPED_BITS / 2 + 1;
        result.lane[l] = isfinite(as_float(bits)) ? (bits + half) & ~TF32_DROPPED_BITS : bits;
    }
    set_result(w, &result);
}
