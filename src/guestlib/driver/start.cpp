// cuInit, and what a program asks about the driver and its devices.

#include "guestlib/common/notice.hpp"
#include "guestlib/driver/own_calls.hpp"
#include "guestlib/driver/pinned_memory.hpp"
#include "guestlib/driver/visible_cards.hpp"

#include <pthread.h>

#include <cstdlib>

namespace gpuvm::guestlib::driver {
namespace {

struct Start {
    std::mutex mutex;
    std::optional<ShareDevice> device;
    std::optional<Result> result;
};

std::atomic<bool> has_begun = false;
/// As natively, the child of a process that has used CUDA cannot use it. The parent's handles would mean other objects
/// to a new worker.
bool is_forked = false;

void after_fork_in_child() {
    is_forked = has_begun;
    if (process.connection != nullptr) {
        protect_pinned_memory();
    }
    process.connection = nullptr;
    if (!is_forked) {
        new (&immortal<Start>().mutex) std::mutex(); // Another thread may have been asking for the version.
    }
}

const int fork_handler = ((void)immortal<Start>(), pthread_atfork(nullptr, nullptr, after_fork_in_child));

const ShareDevice& open_device(Start& start) {
    if (std::string fault; !start.device && !(start.device = ShareDevice::open(fault))) {
        static std::string* const said = new std::string();
        if (std::exchange(*said, fault) != fault) {
            notice(fault);
        }
        throw Failure{cuda::no_device};
    }
    return *start.device;
}

Result connect(const ShareDevice& device) {
    const channel::CardList cards = visible_cards(device.header());
    const char* blocking = std::getenv("CUDA_LAUNCH_BLOCKING");
    process.launches_block = blocking != nullptr && std::string_view(blocking) == "1";
    auto* connection = new Connection(device, cards);
    const Word flags = 0;
    const Bytes piece{&flags, sizeof flags};
    check(connection->exchange({0, signature_of(Call::cuInit).number, 0, 0}, {&piece, 1}, {}, channel::Way::block)
              .result);
    process.connection = connection;
    return cuda::success;
}

/// Tells whether a device attribute announces something that a share cannot do.
bool is_masked(unsigned attribute) {
    constexpr std::array<unsigned, 24> masked{
        83,  88,  89,  100, 101,           // managed memory, and kernels' access to pageable memory
        91,                                // kernels' access to registered memory
        103, 119, 124, 125, 128, 143, 146, // handles for other processes
        110, 116, 117, 118, 132,           // GPUDirect and multicast
        112, 121,                          // sparse arrays
        141, 142, 144, 145};               // pools and virtual memory on the host
    constexpr unsigned can_map_host_memory = 19;
    return std::ranges::find(masked, attribute) != masked.end() ||
           (attribute == can_map_host_memory && process.connection.load()->device().header().is_streamed != 0);
}

} // namespace

Result own::cuInit(unsigned flags) {
    check(flags == 0 ? cuda::success : cuda::invalid_value);
    check(is_forked ? cuda::not_initialized : cuda::success);
    auto& start = immortal<Start>();
    const std::lock_guard lock(start.mutex);
    if (!start.result) {
        const ShareDevice& device = open_device(start);
        has_begun = true;
        try {
            start.result = connect(device);
        } catch (const Failure& failure) {
            start.result = failure.result;
        }
    }
    return *start.result;
}

Result own::cuDriverGetVersion(int* version) {
    auto& start = immortal<Start>();
    std::unique_lock lock(start.mutex, std::defer_lock);
    if (!has_begun) { // After that, the device is open and stays as it is.
        lock.lock();
    }
    required(version) = open_device(start).header().cards.front().cuda_version;
    return cuda::success;
}

Result own::cuProfilerStart() {
    return cuda::success; // No profiler is attached, and the call then does nothing natively either.
}

Result own::cuDeviceGetAttribute(int* value, unsigned attribute, int device) {
    check(remote(Call::cuDeviceGetAttribute, &required(value), attribute, device));
    *value = is_masked(attribute) ? 0 : *value;
    return cuda::success;
}

} // namespace gpuvm::guestlib::driver
