#include "probe/checks.hpp"
#include "probe/measure.hpp"

// The `unified-memory` check: the CPU and the GPU work on the same managed memory.
namespace gpuvm::probe {

template <>
void run_check<protocol::Check::unified_memory>(CheckContext& context, const protocol::Task& task,
                                                protocol::Outcome& outcome) {
    using kernels::Index;
    constexpr Index count = Index{1} << 20U;
    Gpu& gpu = context.gpu(task.device);

    const SharedBuffer x_memory(gpu, count * sizeof(float), SharedBuffer::Kind::managed);
    const SharedBuffer y_memory(gpu, count * sizeof(float), SharedBuffer::Kind::managed);
    const std::span<float> x = x_memory.as<float>();
    const std::span<float> y = y_memory.as<float>();
    const kernels::Word x_seed = fresh_seed();
    const kernels::Word y_seed = fresh_seed();
    put(outcome.metrics, metric::elements, static_cast<std::int64_t>(count));

    // The check makes no copy: the driver must move the pages to the GPU and back by itself.
    for (Index index = 0; index < count; ++index) {
        x[index] = static_cast<float>(kernels::addend(x_seed, index));
        y[index] = static_cast<float>(kernels::addend(y_seed, index));
    }
    gpu.launch(modules::vector_add(), "add_in_place", gpu.filling_grid(), x_memory.pointer(), y_memory.pointer(),
               count);
    gpu.synchronize();
    kernels::Tally tally;
    tally_range(tally, 0, count, [&](Index index) { return y[index] == kernels::expected_sum(x_seed, y_seed, index); });
    require_no_errors(tally, count, info_of(task.check).wrong_result, "sums in managed memory");
}

} // namespace gpuvm::probe
