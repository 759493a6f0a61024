#include "worker/devices.hpp"

namespace gpuvm::worker {

int current_device(const Session& session) {
    int device = 0;
    const bool is_known =
        session.budget.device_count() == 1 || session.driver(Call::cuCtxGetDevice, &device) == cuda::success;
    return is_known ? device : unknown_device;
}

// cuStreamGetDevice would need driver 570.
int device_of_stream(const Session& session, const Invocation& call, Word stream) {
    if (session.budget.device_count() == 1) {
        return 0;
    }
    Word context = 0;
    int device = 0;
    Result result = session.driver(Call::cuStreamGetCtx, stream, &context);
    result = result != cuda::success ? result : session.driver(Call::cuCtxSetCurrent, context);
    if (result == cuda::success) {
        result = session.driver(Call::cuCtxGetDevice, &device);
        session.driver(Call::cuCtxSetCurrent, session.handles.real_context_or_null(call.context()));
    }
    if (result != cuda::success) {
        throw Refusal{result};
    }
    return device;
}

int device_of_pool(const Session& session, Word pool) {
    if (session.budget.device_count() == 1) {
        return 0;
    }
    if (const int device = session.budget.device_of_own_pool(pool); device != unknown_device) {
        return device;
    }
    for (int device = 0; device < session.budget.device_count(); ++device) {
        Word its_pool = 0;
        if (session.driver(Call::cuDeviceGetDefaultMemPool, &its_pool, device) == cuda::success && its_pool == pool) {
            return device;
        }
    }
    return unknown_device;
}

} // namespace gpuvm::worker
