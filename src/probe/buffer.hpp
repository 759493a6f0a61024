#pragma once

#include "probe/gpu.hpp"

/// Owners of GPU memory, which free it when they are destroyed.
namespace gpuvm::probe {

/// A word that is NaN as a float and as half of a double. Results are filled with it first, so that a kernel that does
/// nothing cannot pass.
inline constexpr kernels::Word poison = 0xffffffff;

/// One allocation of device memory.
class Buffer {
public:
    Buffer(const Gpu& gpu, std::size_t bytes);
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer();

    [[nodiscard]] CuPointer pointer() const { return pointer_; }
    [[nodiscard]] std::size_t bytes() const { return bytes_; }
    /// Queues work on `stream` that sets every word of the buffer to `word`.
    void fill(kernels::Word word, CuStream stream = nullptr) const;
    /// Waits for all the GPU's streams, then copies host memory into the whole buffer. The copy has ended on return.
    void upload(const void* source) const;
    /// Waits for all the GPU's streams, then copies a part of the buffer to host memory. The copy has ended on return.
    void download(void* target, std::size_t offset, std::size_t bytes) const;

private:
    const Gpu& gpu_;
    std::size_t bytes_;
    CuPointer pointer_ = 0;
};

/// One value in device memory, for kernels to add their outcome to.
template <typename T>
class DeviceVariable {
public:
    explicit DeviceVariable(const Gpu& gpu) : buffer_(gpu, sizeof(T)) { reset(); }

    [[nodiscard]] CuPointer pointer() const { return buffer_.pointer(); }
    void reset() const {
        const T blank{};
        buffer_.upload(&blank);
    }
    [[nodiscard]] T read() const {
        T value{};
        buffer_.download(&value, 0, sizeof value);
        return value;
    }

private:
    Buffer buffer_;
};

/// Memory that both the CPU and the GPU reach.
class SharedBuffer {
public:
    enum class Kind { pinned, managed };

    SharedBuffer(const Gpu& gpu, std::size_t bytes, Kind kind);
    SharedBuffer(const SharedBuffer&) = delete;
    SharedBuffer& operator=(const SharedBuffer&) = delete;
    ~SharedBuffer();

    [[nodiscard]] CuPointer pointer() const { return reinterpret_cast<CuPointer>(data_); }
    template <typename T>
    [[nodiscard]] std::span<T> as() const {
        return {static_cast<T*>(data_), bytes_ / sizeof(T)};
    }

private:
    const Gpu& gpu_;
    std::size_t bytes_;
    Kind kind_;
    void* data_ = nullptr;
};

} // namespace gpuvm::probe
