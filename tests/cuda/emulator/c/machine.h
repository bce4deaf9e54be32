/* The emulated GPU: a loaded kernel, a warp, and what the instructions' handlers may call.
 *
 * `loader.py` fills in `Form`, `Instruction` and `Kernel`, and mirrors them field by field.
 */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
    LANES = 32,
    MOST_WARPS = 32,
    MOST_OPERANDS = 8,
    SHARED_START = 1024, /* the address of a program's shared memory, as on the hardware */
    /* The host has no memory at these two, so a generic address tells its space. */
    CONSTANT_START = 4096, /* of the parameters and tables */
    LOCAL_START = 1 << 20,
    MESSAGE_BYTES = 900, /* Triton copies a message into 1024 bytes */
};

/* The first registers of every kernel, in the order of `SPECIAL_REGISTERS` in `loader.py`. */
enum { THREAD_INDEX, THREAD_COUNT, LANE_INDEX, PROGRAM_X, GRID_X = PROGRAM_X + 3 };

/* One register in each lane. Only the bits of the type that wrote it have a meaning. */
typedef struct { uint64_t lane[LANES]; } Register;

/* `kind` is a letter: bits, unsigned, signed, float, Bfloat16, tf32 or predicate. */
typedef struct { char kind; uint8_t bits; } Type;

/* A state space, by its first letter. Parameters and constants are both `CONSTANT`. */
typedef enum { GLOBAL = 'g', SHARED = 's', LOCAL = 'l', CONSTANT = 'c' } Space;

/* The outcomes of a comparison. */
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

typedef struct Warp Warp;

/* An opcode with its modifiers decoded. */
typedef struct {
    void (*execute)(Warp *);
    Type type, source_type;
    char space;
    char rounding;    /* to nearest, zero, minus infinity or plus infinity, by the first letter */
    uint8_t outcomes; /* those for which a comparison is true */
    bool flushes, saturates, transposes, takes_carry, gives_carry, is_collective;
    uint16_t rows, columns, depth;     /* of a matrix product */
    uint8_t starts[MOST_OPERANDS + 1]; /* where each operand begins among the registers */
} Form;

typedef struct {
    int32_t form;
    int32_t registers; /* where they begin in `Kernel.registers` */
    int32_t guard;     /* a predicate register, or -1 */
    int32_t is_negated;
    int32_t text; /* where it begins in `Kernel.listing` */
} Instruction;

typedef struct { uint64_t offset, size; } Parameter;

typedef struct {
    const Form *forms;
    const Instruction *code;
    const int32_t *registers;
    const char *listing;
    const uint64_t *literals; /* the values of the first registers */
    const Parameter *parameters;
    uint8_t *constants; /* the parameters, and then the tables */
    int32_t literal_count, register_count, parameter_count;
    int32_t constant_bytes, local_bytes, architecture;
} Kernel;

/* Lanes that are at the same instruction. */
typedef struct { uint32_t lanes; int next; } Path;

/* The kinds of work that go on in the background. */
typedef enum { COPY, PRODUCT, TENSOR_COPY } Background;

struct Warp {
    int index;
    Register *file;
    uint8_t *local_memory;
    Path paths[LANES], *path;
    int path_count;
    uint32_t live;
    bool carry[LANES];
    bool is_at_barrier, has_yielded;
    uint32_t committed[TENSOR_COPY]; /* the number of groups so far, of copies and of products */

    /* The instruction that is running. */
    const Instruction *instruction;
    const Form *form;
    const int32_t *registers;
    uint32_t active;
};

/* The launch that is running. */
typedef struct {
    const Kernel *kernel;
    uint32_t grid[3], warp_count, shared_bytes;
    uint32_t program;
    uint32_t epoch;    /* the number of barriers that have been passed */
    uint64_t progress; /* grows with whatever could end a wait */
    Warp *warp;
} Launch;

extern Launch launch;

/* What a tensor descriptor holds. The innermost axis comes first. */
typedef struct {
    uint64_t start, strides[5];
    uint32_t shape[5], block[5];
    uint32_t rank, element_bytes, swizzle_bytes;
} TensorMap;

/* Operands. The first is the destination. */

#define EACH_LANE(l) for (int l = 0; l < LANES; l++)
#define EACH_ACTIVE_LANE(w, l) EACH_LANE(l) if ((w)->active >> l & 1)

static inline int length_of(const Warp *w, int operand) {
    return w->form->starts[operand + 1] - w->form->starts[operand];
}

static inline uint64_t *element(const Warp *w, int operand, int index) {
    return w->file[w->registers[w->form->starts[operand] + index]].lane;
}

static inline uint64_t *scalar(const Warp *w, int operand) { return element(w, operand, 0); }

/* An operand that is the same in all lanes. */
static inline uint64_t uniform(const Warp *w, int operand) {
    return scalar(w, operand)[__builtin_ctz(w->active)];
}

/* An address operand is a base and an offset. Shared memory has addresses of 32 bits. */
static inline uint64_t address_in(const Warp *w, Space space, int operand, int lane) {
    uint64_t address = element(w, operand, 0)[lane] + element(w, operand, 1)[lane];
    return space == SHARED ? (uint32_t)address : address;
}

static inline void set_result(Warp *w, const Register *result) {
    uint64_t *target = scalar(w, 0);
    if (w->active == UINT32_MAX) memcpy(target, result, sizeof *result);
    else EACH_ACTIVE_LANE(w, l) target[l] = result->lane[l];
}

/* Widen an integer to 64 bits, as its type says. */
static inline uint64_t extended(uint64_t bits, Type type) {
    uint64_t sign = (uint64_t)(type.kind == 's') << (type.bits - 1);
    return ((bits & UINT64_MAX >> (64 - type.bits)) ^ sign) - sign;
}

static inline bool is_less(uint64_t a, uint64_t b, Type type) {
    return type.kind == 's' ? (int64_t)a < (int64_t)b : a < b;
}

/* floats.c */
double float_value(uint64_t bits, Type type);
uint64_t float_bits(double value, Type type);
int least_exponent(Type type);

/* scheduler.c */
extern char fault[MESSAGE_BYTES];
bool run_launch(void);
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* memory.c. A load or store belongs to the access that was last begun. */
void open_memory(void), clear_shared_memory(void), close_memory(void);
void begin_access(void), begin_atomic_access(void);
void begin_background_access(Background kind, uint64_t owner, uint32_t group);
void finish_background_accesses(Background kind, uint64_t owner, uint32_t groups);
void check_alignment(uint64_t address, int alignment);
uint8_t *locate(Space space, uint64_t address, int size, int lane);
void load(Space space, uint64_t address, void *to, int size, int lane);
void store(Space space, uint64_t address, const void *from, int size, int lane);

/* background.c */
uint64_t swizzled(uint64_t address, int width);
