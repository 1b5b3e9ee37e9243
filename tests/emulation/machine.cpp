#include "tests/emulation/machine.h"

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <sys/mman.h>
#include <vector>

// ---- Fibers

#if defined(__x86_64__) && defined(__ELF__)

// swapcontext makes a system call, and a warp switches 32 times for each matrix instruction.
extern "C" void emulation_switch(void **from, void *to);
asm(R"(
    .pushsection .text
    .type emulation_switch, @function
emulation_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

namespace {
struct Fiber {
    void *top;

    // Six registers, the entry to return to, and an empty return address for the entry itself.
    void start(char *stack, size_t bytes, void (*entry)()) {
        void **frame = reinterpret_cast<void **>(stack + bytes) - 8;
        frame[6] = reinterpret_cast<void *>(entry);
        top = frame;
    }

    void switch_to(const Fiber &next) { emulation_switch(&top, next.top); }
};
} // namespace

#else
#include <ucontext.h>

namespace {
struct Fiber {
    ucontext_t context;

    void start(char *stack, size_t bytes, void (*entry)()) {
        getcontext(&context);
        context.uc_stack = {};
        context.uc_stack.ss_sp = stack;
        context.uc_stack.ss_size = bytes;
        makecontext(&context, entry, 0);
    }

    void switch_to(const Fiber &next) { swapcontext(&context, &next.context); }
};
} // namespace
#endif

namespace emulation {

Index thread_index, block_index, block_size, grid_size;
char *shared;
int shared_bytes;

namespace {

constexpr int MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = 256 << 10;

enum class State { READY, AT_WARP_OPERATION, AT_WARPGROUP_BARRIER, AT_BARRIER, DONE };

struct Copy {
    int offset, group;
    char bytes[16];
};

struct Thread {
    Fiber fiber;
    Thread *next; // to run when this one stops
    State state;
    WarpOperation *operation;
    void *operands;
    std::vector<Copy> copies;
    int copy_groups; // that have ended
};

Thread threads[MOST_THREADS + 1], *const scheduler = &threads[MOST_THREADS], *running = scheduler;
unsigned started_threads;
const std::function<void()> *current_kernel;
bool block_has_waited;
std::minstd_rand order; // NOLINT(cert-msc32-c,cert-msc51-cpp): runs must repeat

void stop(State state) {
    Thread *self = running;
    self->state = state;
    running = self->next;
    thread_index.x = static_cast<unsigned>(running - threads);
    self->fiber.switch_to(running->fiber);
}

void serve() {
    for (;;) {
        (*current_kernel)();
        running->copies.clear();
        stop(State::DONE);
    }
}

// The stacks' tops are staggered, or they would all compete for the same lines of the cache.
void start_threads(unsigned count) {
    for (; started_threads < count; started_threads++) {
        void *stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (stack == MAP_FAILED) fault("no memory for a stack");
        size_t stagger = size_t{started_threads} % 32 * 1088;
        threads[started_threads].fiber.start(static_cast<char *>(stack), STACK_BYTES - stagger, serve);
    }
}

// Each lane runs until it stops, and hands over to the next.
void run_lanes(Thread *lanes) {
    unsigned mirror = order() % 2 ? 31 : 0;
    Thread *first = scheduler;
    for (unsigned i = 0; i < 32; i++) {
        Thread *lane = &lanes[i ^ mirror];
        if (lane->state == State::DONE) continue;
        lane->next = first;
        first = lane;
    }
    if (first == scheduler) return;
    scheduler->next = first;
    stop(State::READY);
}

// Runs it to a barrier, or to the kernel's end.
State run_warp(Thread *lanes) {
    for (;;) {
        run_lanes(lanes);
        const Thread *leader = nullptr;
        void *operands[32] = {};
        for (int i = 0; i < 32; i++) {
            if (lanes[i].state == State::DONE) continue;
            if (!leader) leader = &lanes[i];
            if (lanes[i].state != leader->state || lanes[i].operation != leader->operation)
                fault("threads %td and %td of a warp wait at different instructions", leader - threads,
                      &lanes[i] - threads);
            operands[i] = lanes[i].operands;
        }
        if (!leader) return State::DONE;
        if (leader->state != State::AT_WARP_OPERATION) return leader->state;
        leader->operation(operands);
    }
}

// Returns whether the four warps have stopped at the block's barrier, and not at the kernel's end.
bool run_warpgroup(Thread *first) {
    size_t warps[] = {0, 1, 2, 3};
    for (;;) {
        std::shuffle(warps, warps + 4, order);
        int waiting = 0;
        bool unfinished = false;
        for (size_t warp : warps) {
            const State state = run_warp(first + 32 * warp);
            waiting += state == State::AT_WARPGROUP_BARRIER;
            unfinished |= state != State::DONE;
        }
        if (!waiting) return unfinished;
        if (waiting < 4) fault("only %d warps of a warpgroup came to its barrier", waiting);
    }
}

void run_block(std::vector<unsigned> &warpgroups) {
    memset(shared, 0xff, shared_bytes); // NaN, as halves and as floats
    block_has_waited = false;
    for (size_t i = 0; i < 128 * warpgroups.size(); i++)
        threads[i].state = i < block_size.x ? State::READY : State::DONE;
    for (bool unfinished = true; unfinished;) {
        unfinished = false;
        std::shuffle(warpgroups.begin(), warpgroups.end(), order);
        for (size_t group : warpgroups) unfinished |= run_warpgroup(&threads[128 * group]);
    }
    if (!block_has_waited) fault("the thread block never waited for the previous kernel");
}

} // namespace

void fault(const char *format, ...) {
    fprintf(stderr, "emulated GPU, block %u of %u: ", block_index.x, grid_size.x);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

void with_warp(WarpOperation *operation, void *operands) {
    running->operation = operation;
    running->operands = operands;
    stop(State::AT_WARP_OPERATION);
}

void block_barrier() {
    running->operation = nullptr;
    stop(State::AT_BARRIER);
}

void warpgroup_barrier() {
    running->operation = nullptr;
    stop(State::AT_WARPGROUP_BARRIER);
}

void note_wait_for_previous_kernel() {
    block_has_waited = true;
}

void start_copy(int offset, const void *bytes) {
    Copy copy = {offset, running->copy_groups};
    memcpy(copy.bytes, bytes, sizeof copy.bytes);
    running->copies.push_back(copy);
    memset(shared + offset, 0xff, sizeof copy.bytes);
}

void end_copy_group() {
    running->copy_groups++;
}

void finish_copies(int pending_groups) {
    std::vector<Copy> &copies = running->copies;
    auto copy = copies.begin();
    for (; copy != copies.end() && copy->group < running->copy_groups - pending_groups; ++copy)
        memcpy(shared + copy->offset, copy->bytes, sizeof copy->bytes);
    copies.erase(copies.begin(), copy);
}

void run_grid(unsigned blocks, int thread_count, int bytes, const std::function<void()> &kernel) {
    grid_size.x = blocks;
    block_size.x = thread_count;
    current_kernel = &kernel;
    shared_bytes = bytes;
    void *memory = nullptr; // of the exact size, for AddressSanitizer to guard
    if (posix_memalign(&memory, 128, bytes)) fault("no memory for %d shared bytes", bytes);
    shared = static_cast<char *>(memory);
    start_threads(thread_count);
    std::vector<unsigned> warpgroups((thread_count + 127) / 128);
    std::iota(warpgroups.begin(), warpgroups.end(), 0);
    bool backwards = order() % 2;
    for (unsigned i = 0; i < blocks; i++) {
        block_index.x = backwards ? blocks - 1 - i : i;
        run_block(warpgroups);
    }
    free(memory);
}

} // namespace emulation
