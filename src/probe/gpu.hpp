#pragma once

#include "kernels/shared.hpp"
#include "probe/driver.hpp"
#include "probe/modules.hpp"

#include <functional>

/// CUDA devices, their contexts, and kernel launches.
namespace gpuvm::probe {

/// A CUDA device, without a context.
class Device {
public:
    explicit Device(std::size_t ordinal);

    [[nodiscard]] std::size_t ordinal() const { return ordinal_; }
    [[nodiscard]] CuDevice handle() const { return handle_; }
    [[nodiscard]] int attribute(CuAttribute which) const;
    [[nodiscard]] protocol::CudaDevice describe() const;

private:
    std::size_t ordinal_;
    CuDevice handle_ = 0;
};

/// Returns the CUDA ordinal of the GPU at `address` in this process, or throws `gpu_lost`. A process that starts after
/// a GPU was lost numbers the others differently. `earlier` is the ordinal in another process, and is tried first.
[[nodiscard]] std::size_t find_ordinal(PciAddress address, std::size_t earlier);

/// The size of a kernel launch, and its stream.
struct Grid {
    unsigned blocks;
    unsigned threads;
    CuStream stream = nullptr;

    [[nodiscard]] Grid on(CuStream other) const { return {blocks, threads, other}; }
};

/// A device with its context. Every method selects the context first.
class Gpu {
public:
    explicit Gpu(std::size_t ordinal);
    Gpu(const Gpu&) = delete;
    Gpu& operator=(const Gpu&) = delete;
    ~Gpu();

    [[nodiscard]] const Device& device() const { return device_; }
    [[nodiscard]] const protocol::CudaDevice& facts() const { return facts_; }
    [[nodiscard]] CuContext context() const { return context_; }
    void select() const { cu::context_select(context_); }
    /// Waits for all of the GPU's streams.
    void synchronize() const;
    [[nodiscard]] std::size_t free_bytes() const;

    /// Returns a grid with enough threads to fill the GPU, for kernels that stride over their data.
    [[nodiscard]] Grid filling_grid() const { return filling_grid_; }

    /// Compiles and loads a kernel, as its first launch would.
    CuFunction load(std::string_view ptx, const char* kernel);

    /// Queues a kernel. The arguments must have exactly the kernel's types, with CuPointer for a pointer.
    template <typename... Args>
    void launch(std::string_view ptx, const char* kernel, Grid grid, Args... args) {
        std::array<void*, sizeof...(Args)> pointers{&args...};
        cu::launch(load(ptx, kernel), grid.blocks, 1, 1, grid.threads, 1, 1, 0, grid.stream, pointers.data(), nullptr);
    }

    /// Calls `work` `rounds` times with nothing awaited between, and returns the seconds that each round took on the
    /// default stream.
    [[nodiscard]] std::vector<double> time(std::size_t rounds, const std::function<void()>& work) const;

private:
    Device device_;
    protocol::CudaDevice facts_;
    Grid filling_grid_;
    CuContext context_ = nullptr;
    /// The loaded modules, by the address of their PTX text.
    std::map<const char*, CuModule> modules_;
};

/// Lets `sender` reach the memory of `receiver`, where the driver grants that. A GPU always reaches its own.
class PeerAccess {
public:
    PeerAccess(const Gpu& sender, const Gpu& receiver);
    PeerAccess(const PeerAccess&) = delete;
    PeerAccess& operator=(const PeerAccess&) = delete;
    ~PeerAccess();

    explicit operator bool() const { return enabled_ || sender_ == receiver_; }

private:
    CuContext sender_;
    CuContext receiver_;
    bool enabled_ = false;
};

} // namespace gpuvm::probe
