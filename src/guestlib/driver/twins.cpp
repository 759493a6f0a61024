#include "guestlib/driver/twins.hpp"

#include "guestlib/driver/addresses.hpp"
#include "guestlib/driver/host_functions.hpp"

namespace gpuvm::guestlib::driver {

using channel::Direction;

Result queue_pinned_copy(Direction direction, Word pinned, Word device, Word bytes, Word stream, Wait wait) {
    if (direction == Direction::to_gpu) {
        queue_transfer(direction, pinned, bytes, stream);
        return forward(Call::cuMemcpyHtoDAsync_v2, {device, for_worker(pinned), bytes, stream}, wait);
    }
    check(forward(Call::cuMemcpyDtoHAsync_v2, {for_worker(pinned), device, bytes, stream}, wait));
    queue_transfer(direction, pinned, bytes, stream);
    return cuda::success;
}

void queue_transfer(Direction direction, Word pinned, Word bytes, Word stream) {
    if (!is_streamed()) {
        return;
    }
    // The worker hands over what kernels have printed before any host function, and so also before a transfer.
    start_host_function_thread();
    const Word offset = pinned - channel::streamed_window_address;
    for (Word done = 0; done < bytes; done += channel::Transfer::max_bytes) {
        const channel::Transfer transfer{direction, offset + done,
                                         std::min(bytes - done, channel::Transfer::max_bytes)};
        check(remote(Call::cuLaunchHostFunc, stream, 0, transfer.number()));
    }
}

void refuse_across_hosts(const char* what) {
    refuse(what, "the GPU is on another host, and reaches this guest's memory only in a copy outside a graph; use "
                 "device memory and cudaMemcpyAsync, or a share of a GPU on the guest's own host");
}

} // namespace gpuvm::guestlib::driver
