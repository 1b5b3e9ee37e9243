// Hopper's products. Each warp works out its own 16 rows, as late as a GPU could.
#include "kernels/half.h"
#include "tests/emulation/machine.h"

#include <cstring>
#include <vector>

namespace emulation {
namespace {

struct Queue {
    std::vector<WideProduct> products;
    std::vector<size_t> group_sizes;
    size_t ungrouped;
};

Queue queues[1024];

// The 16 values that one row of a matrix gives to a step.
void read_row(const Cores &cores, int row, float values[16]) {
    for (int core = 0; core < 2; core++) {
        int offset = cores.offset + row / 8 * cores.other_stride + row % 8 * (cores.swizzled ? 128 : 16) +
                     core * cores.summed_stride;
        if (cores.swizzled) offset ^= offset >> 3 & 0x70;
        uint16_t halves[8];
        if (offset < 0 || offset > shared_bytes - 16)
            fault("a product reads offset %d of %d shared bytes", offset, shared_bytes);
        memcpy(halves, shared + offset, sizeof halves);
        for (int i = 0; i < 8; i++) values[8 * core + i] = tfuse_half_to_float(halves[i]);
    }
}

void multiply(void *const operands[32]) {
    const auto of_lane = [&](int lane) -> const WideProduct & {
        if (!operands[lane]) fault("lane %d left before a product", lane);
        return *static_cast<const WideProduct *>(operands[lane]);
    };
    const WideProduct &first = of_lane(0);
    float a[16][16], b[16];
    for (int row = 0; row < 16; row++) {
        if (!first.a_in_registers) read_row(first.a, row, a[row]);
        for (int k = 0; first.a_in_registers && k < 16; k++) {
            const uint32_t pair = of_lane(row % 8 * 4 + k % 8 / 2).fragment[k / 8 * 2 + row / 8];
            a[row][k] = tfuse_half_to_float(static_cast<uint16_t>(pair >> k % 2 * 16));
        }
    }
    for (int column = 0; column < first.columns; column++) {
        read_row(first.b, column, b);
        for (int row = 0; row < 16; row++) {
            float &sum =
                of_lane(row % 8 * 4 + column % 8 / 2).sums[column / 8 * 4 + row / 8 * 2 + column % 2];
            if (!first.add) sum = 0;
            for (int k = 0; k < 16; k++) sum += a[row][k] * b[k];
        }
    }
}

} // namespace

void start_product(const WideProduct &product) {
    Queue &queue = queues[thread_index.x];
    queue.products.push_back(product);
    queue.products.back().a.offset += static_cast<int>(thread_index.x / 32 % 4) * 2 * product.a.other_stride;
    queue.ungrouped++;
}

void end_product_group() {
    Queue &queue = queues[thread_index.x];
    queue.group_sizes.push_back(queue.ungrouped);
    queue.ungrouped = 0;
}

void finish_products(int pending_groups) {
    Queue &queue = queues[thread_index.x];
    for (; queue.group_sizes.size() > static_cast<size_t>(pending_groups);
         queue.group_sizes.erase(queue.group_sizes.begin()))
        for (size_t i = 0; i < queue.group_sizes.front(); i++) {
            with_warp(multiply, queue.products.data());
            queue.products.erase(queue.products.begin());
        }
}

} // namespace emulation
