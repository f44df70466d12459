/* CUDA's threads on one CPU thread: blocks run in turn, and each thread of a block is a fiber.
 *
 * A thread runs until it ends or has to wait, and a warp until it ends or reaches the block's barrier. So
 * threads are as far out of step as CUDA allows. Kernels call nvvm_* in place of LLVM's llvm.nvvm.*.
 */

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <ucontext.h>

/* The odd cache line keeps the tops of the stacks from evicting each other. */
enum { WARP = 32, MOST_THREADS = 1024, STACK_BYTES = (1 << 18) + 64 };
enum State { NEW, AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE };

/* GCC's own jumps are faster than the C library's. With noipa, a caller expects any variable to change. */
typedef void *Place[5];
__attribute__((noipa, noreturn)) static void jump(Place place) { __builtin_longjmp(place, 1); }

static struct Thread {
    enum State state;
    void *barrier; /* its address in the code */
    uint32_t offered, published;
    Place start, resume;
} threads[MOST_THREADS];

static void (*kernel)(void *);
static void *arguments;
static int grid_size, block_size, block, thread;
static bool is_reversed;
static Place scheduler, launcher;
static char fault[200];

#define FAIL(format, ...) \
    (snprintf(fault, sizeof fault, format ", in thread %d of block %d", ##__VA_ARGS__, thread, block), \
     jump(launcher))

static int nth(int i, int count) { return is_reversed ? count - 1 - i : i; }

static void **place_of(struct Thread *t) { return t->state == NEW ? t->start : t->resume; }

/* The next lane of the warp, or the scheduler after the last. */
static void **next_place(void) {
    if (thread % WARP == nth(WARP - 1, WARP)) return scheduler;
    thread += is_reversed ? -1 : 1;
    return place_of(&threads[thread]);
}

static void fiber(void) {
    if (!__builtin_setjmp(threads[thread].start)) jump(scheduler);
    kernel(arguments);
    threads[thread].state = DONE;
    threads[thread].barrier = NULL;
    jump(next_place());
}

/* A context serves only to get onto a new stack: to switch by one costs a system call. */
__attribute__((constructor)) static void make_fibers(void) {
    static _Alignas(64) char stacks[MOST_THREADS][STACK_BYTES];
    static ucontext_t context;
    for (thread = 0; thread < MOST_THREADS; thread++) {
        getcontext(&context);
        context.uc_stack = (stack_t){.ss_sp = stacks[thread], .ss_size = STACK_BYTES};
        makecontext(&context, fiber, 0);
        if (!__builtin_setjmp(scheduler)) setcontext(&context);
    }
}

static void wait_at(enum State state, void *barrier) {
    threads[thread].state = state;
    threads[thread].barrier = barrier;
    if (!__builtin_setjmp(threads[thread].resume)) jump(next_place());
}

static void run_each_lane(int first) {
    thread = first + nth(0, WARP);
    if (!__builtin_setjmp(scheduler)) jump(place_of(&threads[thread]));
}

/* The state of some threads, which must all have ended or wait at one barrier. */
static enum State common_state(int first, int count) {
    struct Thread *leader = &threads[first];
    for (int i = first; i < first + count; i++)
        if (threads[i].barrier != leader->barrier)
            thread = i, FAIL("a barrier or shuffle is divergent: thread %d is elsewhere", first);
    return leader->state;
}

static void run_warp(int first) {
    do {
        for (int i = first; i < first + WARP; i++) threads[i].published = threads[i].offered;
        run_each_lane(first);
    } while (common_state(first, WARP) == AT_WARP_BARRIER);
}

static void run_block(void) {
    for (int i = 0; i < block_size; i++) threads[i].state = NEW;
    do
        for (int i = 0; i < block_size / WARP; i++) run_warp(WARP * nth(i, block_size / WARP));
    while (common_state(0, block_size) == AT_BLOCK_BARRIER);
}

/* Gives what went wrong, or NULL. Threads that never wait need no fibers. */
const char *launch(void (*function)(void *), void (*poison_shared_memory)(void), bool waits, void *values,
                   int blocks, int threads_per_block, bool reversed) {
    kernel = function, arguments = values;
    grid_size = blocks, block_size = threads_per_block, is_reversed = reversed;
    if (block_size % WARP || block_size > MOST_THREADS) return "a block must be 1 to 32 whole warps";
    if (__builtin_setjmp(launcher)) return fault;
    for (int i = 0; i < grid_size; i++) {
        block = nth(i, grid_size);
        poison_shared_memory();
        if (waits) run_block();
        else for (int j = 0; j < block_size; j++) thread = nth(j, block_size), kernel(arguments);
    }
    return NULL;
}

void out_of_bounds(int64_t index, int64_t extent) {
    FAIL("index %lld is out of bounds for size %lld", (long long)index, (long long)extent);
}

#define REGISTER(name, x, others) \
    int nvvm_read_ptx_sreg_##name##_x(void) { return x; } \
    int nvvm_read_ptx_sreg_##name##_y(void) { return others; } \
    int nvvm_read_ptx_sreg_##name##_z(void) { return others; }
REGISTER(tid, thread, 0)
REGISTER(ntid, block_size, 1)
REGISTER(ctaid, block, 0)
REGISTER(nctaid, grid_size, 1)

static void wait_for_warp(uint32_t mask, void *barrier) {
    if (mask != UINT32_MAX) FAIL("only whole warps are emulated");
    wait_at(AT_WARP_BARRIER, barrier);
}

void nvvm_barrier0(void) { wait_at(AT_BLOCK_BARRIER, __builtin_return_address(0)); }
void nvvm_bar_warp_sync(uint32_t mask) { wait_for_warp(mask, __builtin_return_address(0)); }

enum { INDEXED, UP, DOWN, BUTTERFLY };

/* It comes back in two registers, as LLVM's {i32, i1} does. */
struct Shuffled { uint64_t value, is_in_range; };

struct Shuffled nvvm_shfl_sync_i32(uint32_t mask, int mode, uint32_t value, int operand, int clamp) {
    int lane = thread % WARP, b = operand & (WARP - 1);
    int source = mode == INDEXED ? b : mode == UP ? lane - b : mode == DOWN ? lane + b : lane ^ b;
    bool is_in_range = 0 <= source && source < WARP;
    threads[thread].offered = value;
    wait_for_warp(mask, __builtin_return_address(0));
    return (struct Shuffled){is_in_range ? threads[thread - lane + source].published : value, is_in_range};
}

double nvvm_mul_rn_d(double x, double y) { return x * y; }
float nvvm_mul_rn_f(float x, float y) { return x * y; }

/* The functions of libdevice that have no namesake in the C library. */
int nv_isnand(double x) { return isnan(x) != 0; }
int nv_isnanf(float x) { return isnan(x) != 0; }
int nv_isinfd(double x) { return isinf(x) != 0; }
int nv_isinff(float x) { return isinf(x) != 0; }
int nv_isfinited(double x) { return isfinite(x) != 0; }
int nv_finitef(float x) { return isfinite(x) != 0; }
