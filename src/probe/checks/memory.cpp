#include "probe/checks.hpp"
#include "probe/measure.hpp"
#include "probe/memory_tester.hpp"

// The `memory` check: writes and reads back patterns in nearly all free memory.
namespace gpuvm::probe {
namespace {

std::size_t bytes_to_test(const Gpu& gpu, bool has_graphics) {
    constexpr std::size_t max_desktop_reserve = std::size_t{512} << 20U;
    const std::size_t free = gpu.free_bytes();
    if (gpu.facts().integrated) {
        return free / 2; // This is also the system's memory, and the system needs the rest.
    }
    // A little is always left for the driver's page tables.
    return free - (has_graphics ? std::min(free / 8, max_desktop_reserve) : free / 512);
}

} // namespace

template <>
void run_check<protocol::Check::memory>(CheckContext& context, const protocol::Task& task, protocol::Outcome& outcome) {
    using kernels::Pattern;
    Gpu& gpu = context.gpu(task.device);
    MemoryTester tester(gpu, bytes_to_test(gpu, context.has_graphics));
    put(outcome.metrics, metric::bytes, static_cast<std::int64_t>(tester.bytes()));
    put(outcome.metrics, metric::percent_of_memory,
        protocol::percent(static_cast<double>(tester.bytes()), static_cast<double>(gpu.facts().memory_bytes)));

    // The whole range is written before any of it is read, so that no cache can answer, and so that two addresses that
    // share one cell are found.
    double seconds = 0;
    const auto pass = [&](const kernels::MemoryPattern& contents, int inversions) {
        const auto sweeps = [&] {
            tester.write(contents);
            for (int done = 0; done < inversions; ++done) {
                tester.invert();
            }
            tester.check();
        };
        seconds += gpu.time(1, sweeps).front();
        tester.require_intact(outcome.metrics);
    };
    const kernels::MemoryPattern addresses{Pattern::address};
    const kernels::MemoryPattern random{Pattern::random, fresh_seed()};
    pass(addresses, 0);
    pass(addresses.inverted(), 0);
    pass({Pattern::walking_bit, fresh_seed()}, 2);
    pass(random, 0);
    pass(random.inverted(), 0);
    add_bandwidth(gpu, median_rate(tester.bytes_transferred(), {seconds}), outcome.metrics);
}

} // namespace gpuvm::probe
