#include "guestlib/runtime/context.hpp"

#include "guestlib/common/notice.hpp"
#include "guestlib/runtime/calls.hpp"
#include "guestlib/runtime/driver.hpp"
#include "guestlib/runtime/registry.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace gpuvm::guestlib::runtime {
namespace {

/// The flag cudaDeviceMapHost. Every primary context can map memory, so the driver does not take it.
constexpr unsigned map_host_flag = 8;

struct Primary {
    /// It stays after a reset, because other threads may still have it as their current context.
    std::atomic<Context> context = nullptr;
    std::atomic<bool> retained = false;
    std::atomic<bool> has_been_bound = false;
};

/// What a thread knows about its current context, so that it need not ask the driver again.
struct Binding {
    Context context = nullptr;
    int device = 0;
    bool primary = false;
    unsigned resets = 0;
};

/// It is zero until the driver has started.
constinit std::atomic<int> device_count = 0;
constinit std::array<Primary, max_devices> primaries;
constinit std::atomic<unsigned> reset_count = 0;
constinit thread_local Binding binding;

Primary& primary_of(int device) {
    check_device(device);
    return primaries[static_cast<std::size_t>(device)];
}

void check_driver_version() {
    int version = 0;
    cu::driver_get_version(&version);
    const int needed = edition.version / 1000;
    if (version / 1000 >= needed) {
        return;
    }
    static constinit std::atomic<bool> said = false;
    if (!said.exchange(true)) {
        std::array<char, 200> text{};
        (void)std::snprintf(text.data(), text.size(),
                            "this program needs CUDA %d, but the host's driver has only CUDA %d.%d; upgrade the host's "
                            "driver, or build the program with an older CUDA",
                            needed, version / 1000, version % 1000 / 10);
        notice(text.data());
    }
    fail(Error::insufficient_driver);
}

void forget_primary(int device) {
    if (primary_of(device).retained.exchange(false)) {
        (void)cu::primary_release.attempt(device);
    }
    primary_of(device).has_been_bound = false;
    ++reset_count;
}

bool primary_is_active(int device) {
    unsigned flags = 0;
    int active = 0;
    cu::primary_get_state(device, &flags, &active);
    return active != 0;
}

/// Tells whether a context that the program has made current is the device's primary one.
bool is_primary(Context context, int device) {
    if (!primary_is_active(device)) {
        return false;
    }
    Context primary = nullptr;
    cu::primary_retain(&primary, device);
    cu::primary_release(device);
    return primary == context;
}

void bind_primary(int device) {
    const unsigned resets = reset_count;
    Context context = retain_primary(device);
    cu::ctx_set_current(context);
    binding = {context, device, true, resets};
    // A kernel's late load waits for the GPU, so a program whose kernels wait for each other asks for early loads.
    if (!primary_of(device).has_been_bound.exchange(true)) {
        if (const char* mode = std::getenv("CUDA_MODULE_LOADING");
            mode != nullptr && std::string_view(mode) == "EAGER") {
            load_all_kernels();
        }
    }
}

Context driver_context() {
    Context context = nullptr;
    cu::ctx_get_current(&context);
    return context;
}

bool is_bound(Context context) {
    return context != nullptr && context == binding.context && binding.resets == reset_count;
}

/// Finds out what `context` is, which the driver has as the thread's current one.
void follow(Context context) {
    if (context == nullptr || context == binding.context) {
        return;
    }
    // The count of resets is out of date on purpose, so that use_context still retains a primary context.
    const unsigned resets = reset_count - 1;
    for (int device = 0; device < device_count; ++device) {
        if (primary_of(device).context == context) {
            binding = {context, device, true, resets};
            return;
        }
    }
    int device = 0;
    cu::ctx_get_device(&device);
    binding = {context, device, is_primary(context, device), resets};
}

void set_primary_flags(int device, unsigned flags) {
    cu::primary_set_flags(device, flags & ~map_host_flag);
}

constexpr int major_attribute = 75;
constexpr int minor_attribute = 76;

/// Returns the compute capability in a cudaDeviceProp, such as 90. A negative member means any value.
int wanted_capability(const void* properties) {
    int capability = 0;
    for (const PropertyField& field : edition.properties) {
        if (field.attribute == major_attribute || field.attribute == minor_attribute) {
            int value = 0;
            std::memcpy(&value, static_cast<const char*>(properties) + field.offset, sizeof value);
            capability += std::clamp(value, 0, 99) * (field.attribute == major_attribute ? 10 : 1);
        }
    }
    return capability;
}

/// The cards of a share all have one size, so only the compute capability decides which is the best match.
int fitness(int device, int wanted) {
    int major = 0;
    int minor = 0;
    cu::device_get_attribute(&major, major_attribute, device);
    cu::device_get_attribute(&minor, minor_attribute, device);
    const int capability = major * 10 + minor;
    return capability == wanted ? 2 : capability > wanted ? 1 : 0;
}

} // namespace

void start_driver() {
    if (device_count != 0) [[likely]] {
        return;
    }
    require(load_driver(), Error::insufficient_driver);
    cu::init(0);
    check_driver_version();
    int count = 0;
    cu::device_get_count(&count);
    require(count > 0, Error::no_device);
    device_count = std::min(count, max_devices);
}

void check_device(int device) {
    require(device >= 0 && device < device_count, Error::invalid_device);
}

int current_device() {
    follow(driver_context());
    return binding.device;
}

Context retain_primary(int device) {
    Primary& primary = primary_of(device);
    if (!primary.retained) {
        Context context = nullptr;
        cu::primary_retain(&context, device);
        primary.context = context;
        if (primary.retained.exchange(true)) {
            cu::primary_release(device);
        }
    }
    return primary.context;
}

void use_context() {
    Context context = driver_context();
    if (is_bound(context)) [[likely]] {
        return;
    }
    follow(context);
    if (context == nullptr || binding.primary) {
        bind_primary(binding.device);
    } else {
        binding.resets = reset_count;
    }
}

Context current_context() {
    return binding.context;
}

bool revive_context() {
    if (!binding.primary || primary_is_active(binding.device)) {
        return false;
    }
    forget_primary(binding.device);
    bind_primary(binding.device);
    return true;
}

void get_device_count(int* count) {
    target(count) = 0;
    start_driver();
    *count = device_count;
}

void get_device(int* device) {
    target(device) = current_device();
}

void set_device(int device) {
    if (!is_bound(driver_context()) || !binding.primary || binding.device != device) {
        bind_primary(device);
    }
}

void init_device(int device, unsigned device_flags, unsigned flags) {
    constexpr unsigned device_flags_are_valid = 1;
    check_device(device);
    require(flags <= device_flags_are_valid);
    if (flags == device_flags_are_valid) {
        set_primary_flags(device, device_flags);
    }
    retain_primary(device);
}

void choose_device(int* device, const void* wanted) {
    require(wanted != nullptr);
    const int capability = wanted_capability(wanted);
    int best = 0;
    for (int other = 1; other < device_count; ++other) {
        best = fitness(other, capability) > fitness(best, capability) ? other : best;
    }
    target(device) = best;
}

void set_valid_devices(const int* devices, int count) {
    require(count >= 0 && count <= device_count && (count == 0 || devices != nullptr));
    std::for_each(devices, devices + count, check_device);
    if (count > 0 && driver_context() == nullptr) {
        binding = {.device = *devices};
    }
}

void get_device_flags(unsigned* flags) {
    unsigned& result = target(flags);
    const int device = current_device();
    if (driver_context() == nullptr || binding.primary) {
        int active = 0;
        cu::primary_get_state(device, &result, &active);
        result |= map_host_flag;
    } else {
        cu::ctx_get_flags(&result);
    }
}

void set_device_flags(unsigned flags) {
    set_primary_flags(current_device(), flags);
    use_context();
}

void reset_device() {
    const int device = current_device();
    // As with NVIDIA's runtime, a thread that does not use the primary context leaves it to the other threads.
    if (driver_context() != nullptr && binding.primary) {
        cu::primary_reset(device);
        forget_primary(device);
    }
}

void enable_peer(int peer, unsigned flags) {
    cu::ctx_enable_peer(retain_primary(peer), flags);
}

void disable_peer(int peer) {
    cu::ctx_disable_peer(retain_primary(peer));
}

} // namespace gpuvm::guestlib::runtime
