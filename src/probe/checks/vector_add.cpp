#include "probe/checks.hpp"
#include "probe/measure.hpp"

// The `vector-add` check: adds two large arrays, checks every sum, and measures the memory bandwidth.
namespace gpuvm::probe {
namespace {

using kernels::Index;
using kernels::Word;

// The arrays are far larger than any GPU's cache, so the measured rate is that of its memory.
constexpr std::size_t array_bytes = std::size_t{1} << 30U;
constexpr std::size_t timed_rounds = 15;

struct Seeds {
    Word a = fresh_seed();
    Word b = fresh_seed();
};

/// Checks both ends of the sums on the CPU. The GPU checks every sum, but the GPU is what is being tested.
kernels::Tally check_on_cpu(const Buffer& sums, Index count, Seeds seeds) {
    std::vector<float> sample(4096);
    kernels::Tally tally;
    for (const Index start : {Index{0}, count - sample.size()}) {
        sums.download(sample.data(), start * sizeof(float), sample.size() * sizeof(float));
        tally_range(tally, start, sample.size(), [&](Index index) {
            return sample[index - start] == kernels::expected_sum(seeds.a, seeds.b, index);
        });
    }
    return tally;
}

} // namespace

template <>
void run_check<protocol::Check::vector_add>(CheckContext& context, const protocol::Task& task,
                                            protocol::Outcome& outcome) {
    Gpu& gpu = context.gpu(task.device);
    const std::size_t bytes = buffer_size(gpu, array_bytes, 3);
    const Index count = bytes / sizeof(float);
    const Index vectors = bytes / sizeof(kernels::Float4);
    const Buffer a(gpu, bytes);
    const Buffer b(gpu, bytes);
    const Buffer sums(gpu, bytes);
    const Seeds seeds;
    const std::string_view ptx = modules::vector_add();
    put(outcome.metrics, metric::elements, static_cast<std::int64_t>(count));

    gpu.launch(ptx, "fill_addends", gpu.filling_grid(), a.pointer(), count, seeds.a);
    gpu.launch(ptx, "fill_addends", gpu.filling_grid(), b.pointer(), count, seeds.b);

    // A single round is checked first, since a later round would overwrite a store that an earlier one lost.
    std::vector<double> seconds;
    for (const std::size_t rounds : {std::size_t{1}, timed_rounds}) {
        sums.fill(poison);
        seconds = gpu.time(rounds, [&] {
            gpu.launch(ptx, "vector_add", grid_over(vectors), a.pointer(), b.pointer(), sums.pointer(), vectors);
        });
        require_no_errors(run_checking_kernel(gpu, ptx, "check_sums", sums.pointer(), count, seeds.a, seeds.b), count,
                          info_of(task.check).wrong_result, "sums");
    }
    const kernels::Tally sample = check_on_cpu(sums, count, seeds);
    require_no_errors(sample, sample.checked, info_of(task.check).wrong_result, "sums copied to the CPU");

    add_bandwidth(gpu, median_rate(3.0 * static_cast<double>(bytes), seconds), outcome.metrics);
}

} // namespace gpuvm::probe
