#include "probe/checks.hpp"
#include "probe/measure.hpp"
#include "probe/workload.hpp"

// The `compute` check: each kind of arithmetic that the GPU has, on every SM, with exact results.
namespace gpuvm::probe {

template <>
void run_check<protocol::Check::compute>(CheckContext& context, const protocol::Task& task,
                                         protocol::Outcome& outcome) {
    // A launch is long enough that its start and its stores take a hundredth of the time, and too short to trigger a
    // display's watchdog.
    constexpr double launch_seconds = 1e-3;
    constexpr int launches = 7;
    Gpu& gpu = context.gpu(task.device);
    std::size_t fewest_sms = kernels::max_sm_numbers;
    for (const Arithmetic& arithmetic : supported_arithmetic(gpu.facts())) {
        // Launching as many blocks as the SMs can hold leaves no SM out.
        Workload workload(gpu, arithmetic, gpu.filling_grid().blocks, launch_seconds);
        std::vector<double> seconds(launches);
        std::generate(seconds.begin(), seconds.end(), [&] { return workload.run_timed(); });
        fewest_sms = std::min(fewest_sms, workload.require_exact(outcome.metrics).size());
        put(outcome.metrics, arithmetic.rate, median_rate(workload.operations(), seconds));
    }
    put(outcome.metrics, metric::sms_tested, static_cast<std::int64_t>(fewest_sms));
}

} // namespace gpuvm::probe
