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

constexpr int MOST_THREADS = 1024, MOST_CLUSTER = 8, FIBERS = MOST_CLUSTER * MOST_THREADS;
constexpr size_t STACK_BYTES = 256 << 10;

enum class State { READY, AT_WARP_OPERATION, AT_WARPGROUP_BARRIER, AT_BARRIER, AT_CLUSTER_BARRIER, DONE };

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

struct Block {
    char *shared;
    unsigned started_threads;
    bool has_waited, has_ended;
};

Thread threads[FIBERS + 1], *const scheduler = &threads[FIBERS], *running = scheduler;
Block cluster_blocks[MOST_CLUSTER], *block;
unsigned cluster_size, cluster_barriers;
const std::function<void()> *current_kernel;
std::minstd_rand order; // NOLINT(cert-msc32-c,cert-msc51-cpp): runs must repeat

void stop(State state) {
    Thread *self = running;
    self->state = state;
    running = self->next;
    thread_index.x = static_cast<unsigned>(running - threads) % MOST_THREADS;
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
void start_threads(size_t rank, unsigned count) {
    for (unsigned &started = cluster_blocks[rank].started_threads; started < count; started++) {
        void *stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (stack == MAP_FAILED) fault("no memory for a stack");
        size_t stagger = size_t{started} % 32 * 1088;
        threads[rank * MOST_THREADS + started].fiber.start(static_cast<char *>(stack), STACK_BYTES - stagger,
                                                           serve);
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
    if (lanes->state == State::AT_CLUSTER_BARRIER) return lanes->state;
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

// Returns whether the four warps have stopped at the block's barrier.
bool run_warpgroup(Thread *first) {
    size_t warps[] = {0, 1, 2, 3};
    for (;;) {
        std::shuffle(warps, warps + 4, order);
        int waiting = 0;
        bool unfinished = false;
        for (size_t warp : warps) {
            const State state = run_warp(first + 32 * warp);
            waiting += state == State::AT_WARPGROUP_BARRIER;
            unfinished |= state == State::AT_BARRIER;
        }
        if (!waiting) return unfinished;
        if (waiting < 4) fault("only %d warps of a warpgroup came to its barrier", waiting);
    }
}

// Runs it to its cluster's barrier, or to the kernel's end.
void run_block(Thread *first, std::vector<unsigned> &warpgroups) {
    for (size_t i = 0; i < 128 * warpgroups.size(); i++)
        if (!cluster_barriers || first[i].state != State::DONE)
            first[i].state = i < block_size.x ? State::READY : State::DONE;
    for (bool unfinished = true; unfinished;) {
        unfinished = false;
        std::shuffle(warpgroups.begin(), warpgroups.end(), order);
        for (size_t group : warpgroups) unfinished |= run_warpgroup(first + 128 * group);
    }
    block->has_ended =
        std::all_of(first, first + block_size.x, [](const Thread &t) { return t.state == State::DONE; });
    if (block->has_ended && !block->has_waited)
        fault("the thread block never waited for the previous kernel");
}

void run_cluster(unsigned first_block, std::vector<unsigned> &warpgroups) {
    for (Block *b = cluster_blocks; b < cluster_blocks + cluster_size; b++) {
        memset(b->shared, 0xff, shared_bytes); // NaN, as halves and as floats
        b->has_waited = b->has_ended = false;
    }
    unsigned ended = 0;
    for (cluster_barriers = 0; ended < cluster_size; cluster_barriers++)
        for (size_t i = 0, start = order(); i < cluster_size; i++) {
            const size_t rank = (start + i) % cluster_size;
            block = &cluster_blocks[rank], shared = block->shared, block_index.x = first_block + rank;
            if (block->has_ended) continue;
            run_block(&threads[rank * MOST_THREADS], warpgroups);
            ended += block->has_ended;
        }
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

void cluster_barrier() {
    running->operation = nullptr;
    stop(State::AT_CLUSTER_BARRIER);
}

char *peer_memory(int rank) {
    if (static_cast<unsigned>(rank) >= cluster_size || !cluster_barriers || cluster_blocks[rank].has_ended)
        fault("thread block %d of the cluster may not be running", rank);
    return cluster_blocks[rank].shared;
}

void note_wait_for_previous_kernel() {
    block->has_waited = true;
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

void run_grid(unsigned blocks, unsigned cluster, int thread_count, int bytes,
              const std::function<void()> &kernel) {
    grid_size.x = blocks;
    block_size.x = thread_count;
    current_kernel = &kernel;
    shared_bytes = bytes;
    cluster_size = cluster;
    if (cluster > MOST_CLUSTER || blocks % cluster) fault("clusters of %u", cluster);
    for (size_t rank = 0; rank < cluster; rank++) {
        void *memory = nullptr; // of the exact size, for AddressSanitizer to guard
        if (posix_memalign(&memory, 128, bytes)) fault("no memory for %d shared bytes", bytes);
        cluster_blocks[rank].shared = static_cast<char *>(memory);
        start_threads(rank, thread_count);
    }
    std::vector<unsigned> warpgroups((thread_count + 127) / 128);
    std::iota(warpgroups.begin(), warpgroups.end(), 0);
    bool backwards = order() % 2;
    for (unsigned i = 0; i < blocks; i += cluster)
        run_cluster(backwards ? blocks - cluster - i : i, warpgroups);
    for (size_t rank = 0; rank < cluster; rank++) free(cluster_blocks[rank].shared);
}

} // namespace emulation
