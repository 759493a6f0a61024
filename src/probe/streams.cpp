#include "probe/streams.hpp"

namespace gpuvm::probe {

Event::Event(const Gpu& gpu) : gpu_(gpu) {
    gpu_.select();
    cu::event_create(&handle_, 0);
}

Event::~Event() {
    cu::context_select.attempt(gpu_.context());
    cu::event_destroy.attempt(handle_);
}

void Event::record(CuStream stream) const {
    gpu_.select();
    cu::event_record(handle_, stream);
}

void Event::make_stream_wait(const Gpu& gpu, CuStream stream) const {
    gpu.select();
    cu::stream_wait(stream, handle_, 0);
}

double Event::seconds_since(const Event& start) const {
    float milliseconds = 0;
    gpu_.select();
    cu::event_wait(handle_);
    cu::event_elapsed(&milliseconds, start.handle_, handle_);
    return static_cast<double>(milliseconds) / 1e3;
}

Stream::Stream(const Gpu& gpu, Priority priority) : gpu_(gpu) {
    constexpr unsigned non_blocking = 1;
    gpu_.select();
    cu::stream_create(&handle_, non_blocking, static_cast<int>(priority));
}

Stream::~Stream() {
    cu::context_select.attempt(gpu_.context());
    cu::stream_destroy.attempt(handle_);
}

} // namespace gpuvm::probe
