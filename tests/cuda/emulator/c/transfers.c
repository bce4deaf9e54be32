/* Loads, stores and atomic updates. The host, like the GPU, must be little-endian. */
#include "machine.h"

enum { WIDEST_BYTES = 32, MATRIX_SIDE = 8 };

void load_vector(Warp *w) {
    Space space = w->form->space;
    int count = length_of(w, 0), size = w->form->type.bits / 8;
    begin_access();
    EACH_ACTIVE_LANE(w, l) {
        uint8_t bytes[WIDEST_BYTES];
        uint64_t address = address_in(w, space, 1, l);
        check_alignment(address, count * size);
        load(space, address, bytes, count * size, l);
        for (int n = 0; n < count; n++) {
            uint64_t bits = 0;
            memcpy(&bits, bytes + n * size, size);
            element(w, 0, n)[l] = extended(bits, w->form->type);
        }
    }
}

void store_vector(Warp *w) {
    Space space = w->form->space;
    int count = length_of(w, 1), size = w->form->type.bits / 8;
    begin_access();
    EACH_ACTIVE_LANE(w, l) {
        uint8_t bytes[WIDEST_BYTES];
        uint64_t address = address_in(w, space, 0, l);
        for (int n = 0; n < count; n++) memcpy(bytes + n * size, &element(w, 1, n)[l], size);
        check_alignment(address, count * size);
        store(space, address, bytes, count * size, l);
    }
}

/* Define the handler of `atom`, and of `red`, which gives no result. They order nothing else. */
#define ATOMIC(name, expression) \
    void atomic_##name(Warp *w) { \
        const Type type = w->form->type; \
        const Space space = w->form->space; \
        const int has_result = length_of(w, 2) > 0, size = type.bits / 8; \
        begin_atomic_access(); \
        EACH_ACTIVE_LANE(w, l) { \
            uint64_t address = address_in(w, space, has_result, l), old = 0; \
            check_alignment(address, size); \
            load(space, address, &old, size, l); \
            uint64_t a = extended(old, type), b = extended(scalar(w, has_result + 1)[l], type); \
            uint64_t updated = (expression); \
            store(space, address, &updated, size, l); \
            if (has_result) scalar(w, 0)[l] = old; \
        } \
    }

ATOMIC(add, a + b)
ATOMIC(or, a | b)
ATOMIC(min, is_less(a, b, type) ? a : b)
ATOMIC(max, is_less(a, b, type) ? b : a)

/* `ldmatrix` and `stmatrix` move 8 x 8 matrices of 16-bit numbers. Each of eight lanes gives the
 * address of a row, and each of all the lanes holds two neighbours in a row. */

typedef uint16_t Matrix[MATRIX_SIDE][MATRIX_SIDE];

static uint16_t *entry(const Warp *w, Matrix matrix, int lane, int half) {
    int row = lane / 4, column = lane % 4 * 2 + half;
    return w->form->transposes ? &matrix[column][row] : &matrix[row][column];
}

static uint64_t row_address(const Warp *w, int operand, int matrix, int row) {
    uint64_t address = address_in(w, SHARED, operand, matrix * MATRIX_SIDE + row);
    check_alignment(address, MATRIX_SIDE * sizeof(uint16_t));
    return address;
}

void load_matrices(Warp *w) {
    Matrix matrices[4];
    begin_access();
    for (int n = 0; n < length_of(w, 0); n++)
        for (int row = 0; row < MATRIX_SIDE; row++)
            load(SHARED, row_address(w, 1, n, row), matrices[n][row], sizeof matrices[n][row], 0);
    for (int n = 0; n < length_of(w, 0); n++)
        EACH_LANE(l)
            element(w, 0, n)[l] =
                *entry(w, matrices[n], l, 0) | (uint32_t)*entry(w, matrices[n], l, 1) << 16;
}

void store_matrices(Warp *w) {
    begin_access();
    for (int n = 0; n < length_of(w, 1); n++) {
        Matrix matrix;
        EACH_LANE(l)
            for (int half = 0; half < 2; half++)
                *entry(w, matrix, l, half) = element(w, 1, n)[l] >> 16 * half;
        for (int row = 0; row < MATRIX_SIDE; row++)
            store(SHARED, row_address(w, 0, n, row), matrix[row], sizeof matrix[row], 0);
    }
}
