#pragma once

#include "probe/gpu.hpp"

/// Owners of CUDA events and streams.
namespace gpuvm::probe {

class Event {
public:
    explicit Event(const Gpu& gpu);
    Event(const Event&) = delete;
    Event& operator=(const Event&) = delete;
    ~Event();

    void record(CuStream stream = nullptr) const;
    /// Makes a stream of any GPU wait for the last `record`.
    void make_stream_wait(const Gpu& gpu, CuStream stream) const;
    /// Waits for this event, and returns the seconds between `start` and it.
    [[nodiscard]] double seconds_since(const Event& start) const;

private:
    const Gpu& gpu_;
    CuEvent handle_ = nullptr;
};

/// A non-blocking stream: it does not wait for the default stream, and the default stream does not wait for it.
class Stream {
public:
    /// The blocks of a `high` stream run first, as soon as an SM has room.
    enum class Priority { normal = 0, high = -1 };

    explicit Stream(const Gpu& gpu, Priority priority = Priority::normal);
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    ~Stream();

    [[nodiscard]] CuStream handle() const { return handle_; }

private:
    const Gpu& gpu_;
    CuStream handle_ = nullptr;
};

} // namespace gpuvm::probe
