/* Runs a launch: one program at a time, and in it each warp as far as its next barrier.
 *
 * That is as far apart as warps can get, so a missing barrier shows. Lanes that have branched
 * apart run the earliest instruction first, which brings them together again.
 */
#include <fenv.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "machine.h"

Launch launch;
char fault[MESSAGE_BYTES];
bool runs_backwards; /* programs and warps go from the last to the first */
uint64_t instructions_run;

static jmp_buf on_fault;

void fail(const char *format, ...) {
    char problem[MESSAGE_BYTES / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    snprintf(fault, sizeof fault, "%s. In program %u, warp %d: %.300s", problem, launch.program,
             launch.warp->index, launch.kernel->listing + launch.warp->instruction->text);
    longjmp(on_fault, 1);
}

/* Control flow. A handler finds its path already at the following instruction. */

void branch(Warp *w) {
    int target = uniform(w, 0);
    if (w->active == w->path->lanes) {
        w->path->next = target;
    } else {
        w->path->lanes &= ~w->active;
        w->paths[w->path_count++] = (Path){w->active, target};
    }
}

void leave(Warp *w) {
    w->live &= ~w->active;
    w->path->lanes &= ~w->active;
    if (!w->path->lanes) *w->path = w->paths[--w->path_count];
    launch.progress++;
}

void barrier(Warp *w) {
    w->is_at_barrier = true;
    launch.progress++;
}

void trap(Warp *w) { fail("the kernel trapped"); }

void no_effect(Warp *w) {}

static void merge_paths(Warp *w) {
    for (int first = 0; first < w->path_count; first++)
        for (int second = w->path_count - 1; second > first; second--)
            if (w->paths[first].next == w->paths[second].next) {
                w->paths[first].lanes |= w->paths[second].lanes;
                w->paths[second] = w->paths[--w->path_count];
            }
}

/* The earliest path that is not waiting for the other lanes at a collective instruction. */
static Path *next_path(Warp *w) {
    if (w->path_count > 1) merge_paths(w);
    if (w->path_count == 1) return w->paths;
    Path *earliest = NULL;
    for (Path *path = w->paths; path < w->paths + w->path_count; path++) {
        bool waits = launch.kernel->forms[launch.kernel->code[path->next].form].is_collective;
        if (!waits && (!earliest || path->next < earliest->next)) earliest = path;
    }
    if (!earliest) fail("deadlock: the lanes of a warp wait at different instructions");
    return earliest;
}

static uint32_t guarded_lanes(const Warp *w) {
    const Instruction *instruction = w->instruction;
    if (instruction->guard < 0) return w->path->lanes;
    uint32_t lanes = 0;
    EACH_LANE(l) lanes |= (uint32_t)(w->file[instruction->guard].lane[l] & 1) << l;
    return w->path->lanes & (instruction->is_negated ? ~lanes : lanes);
}

static void step(Warp *w) {
    w->path = next_path(w);
    w->instruction = &launch.kernel->code[w->path->next++];
    w->form = &launch.kernel->forms[w->instruction->form];
    w->registers = &launch.kernel->registers[w->instruction->registers];
    instructions_run++;
    if (!(w->active = guarded_lanes(w))) return;

    char rounding = w->form->rounding;
    if (rounding != 'n')
        fesetround(rounding == 'z' ? FE_TOWARDZERO : rounding == 'm' ? FE_DOWNWARD : FE_UPWARD);
    w->form->execute(w);
    if (rounding != 'n') fesetround(FE_TONEAREST);
}

static void start_warp(Warp *w) {
    const uint32_t *grid = launch.grid, program = launch.program;
    uint32_t place[3] = {program % grid[0], program / grid[0] % grid[1], program / grid[0] / grid[1]};
    EACH_LANE(l) {
        w->file[THREAD_INDEX].lane[l] = w->index * LANES + l;
        w->file[THREAD_COUNT].lane[l] = launch.warp_count * LANES;
        w->file[LANE_INDEX].lane[l] = l;
        for (int axis = 0; axis < 3; axis++) {
            w->file[PROGRAM_X + axis].lane[l] = place[axis];
            w->file[GRID_X + axis].lane[l] = grid[axis];
        }
    }
    w->live = UINT32_MAX;
    w->paths[0] = (Path){w->live, 0};
    w->path_count = 1;
    w->committed[COPY] = w->committed[PRODUCT] = 0;
}

static uint32_t in_order(uint32_t turn, uint32_t count) {
    return runs_backwards ? count - 1 - turn : turn;
}

static void run_program(Warp *warps) {
    clear_shared_memory();
    for (uint32_t n = 0; n < launch.warp_count; n++) start_warp(&warps[n]);
    for (;;) {
        uint64_t progress = launch.progress;
        int live = 0, at_barrier = 0;
        for (uint32_t turn = 0; turn < launch.warp_count; turn++) {
            Warp *w = launch.warp = &warps[in_order(turn, launch.warp_count)];
            for (w->has_yielded = false; w->live && !w->is_at_barrier && !w->has_yielded;) step(w);
            live += w->live != 0;
            at_barrier += w->is_at_barrier;
        }
        if (!live) return;
        if (at_barrier == live) {
            for (uint32_t n = 0; n < launch.warp_count; n++) warps[n].is_at_barrier = false;
            launch.epoch++;
        } else if (launch.progress == progress) {
            fail("deadlock: a warp waits for a copy that nothing will start");
        }
    }
}

static bool run_programs(Warp *warps) {
    if (setjmp(on_fault)) return false;
    uint32_t programs = launch.grid[0] * launch.grid[1] * launch.grid[2];
    for (uint32_t turn = 0; turn < programs; turn++) {
        launch.program = in_order(turn, programs);
        run_program(warps);
    }
    return true;
}

/* Run `launch`. If that fails, `fault` says why. */
bool run_launch(void) {
    const Kernel *kernel = launch.kernel;
    Warp warps[MOST_WARPS] = {0};
    for (uint32_t n = 0; n < launch.warp_count; n++) {
        Warp *w = &warps[n];
        w->index = n;
        w->local_memory = calloc(LANES, kernel->local_bytes);
        w->file = malloc(kernel->register_count * sizeof(Register));
        /* A register that nothing wrote holds a NaN, in every type of float. */
        memset(w->file, 0xff, kernel->register_count * sizeof(Register));
        for (int r = 0; r < kernel->literal_count; r++)
            EACH_LANE(l) w->file[r].lane[l] = kernel->literals[r];
    }
    open_memory();
    bool has_succeeded = run_programs(warps);
    close_memory();
    for (uint32_t n = 0; n < launch.warp_count; n++) {
        free(warps[n].file);
        free(warps[n].local_memory);
    }
    return has_succeeded;
}
