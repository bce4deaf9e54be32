/* Memory, with the checks of every access: its bounds, its alignment, and races.
 *
 * Each byte of shared memory and of writable global memory remembers its last write and two of the
 * reads since. Two accesses race if one is a write and neither is ordered before the other. The
 * lanes of a warp run in step, a barrier orders the warps of a program, and nothing orders
 * programs. An access in the background is ordered only from the wait for it on.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "machine.h"

enum { PAGE_BYTES = 4096, MOST_REGIONS = 256, MOST_SHARED_BYTES = 228 << 10 };

/* The loads or stores of one instruction in one warp. */
typedef struct {
    uint32_t program;
    uint32_t epoch;   /* that in which it was finished, or `UNFINISHED` */
    uint32_t seen_by; /* a bit for each warp that knows it to be finished */
    int32_t text;
    uint8_t warp;
    bool is_atomic;
} Access;

#define UNFINISHED UINT32_MAX

/* What happened to a byte, as indices of accesses. 0 is none. */
typedef struct { uint32_t write, reads[2]; } History;

/* Global memory that the launch may use. Its histories are made a page at a time. */
typedef struct {
    uint64_t start, size;
    bool is_writable;
    History **pages;
} Region;

typedef struct {
    uint32_t access, group;
    Background kind;
    uint64_t owner; /* a warp, or the address of an mbarrier */
} Pending;

/* A list that grows. */
#define LIST(Item) struct { Item *items; size_t count, room; }
#define APPEND(list, ...) do { \
    if ((list).count == (list).room) { \
        (list).room = 2 * (list).room + 1024; \
        (list).items = realloc((list).items, (list).room * sizeof *(list).items); \
    } \
    (list).items[(list).count++] = __VA_ARGS__; \
} while (0)

static LIST(Access) accesses;
static LIST(Pending) pending;
static Region regions[MOST_REGIONS];
static int region_count;
static uint8_t shared_memory[MOST_SHARED_BYTES];
static History shared_histories[MOST_SHARED_BYTES];

/* Let the next launch use some global memory. Where regions overlap, the first one counts. */
bool allow_memory(uint64_t start, uint64_t size, bool is_writable) {
    if (region_count == MOST_REGIONS) return false;
    History **pages = is_writable ? calloc(size / PAGE_BYTES + 2, sizeof *pages) : NULL;
    regions[region_count++] = (Region){start, size, is_writable, pages};
    return true;
}

void forget_memory(void) {
    for (Region *region = regions; region < regions + region_count; region++) {
        for (uint64_t n = 0; region->pages && n < region->size / PAGE_BYTES + 2; n++)
            free(region->pages[n]);
        free(region->pages);
    }
    region_count = 0;
}

void open_memory(void) { APPEND(accesses, (Access){0}); }

void clear_shared_memory(void) {
    memset(shared_histories, 0, launch.shared_bytes * sizeof(History));
    pending.count = 0;
}

void close_memory(void) {
    forget_memory();
    accesses.count = 0;
}

/* The order of accesses. */

static uint32_t current_access(void) { return accesses.count - 1; }

void begin_access(void) {
    const Warp *w = launch.warp;
    APPEND(accesses, (Access){launch.program, launch.epoch, 1u << w->index, w->instruction->text,
                              w->index});
}

void begin_atomic_access(void) {
    begin_access();
    accesses.items[current_access()].is_atomic = true;
}

void begin_background_access(Background kind, uint64_t owner, uint32_t group) {
    begin_access();
    accesses.items[current_access()].epoch = UNFINISHED;
    accesses.items[current_access()].seen_by = 0;
    APPEND(pending, (Pending){current_access(), group, kind, owner});
}

/* Note that this warp has waited for an owner's first `groups` groups of background work. */
void finish_background_accesses(Background kind, uint64_t owner, uint32_t groups) {
    size_t kept = 0;
    for (Pending *each = pending.items; each < pending.items + pending.count; each++) {
        Access *access = &accesses.items[each->access];
        if (access->epoch < launch.epoch) continue; /* every warp knows by now */
        if (each->kind == kind && each->owner == owner && each->group < groups) {
            access->epoch = launch.epoch;
            access->seen_by |= 1u << launch.warp->index;
        }
        pending.items[kept++] = *each;
    }
    pending.count = kept;
}

static inline bool is_ordered(uint32_t earlier) {
    const Access *access = &accesses.items[earlier];
    if (!earlier || (access->is_atomic && accesses.items[current_access()].is_atomic)) return true;
    return access->program == launch.program
           && (access->epoch < launch.epoch || access->seen_by >> launch.warp->index & 1);
}

static const char *name_of(Space space) {
    return space == GLOBAL ? "global" : space == SHARED ? "shared" : "local or constant";
}

static _Noreturn void fail_race(Space space, const char *kind, uint32_t earlier) {
    const Access *other = &accesses.items[earlier];
    fail("race in %s memory: a %s by program %u, warp %d%s (%.250s)", name_of(space), kind,
         other->program, other->warp, other->epoch == UNFINISHED ? ", still under way" : "",
         launch.kernel->listing + other->text);
}

static void note_read(Space space, History *byte) {
    if (space == SHARED && !byte->write) fail("a read of shared memory that nothing wrote");
    if (!is_ordered(byte->write)) fail_race(space, "read after a write", byte->write);
    /* One read that this warp has not seen is kept, so that its own cannot hide the others. */
    if (byte->reads[0] != current_access() && !is_ordered(byte->reads[0]))
        byte->reads[1] = byte->reads[0];
    byte->reads[0] = current_access();
}

static void note_write(Space space, History *byte, bool changes) {
    bool is_atomic = accesses.items[current_access()].is_atomic;
    if (byte->write == current_access() && changes && !is_atomic)
        fail("race in %s memory: two lanes write different values to one address", name_of(space));
    if (!is_ordered(byte->write)) {
        /* Several warps may write one value, as they do where a tensor is smaller than a program. */
        if (changes) fail_race(space, "write after a write", byte->write);
    } else if (byte->write != current_access()) {
        for (int n = 0; n < 2; n++)
            if (!is_ordered(byte->reads[n])) fail_race(space, "write after a read", byte->reads[n]);
    }
    byte->write = current_access();
}

/* Bounds. */

static bool contains(uint64_t start, uint64_t size, uint64_t address, uint64_t bytes) {
    return address - start < size && bytes <= size - (address - start);
}

static bool is_constant(uint64_t address, int size) {
    return contains(CONSTANT_START, launch.kernel->constant_bytes, address, size);
}

static bool is_local(uint64_t address, int size) {
    return contains(LOCAL_START, launch.kernel->local_bytes, address, size);
}

/* A generic address counts as global, unless it is a thread's own or in a module's table. */
static Space space_of(Space space, uint64_t address, int size) {
    if (space != GLOBAL) return space;
    return is_local(address, size) ? LOCAL : is_constant(address, size) ? CONSTANT : GLOBAL;
}

static _Noreturn void fail_bounds(Space space, uint64_t address, int size) {
    fail("out of bounds: %d bytes at 0x%" PRIx64 " in %s memory", size, address, name_of(space));
}

static Region *region_of(uint64_t address, int size) {
    for (Region *region = regions; region < regions + region_count; region++)
        if (contains(region->start, region->size, address, size)) return region;
    fail_bounds(GLOBAL, address, size);
}

void check_alignment(uint64_t address, int alignment) {
    if (address % alignment)
        fail("misaligned access: 0x%" PRIx64 " is no multiple of %d", address, alignment);
}

/* Where the host keeps some bytes of any memory but the global one. */
uint8_t *locate(Space space, uint64_t address, int size, int lane) {
    const Kernel *kernel = launch.kernel;
    if (space == SHARED && contains(SHARED_START, launch.shared_bytes, address, size))
        return shared_memory + (address - SHARED_START);
    if (space == LOCAL && is_local(address, size))
        return launch.warp->local_memory + lane * kernel->local_bytes + (address - LOCAL_START);
    if (space == CONSTANT && is_constant(address, size))
        return kernel->constants + (address - CONSTANT_START);
    fail_bounds(space, address, size);
}

/* The histories of some bytes, which alignment keeps within a page. NULL if they cannot race. */
static History *histories_of(Space space, uint64_t address, int size) {
    if (space == SHARED) return shared_histories + (address - SHARED_START);
    Region *region = space == GLOBAL ? region_of(address, size) : NULL;
    if (!region || !region->is_writable) return NULL;
    History **page = &region->pages[address / PAGE_BYTES - region->start / PAGE_BYTES];
    if (!*page) *page = calloc(PAGE_BYTES, sizeof(History));
    return *page + address % PAGE_BYTES;
}

void load(Space space, uint64_t address, void *to, int size, int lane) {
    space = space_of(space, address, size);
    const uint8_t *bytes = space == GLOBAL ? (uint8_t *)address : locate(space, address, size, lane);
    History *histories = histories_of(space, address, size);
    for (int n = 0; histories && n < size; n++) note_read(space, &histories[n]);
    memcpy(to, bytes, size);
}

void store(Space space, uint64_t address, const void *from, int size, int lane) {
    space = space_of(space, address, size);
    uint8_t *bytes = space == GLOBAL ? (uint8_t *)address : locate(space, address, size, lane);
    History *histories = histories_of(space, address, size);
    if (space == CONSTANT || (space == GLOBAL && !histories)) fail("a write to an input or a table");
    for (int n = 0; histories && n < size; n++)
        note_write(space, &histories[n], bytes[n] != ((const uint8_t *)from)[n]);
    memcpy(bytes, from, size);
}
