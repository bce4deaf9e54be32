/* The matrix unit: `mma` and `wgmma`.
 *
 * Its rounding follows the published measurements: Fasi, Higham, Mikaitis and Pranesh, "Numerical
 * behavior of NVIDIA tensor cores" (2021), and Khattak and Mikaitis, "Accurate models of NVIDIA
 * tensor cores" (2025). A block of exact products and the old sum are aligned to the largest
 * exponent among them, truncated, added, and the total is truncated to float32.
 *
 *               products in a block       bits kept after the point
 *     sm_80     8, or 4 of tf32           24
 *     sm_90     16, or 8 of tf32          25
 *
 * In double precision it is a chain of fused multiply-adds.
 */
#include <math.h>

#include "machine.h"

enum { MOST_ROWS = 16, MOST_COLUMNS = 256, MOST_DEPTH = 16, EXPONENT_OF_ZERO = -400 };

/* A warp's share of a product. The first index of both `a` and `b` is along K. */
typedef double Factor[MOST_DEPTH][MOST_COLUMNS];
static Factor a, b;
static double sums[MOST_ROWS][MOST_COLUMNS];

static int rows_of(const Form *form) { return form->rows < MOST_ROWS ? form->rows : MOST_ROWS; }

/* Arithmetic. */

static inline int exponent_of(double x, int least) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    int exponent = (int)(bits >> 52 & 0x7ff) - 1023;
    return x == 0 ? EXPONENT_OF_ZERO : exponent < least ? least : exponent > 128 ? 128 : exponent;
}

static inline double power_of_two(int exponent) {
    uint64_t bits = (uint64_t)(1023 + exponent) << 52;
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline double truncated_to_single(double x) {
    int places = 23 - exponent_of(x, -126);
    return (float)(trunc(x * power_of_two(places)) * power_of_two(-places));
}

/* Add products `start` to `end` to one row of sums. A product is not normalised first. */
static void add_block(const Form *form, int row, int start, int end, int kept_bits) {
    int columns = form->columns, least = least_exponent(form->source_type), top[MOST_COLUMNS];
    double total[MOST_COLUMNS], scale[MOST_COLUMNS];
    for (int n = 0; n < columns; n++) top[n] = exponent_of(sums[row][n], -126);
    for (int k = start; k < end; k++)
        for (int n = 0, own = exponent_of(a[k][row], least); n < columns; n++) {
            int exponent = own + exponent_of(b[k][n], least);
            top[n] = exponent > top[n] ? exponent : top[n];
        }
    for (int n = 0; n < columns; n++) {
        scale[n] = power_of_two(kept_bits - top[n]);
        total[n] = trunc(sums[row][n] * scale[n]);
    }
    for (int k = start; k < end; k++)
        for (int n = 0; n < columns; n++) total[n] += trunc(a[k][row] * b[k][n] * scale[n]);
    for (int n = 0; n < columns; n++) sums[row][n] = truncated_to_single(total[n] / scale[n]);
}

static void multiply(const Form *form) {
    bool is_ampere = launch.kernel->architecture < 90;
    int block = (is_ampere ? 128 : 256) / form->source_type.bits;
    for (int row = 0; row < rows_of(form); row++)
        if (form->source_type.bits == 64)
            for (int k = 0; k < form->depth; k++)
                for (int n = 0; n < form->columns; n++)
                    sums[row][n] = fma(a[k][row], b[k][n], sums[row][n]);
        else
            for (int k = 0; k < form->depth; k += block) {
                int end = k + block < form->depth ? k + block : form->depth;
                add_block(form, row, k, end, is_ampere ? 24 : 25);
            }
}

/* Layouts. In registers, each four lanes hold a row of `a` or of the sums, or a column of `b`. */

static void read_registers(const Warp *w, int operand, Factor factor, int side) {
    Type type = w->form->source_type;
    int packed = type.bits == 16 ? 2 : 1, bands = side / 8;
    for (int n = 0; n < length_of(w, operand); n++)
        EACH_LANE(l)
            for (int half = 0; half < packed; half++) {
                int k = (n / bands * 4 + l % 4) * packed + half, line = n % bands * 8 + l / 4;
                factor[k][line] = float_value(element(w, operand, n)[l] >> 16 * half, type);
            }
}

static double *sum_in(int index, int lane) {
    return &sums[index / 2 % 2 * 8 + lane / 4][index / 4 * 8 + lane % 4 * 2 + index % 2];
}

/* The address of an entry in shared memory, by a `wgmma` descriptor. `line` is along M or N. */
static uint64_t entry_address(uint64_t descriptor, int line, int k, int size, bool is_along_k) {
    uint64_t address = (descriptor & 0x3fff) << 4, mode = descriptor >> 62;
    uint64_t leading = (descriptor >> 16 & 0x3fff) << 4, stride = (descriptor >> 32 & 0x3fff) << 4;
    int width = mode ? 256 >> mode : 16; /* the bytes in each of a core matrix's eight rows */
    int along = (is_along_k ? k : line) * size, across = is_along_k ? line : k;
    bool leads_along = mode || is_along_k;
    address += along / width * (leads_along ? leading : stride) + along % width;
    address += across / 8 * (leads_along ? stride : leading) + across % 8 * width;
    return swizzled(address, width);
}

static void read_shared(const Warp *w, int operand, Factor factor, int first, int side,
                        bool is_along_k) {
    Type type = w->form->source_type;
    for (int line = 0; line < side; line++)
        for (int k = 0, size = type.bits / 8; k < w->form->depth; k++) {
            uint64_t address = entry_address(uniform(w, operand), first + line, k, size, is_along_k);
            uint64_t bits = 0;
            load(SHARED, address, &bits, size, 0);
            factor[k][line] = float_value(bits, type);
        }
}

static void accumulate(Warp *w, int old_operand, bool keeps_old) {
    Type type = w->form->type;
    for (int n = 0; n < length_of(w, 0); n++)
        EACH_LANE(l) *sum_in(n, l) = keeps_old ? float_value(element(w, old_operand, n)[l], type) : 0;
    multiply(w->form);
    for (int n = 0; n < length_of(w, 0); n++)
        EACH_LANE(l) element(w, 0, n)[l] = float_bits(*sum_in(n, l), type);
}

void warp_product(Warp *w) {
    read_registers(w, 1, a, rows_of(w->form));
    read_registers(w, 2, b, w->form->columns);
    accumulate(w, 3, true);
}

/* Four warps share a `wgmma`. After the sums, `a` and `b`, its operands say whether to keep the old
 * sums, give a sign for each factor, and for 16-bit factors in memory say whether each is transposed. */
void warpgroup_product(Warp *w) {
    bool a_is_in_memory = length_of(w, 1) == 1, may_transpose = w->form->source_type.bits == 16;
    if (uniform(w, 4) != 1 || uniform(w, 5) != 1) fail("the emulator negates no factor");
    begin_background_access(PRODUCT, w->index, w->committed[PRODUCT]);
    if (a_is_in_memory)
        read_shared(w, 1, a, w->index % 4 * MOST_ROWS, MOST_ROWS, !(may_transpose && uniform(w, 6)));
    else
        read_registers(w, 1, a, MOST_ROWS);
    read_shared(w, 2, b, 0, w->form->columns, !(may_transpose && uniform(w, 6 + a_is_in_memory)));
    accumulate(w, 0, uniform(w, 3) & 1);
}
