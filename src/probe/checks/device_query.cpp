#include "probe/checks.hpp"

namespace gpuvm::probe {

/// Shows that the GPU accepts a context and loads kernels. gpuvm takes the check's metrics from the Cuda record.
template <>
void run_check<protocol::Check::device_query>(CheckContext& context, const protocol::Task& task,
                                              protocol::Outcome& /*outcome*/) {
    (void)context.gpu(task.device);
}

} // namespace gpuvm::probe
