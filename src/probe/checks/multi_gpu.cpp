#include "probe/checks.hpp"
#include "probe/ranks.hpp"

// The `multi-gpu` check: three computations that are spread over all GPUs.
namespace gpuvm::probe {

template <>
void run_check<protocol::Check::multi_gpu>(CheckContext& context, const protocol::Task& task,
                                           protocol::Outcome& outcome) {
    constexpr std::int64_t loopback_ranks = 4;
    const auto count = task.is_loopback() ? loopback_ranks : static_cast<std::int64_t>(context.gpu_count());
    std::vector<Gpu*> gpus;
    while (std::ssize(gpus) < count) {
        gpus.push_back(&context.gpu(task.is_loopback() ? task.device : gpus.size()));
    }
    const Ranks ranks(gpus);
    outcome.metrics = {metric::ranks.with(count), metric::transport.with(std::string(ranks.transport()))};
    // The part that moves no data between the GPUs comes first, so that it is not blamed on a link.
    monte_carlo(ranks, outcome.metrics);
    all_reduce(ranks, outcome.metrics);
    quantum_fourier(ranks, outcome.metrics);
}

} // namespace gpuvm::probe
