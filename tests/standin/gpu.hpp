#pragma once

#include "memory.hpp"
#include "settings.hpp"
#include "stream.hpp"

#include <unistd.h>

#include <atomic>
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
    peers_unsupported = 217,
    invalid_ptx = 218,
    ptx_too_new = 222,
    invalid_handle = 400,
    not_found = 500,
    not_ready = 600,
    illegal_address = 700,
    peer_already_enabled = 704,
    peer_not_enabled = 705,
    context_destroyed = 709,
    already_registered = 712,
    not_registered = 713,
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

/// What a context costs on a made-up host.
inline constexpr std::size_t context_bytes = mebibytes(1);
/// The handle of the calling thread's default stream. The handles below it mean the legacy default stream.
inline constexpr std::uintptr_t per_thread_handle = 2;

struct Gpu;

/// A memory pool. It keeps freed memory until a synchronization, and then keeps up to its threshold.
struct Pool {
    Gpu* gpu;
    std::uint64_t release_threshold = 0;
    std::uint64_t reserved = 0;
    std::uint64_t most_reserved = 0;
    std::uint64_t used = 0;
    std::uint64_t most_used = 0;
    std::map<const char*, std::size_t> sizes = {};
    /// The allocations that a stream will free when it gets that far.
    std::map<const char*, Point> freed_at = {};
};

/// One made-up GPU, and its primary context.
struct Gpu {
    explicit Gpu(GpuOrInstance unit) : number(unit.gpu), instance(unit.instance), memory(unit.gpu) {}

    [[nodiscard]] bool has(const char* fault) const { return has_fault(fault, number); }
    [[nodiscard]] Stream& stream_of(Stream* handle);
    /// Returns the stream, after making it wait as the rules of the legacy default stream say.
    Stream& ordered(Stream* handle);
    void enqueue(Stream* stream, std::function<void()> work, double seconds);
    Result drain();
    /// Ends the context, and frees what belongs to it.
    void reset();

    [[nodiscard]] std::size_t used_bytes() const;
    [[nodiscard]] std::size_t free_bytes() const;
    /// Tells NVML in other processes how much memory this process uses now.
    void publish_use() const;
    bool free(const char* pointer);
    /// Returns the pool that has the allocation, or the default pool.
    [[nodiscard]] Pool& pool_with(const char* pointer);
    /// Carries out the frees that streams have reached, and lets the pool keep at most `kept` bytes or what is in use.
    void trim(Pool& pool, std::size_t kept);

    /// The GPU's number in STANDIN_FAULTS, which may differ from its CUDA ordinal.
    int number;
    std::optional<int> instance;
    Memory memory;
    Stream default_stream{true};
    std::deque<Stream> streams;
    std::set<const Gpu*> peers;
    int retained = 0;
    bool is_active = false;
    bool is_claimed = false;
    /// The first is the default pool. A pool that the program has destroyed stays here.
    std::deque<Pool> pools{Pool{this}};
    /// The memory of cuMemCreate, and the memory that launches have taken for their threads.
    std::size_t physical_bytes = 0;
    std::size_t local_bytes = 0;
};

struct Pinned {
    std::size_t bytes;
    const Gpu* owner;
};

/// The driver's state in this process. It is never destroyed, since the streams' threads run until the process ends.
struct Driver {
    /// Each call holds this lock, except while it waits for a stream.
    std::mutex mutex;
    std::atomic<pid_t> started_in = 0;
    /// The GPUs that this process sees.
    std::deque<Gpu> gpus;
    static inline thread_local Gpu* current = nullptr;
    std::atomic<Result> sticky_error = success;
    /// Managed memory and other processes' memory, which every GPU can reach. Each pointer maps to the memory that its
    /// accesses really use.
    std::map<const char*, std::span<char>> mappings;
    std::map<const char*, Pinned> pinned;
    std::mutex printed_mutex;
    std::string printed;

    [[nodiscard]] Gpu* owner_of(const char* pointer);
    /// Returns the GPU of a stream. A default stream is that of the current GPU.
    [[nodiscard]] Gpu& owner_of(const Stream* stream);
    /// Returns the bytes from `pointer` to the end of its pinned range, or 0 if it is in none.
    [[nodiscard]] std::size_t pinned_room_at(const char* pointer) const;
    /// Waits for the points without the lock, and returns the context's error.
    Result wait_for(const std::vector<Point>& points);
    /// Keeps a kernel's text until the next synchronization or host function, as the real driver does.
    void print(const std::string& text);
    void flush_printed();
};

[[nodiscard]] Driver& driver();

template <typename Call>
Result locked(Call call) {
    // Like the real driver, this one does not survive a fork.
    if (driver().started_in != getpid()) {
        return not_initialized;
    }
    const std::lock_guard lock(driver().mutex);
    return call();
}

template <typename Call>
Result on_device(int device, Call call) {
    return locked([&] {
        if (device < 0 || device >= std::ssize(driver().gpus)) {
            return invalid_device;
        }
        call(driver().gpus[static_cast<std::size_t>(device)]);
        return success;
    });
}

template <typename Call>
Result in_context(Call call) {
    return locked([&]() -> Result {
        if (driver().sticky_error != success) {
            return driver().sticky_error;
        }
        if (Driver::current == nullptr) {
            return invalid_context;
        }
        return Driver::current->is_active ? call(*Driver::current) : context_destroyed;
    });
}

/// Runs `call` with the GPU of a stream, which need not be the current one.
template <typename Call>
Result in_stream(const Stream* stream, Call call) {
    return in_context([&](Gpu& /*current*/) { return call(driver().owner_of(stream)); });
}

} // namespace standin
