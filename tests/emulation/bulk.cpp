// Hopper's bulk copies. The bytes arrive when a thread first waits for them; until then their place holds
// NaN.
#include "tests/emulation/machine.h"

#include <cstring>
#include <map>
#include <vector>

namespace emulation {
namespace {

struct Span {
    int offset, bytes;
    const void *source;
};

struct Mbarrier {
    int phase, missing_bytes;
    bool expecting;
    std::vector<Span> spans;
};

std::map<int, Mbarrier> mbarriers;

} // namespace

void start_mbarrier(int offset) {
    mbarriers[offset] = {};
}

void expect_bytes(int offset, int bytes) {
    Mbarrier &mbarrier = mbarriers[offset];
    if (mbarrier.expecting) fault("no thread waited for the mbarrier's last phase");
    mbarrier.expecting = true, mbarrier.missing_bytes += bytes;
}

void start_bulk_copy(int offset, const void *source, int bytes, int mbarrier) {
    if (offset < 0 || offset % 16 || offset > shared_bytes - bytes)
        fault("a copy of %d bytes to offset %d of %d shared bytes", bytes, offset, shared_bytes);
    memset(shared + offset, 0xff, bytes);
    mbarriers[mbarrier].spans.push_back({offset, bytes, source});
    mbarriers[mbarrier].missing_bytes -= bytes;
}

void finish_phase(int offset, int parity) {
    Mbarrier &mbarrier = mbarriers[offset];
    if (mbarrier.phase % 2 != parity) return;
    if (!mbarrier.expecting || mbarrier.missing_bytes)
        fault("an mbarrier's phase would never end: %d bytes are missing", mbarrier.missing_bytes);
    for (const Span &span : mbarrier.spans) memcpy(shared + span.offset, span.source, span.bytes);
    mbarrier = {mbarrier.phase + 1};
}

} // namespace emulation
