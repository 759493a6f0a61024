#include "probe/checks.hpp"
#include "probe/measure.hpp"
#include "probe/workload.hpp"

namespace gpuvm::probe {

template <>
void run_check<protocol::Check::compute>(CheckContext& context, const protocol::Task& task,
                                         protocol::Outcome& outcome) {
    // Long enough that starting and storing are a hundredth of it, and too short for a display's watchdog.
    constexpr double launch_seconds = 1e-3;
    constexpr int launches = 7;
    Gpu& gpu = context.gpu(task.device);
    std::size_t fewest_sms = kernels::max_sm_numbers;
    for (const Arithmetic& arithmetic : supported_arithmetic(gpu.facts())) {
        // As many blocks as the SMs can hold leave none of them out.
        Workload workload(gpu, arithmetic, gpu.filling_grid().blocks, launch_seconds);
        std::vector<double> seconds(launches);
        std::generate(seconds.begin(), seconds.end(), [&] { return workload.run_timed(); });
        fewest_sms = std::min(fewest_sms, workload.require_exact(outcome.metrics).size());
        put(outcome.metrics, arithmetic.rate, median_rate(workload.operations(), seconds));
    }
    put(outcome.metrics, metric::sms_tested, static_cast<std::int64_t>(fewest_sms));
}

} // namespace gpuvm::probe
