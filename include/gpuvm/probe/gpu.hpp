#pragma once

#include "gpuvm/probe/driver.hpp"
#include "kernels/shared.hpp"

#include <array>
#include <functional>

namespace gpuvm::probe {

/// A CUDA device, without a context.
class Device {
public:
    explicit Device(std::size_t ordinal);

    [[nodiscard]] CuDevice handle() const { return handle_; }
    [[nodiscard]] std::string name() const;
    [[nodiscard]] PciAddress address() const;
    [[nodiscard]] int attribute(CuAttribute which) const;

private:
    CuDevice handle_ = 0;
};

struct Grid {
    unsigned blocks;
    unsigned threads;
};

/// A device with its context. Work goes to the default stream, and every method selects the context first.
class Gpu {
public:
    explicit Gpu(std::size_t ordinal);
    Gpu(const Gpu&) = delete;
    Gpu& operator=(const Gpu&) = delete;
    ~Gpu();

    [[nodiscard]] const Device& device() const { return device_; }
    [[nodiscard]] CuContext context() const { return context_; }
    void select() const { cu::context_select(context_); }
    void synchronize() const;
    [[nodiscard]] std::size_t free_bytes() const;

    /// For kernels that stride over their data: enough threads to fill the GPU.
    [[nodiscard]] Grid filling_grid() const;

    /// The arguments must have exactly the kernel's types, with CuPointer for a pointer.
    template <typename... Args>
    void launch(std::string_view ptx, const char* kernel, Grid grid, Args... args) {
        std::array<void*, sizeof...(Args)> pointers{&args...};
        cu::launch(function(ptx, kernel), grid.blocks, 1, 1, grid.threads, 1, 1, 0, nullptr, pointers.data(), nullptr);
    }

    /// Queues `work` `rounds` times with nothing awaited between, and returns the seconds that each took on the GPU.
    [[nodiscard]] std::vector<double> time(std::size_t rounds, const std::function<void()>& work) const;

private:
    CuFunction function(std::string_view ptx, const char* kernel);

    Device device_;
    CuContext context_ = nullptr;
    /// By the address of their PTX.
    std::map<const char*, CuModule> modules_;
};

/// Device memory.
class Buffer {
public:
    Buffer(const Gpu& gpu, std::size_t bytes);
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer();

    [[nodiscard]] CuPointer pointer() const { return pointer_; }
    void fill(kernels::Word word) const;
    void upload(const void* source) const;
    void download(void* target, std::size_t offset, std::size_t bytes) const;

private:
    const Gpu& gpu_;
    std::size_t bytes_;
    CuPointer pointer_ = 0;
};

/// Runs a checking kernel, whose last argument is the tally.
template <typename... Args>
[[nodiscard]] kernels::Tally run_checker(Gpu& gpu, std::string_view ptx, const char* kernel, Args... args) {
    kernels::Tally tally;
    const Buffer buffer(gpu, sizeof tally);
    buffer.upload(&tally);
    gpu.launch(ptx, kernel, gpu.filling_grid(), args..., buffer.pointer());
    buffer.download(&tally, 0, sizeof tally);
    return tally;
}

} // namespace gpuvm::probe
