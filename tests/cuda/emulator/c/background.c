/* Copies in the background, and the waits for them and for `wgmma`.
 *
 * The bytes move at once, but `memory.c` treats any use of them before the wait as a race.
 */
#include "machine.h"

enum { TENSOR_ALIGNMENT = 128, WIDEST_COPY = 16 };

/* `cp.async`: a thread's copy. With a fourth operand it reads only that many bytes, and adds zeros. */
void copy_async(Warp *w) {
    begin_background_access(COPY, w->index, w->committed[COPY]);
    EACH_ACTIVE_LANE(w, l) {
        uint8_t bytes[WIDEST_COPY] = {0};
        uint32_t size = scalar(w, 2)[l], read = length_of(w, 3) ? scalar(w, 3)[l] : size;
        uint64_t target = address_in(w, SHARED, 0, l), source = address_in(w, GLOBAL, 1, l);
        if (read > size) fail("a copy of %u bytes reads %u", size, read);
        if (read) {
            check_alignment(source, size);
            load(GLOBAL, source, bytes, read, l);
        }
        check_alignment(target, size);
        store(SHARED, target, bytes, size, l);
    }
}

/* Wait until at most as many groups are unfinished as the operand says. */
static void wait_for_groups(Warp *w, Background kind) {
    uint32_t committed = w->committed[kind], unfinished = uniform(w, 0);
    finish_background_accesses(kind, w->index, committed > unfinished ? committed - unfinished : 0);
}

void commit_copies(Warp *w) { w->committed[COPY]++; }
void commit_products(Warp *w) { w->committed[PRODUCT]++; }
void wait_for_copies(Warp *w) { wait_for_groups(w, COPY); }
void wait_for_products(Warp *w) { wait_for_groups(w, PRODUCT); }

/* An mbarrier: a phase ends when all its arrivals and all its bytes have come. */
typedef struct {
    uint8_t arrivals, missing_arrivals;
    uint16_t phase;
    int32_t missing_bytes;
} Mbarrier;

static Mbarrier *mbarrier_at(uint64_t address) {
    Mbarrier state;
    begin_access();
    check_alignment(address, sizeof state);
    load(SHARED, address, &state, sizeof state, 0); /* to see that it has been set up */
    return (Mbarrier *)locate(SHARED, address, sizeof state, 0);
}

static void update(Mbarrier *mbarrier, int arrivals, int expected_bytes) {
    mbarrier->missing_arrivals -= arrivals;
    mbarrier->missing_bytes += expected_bytes;
    if (!mbarrier->missing_arrivals && !mbarrier->missing_bytes) {
        mbarrier->missing_arrivals = mbarrier->arrivals;
        mbarrier->phase++;
    }
    launch.progress++;
}

void mbarrier_init(Warp *w) {
    begin_access();
    EACH_ACTIVE_LANE(w, l) {
        Mbarrier state = {.arrivals = scalar(w, 1)[l], .missing_arrivals = scalar(w, 1)[l]};
        store(SHARED, address_in(w, SHARED, 0, l), &state, sizeof state, l);
    }
}

void mbarrier_expect(Warp *w) {
    EACH_ACTIVE_LANE(w, l) update(mbarrier_at(address_in(w, SHARED, 1, l)), 1, scalar(w, 2)[l]);
}

/* Test whether the phase of a given parity has ended. If it has not, let the other warps run. */
void mbarrier_try_wait(Warp *w) {
    uint64_t address = address_in(w, SHARED, 1, __builtin_ctz(w->active));
    uint16_t phase = mbarrier_at(address)->phase;
    bool has_ended = phase % 2 != uniform(w, 2) % 2;
    EACH_ACTIVE_LANE(w, l) scalar(w, 0)[l] = has_ended;
    if (has_ended) finish_background_accesses(TENSOR_COPY, address, phase);
    else w->has_yielded = true;
}

/* Where a byte of a swizzled tile lies: the 16-byte chunks of a row are permuted by the row. */
uint64_t swizzled(uint64_t address, int width) {
    return address ^ (address >> 7 & (width / 16 - 1)) << 4;
}

/* Copy a block through a tensor descriptor, with zeros beyond the tensor's edges. */
static void copy_block(const TensorMap *map, const int32_t *corner, uint64_t target, uint32_t count) {
    for (uint32_t n = 0; n < count; n++) {
        uint64_t source = map->start, bytes = 0;
        bool is_inside = true;
        for (uint32_t axis = 0, rest = n; axis < map->rank; rest /= map->block[axis++]) {
            int64_t index = (int64_t)corner[axis] + rest % map->block[axis];
            is_inside &= 0 <= index && index < map->shape[axis];
            source += index * map->strides[axis];
        }
        if (is_inside) load(GLOBAL, source, &bytes, map->element_bytes, 0);
        uint64_t address = swizzled(target + n * map->element_bytes, map->swizzle_bytes);
        store(SHARED, address, &bytes, map->element_bytes, 0);
    }
}

/* `cp.async.bulk.tensor`. Its second operand is the descriptor and the block's corner. */
void copy_tensor(Warp *w) {
    EACH_ACTIVE_LANE(w, l) {
        const TensorMap *map = (TensorMap *)locate(CONSTANT, element(w, 1, 0)[l], sizeof *map, l);
        if (length_of(w, 1) != 1 + (int)map->rank) fail("the descriptor has rank %u", map->rank);
        int32_t corner[5];
        uint32_t count = 1;
        for (uint32_t axis = 0; axis < map->rank; axis++) {
            corner[axis] = element(w, 1, 1 + axis)[l];
            count *= map->block[axis];
        }
        uint64_t target = address_in(w, SHARED, 0, l), signal = address_in(w, SHARED, 2, l);
        check_alignment(target, TENSOR_ALIGNMENT);
        check_alignment(map->start + (int64_t)corner[0] * map->element_bytes, WIDEST_COPY);
        Mbarrier *mbarrier = mbarrier_at(signal);
        begin_background_access(TENSOR_COPY, signal, mbarrier->phase);
        copy_block(map, corner, target, count);
        update(mbarrier, 0, -(int)(count * map->element_bytes));
    }
}
