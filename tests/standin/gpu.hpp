#pragma once

#include "memory.hpp"
#include "settings.hpp"
#include "stream.hpp"

#include <set>
#include <span>

/// The state of the stand-in CUDA driver.
namespace standin {

/// The CUresult values that the stand-in returns.
enum Result : int {
    success = 0,
    invalid_value = 1,
    out_of_memory = 2,
    not_initialized = 3,
    device_unavailable = 46,
    no_device = 100,
    invalid_device = 101,
    invalid_context = 201,
    no_binary_for_gpu = 209,
    invalid_ptx = 218,
    ptx_too_new = 222,
    not_found = 500,
    illegal_address = 700,
    launch_failed = 719,
    not_supported = 801,
    system_not_ready = 802,
};

inline constexpr unsigned sm_count = 4;
// The modelled rates are in bytes a second.
inline constexpr double memory_rate = 10e9;
inline constexpr double achieved_share = 0.9;
inline constexpr double peer_rate = 2e9;
inline constexpr double host_rate = 12e9;

/// One made-up GPU, and its context.
struct Gpu {
    explicit Gpu(GpuOrInstance unit) : number(unit.gpu), instance(unit.instance), memory(unit.gpu) {}

    [[nodiscard]] bool has(const char* fault) const { return has_fault(fault, number); }
    /// Queues work on that stream, or on the default one.
    void enqueue(Stream* stream, std::function<void()> work, double seconds);
    [[nodiscard]] Stream& stream_or_default(Stream* stream) { return stream != nullptr ? *stream : default_stream; }
    void drain();

    /// The GPU's number in STANDIN_FAULTS, which may differ from its CUDA ordinal.
    int number;
    std::optional<int> instance;
    Memory memory;
    Stream default_stream;
    std::deque<Stream> streams;
    std::set<const Gpu*> peers;
};

/// The driver's state in this process. It is never destroyed, since the streams' threads run until the process ends.
struct Driver {
    /// The GPUs that this process sees.
    std::deque<Gpu> gpus;
    Gpu* current = nullptr;
    Result sticky_error = success;
    /// Managed memory and other processes' memory, which every GPU can reach. Each pointer maps to the memory that its
    /// accesses really use.
    std::map<const char*, std::span<char>> mappings;

    [[nodiscard]] Gpu* owner_of(const char* pointer);
};

[[nodiscard]] Driver& driver();

template <typename Call>
Result in_context(Call call) {
    if (driver().sticky_error != success) {
        return driver().sticky_error;
    }
    return driver().current != nullptr ? call(*driver().current) : invalid_context;
}

} // namespace standin
