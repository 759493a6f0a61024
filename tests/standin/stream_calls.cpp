// The driver API's streams, events and host functions.

#include "gpu.hpp"

namespace standin {

struct Event {
    Gpu* gpu = nullptr;
    Point point = {};
};

namespace {

Result query(const Point& point) {
    if (!point.is_reached()) {
        return not_ready;
    }
    return driver().wait_for({point});
}

} // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {

int cuStreamCreate(Stream** stream, unsigned flags) {
    constexpr unsigned non_blocking = 1;
    return in_context([&](Gpu& gpu) {
        if (flags > non_blocking) {
            return invalid_value;
        }
        *stream = &gpu.streams.emplace_back(flags != non_blocking);
        return success;
    });
}

int cuStreamCreateWithPriority(Stream** stream, unsigned flags, int /*priority*/) {
    return cuStreamCreate(stream, flags);
}

int cuStreamDestroy_v2(Stream* stream) {
    if (reinterpret_cast<std::uintptr_t>(stream) <= per_thread_handle) {
        return invalid_handle;
    }
    stream->retire();
    return success;
}

int cuStreamGetCtx(const Stream* stream, Gpu** context) {
    return in_stream(stream, [&](Gpu& gpu) {
        *context = &gpu;
        return success;
    });
}

int cuStreamSynchronize(Stream* stream) {
    return in_stream(stream, [&](Gpu& gpu) { return driver().wait_for({gpu.ordered(stream).end()}); });
}

int cuStreamQuery(Stream* stream) {
    return in_context([&](Gpu& gpu) { return query(gpu.stream_of(stream).end()); });
}

/// The stand-in has no graphs, so no stream is ever being captured.
int cuStreamIsCapturing(Stream* /*stream*/, int* status) {
    *status = 0;
    return in_context([](Gpu& /*gpu*/) { return success; });
}

int cuStreamWaitEvent(Stream* stream, const Event* event, unsigned /*flags*/) {
    return in_context([&](Gpu& gpu) {
        gpu.ordered(stream).follow(event->point);
        return success;
    });
}

int cuLaunchHostFunc(Stream* stream, void (*function)(void*), void* argument) {
    return in_context([&](Gpu& gpu) {
        const auto call = [=] {
            driver().flush_printed();
            if (driver().sticky_error == success) {
                function(argument);
            }
        };
        gpu.enqueue(stream, call, 0);
        return success;
    });
}

int cuStreamAddCallback(Stream* stream, void (*function)(Stream*, int, void*), void* argument, unsigned flags) {
    return in_context([&](Gpu& gpu) {
        const auto call = [=] {
            driver().flush_printed();
            function(stream, driver().sticky_error, argument);
        };
        if (flags != 0) {
            return invalid_value;
        }
        gpu.enqueue(stream, call, 0);
        return success;
    });
}

int cuEventCreate(Event** event, unsigned /*flags*/) {
    return in_context([&](Gpu& gpu) {
        *event = new Event{&gpu};
        return success;
    });
}

int cuEventDestroy_v2(Event* event) {
    delete event;
    return success;
}

int cuEventRecord(Event* event, Stream* stream) {
    return in_stream(stream, [&](Gpu& gpu) {
        event->point = gpu.ordered(stream).end();
        return event->gpu == &gpu ? success : invalid_context;
    });
}

int cuEventSynchronize(const Event* event) {
    return locked([&] { return driver().wait_for({event->point}); });
}

int cuEventQuery(const Event* event) {
    return locked([&] { return query(event->point); });
}

int cuEventElapsedTime(float* milliseconds, const Event* start, const Event* end) {
    return locked([&] {
        *milliseconds = static_cast<float>((end->point.time - start->point.time) * 1e3);
        return start->gpu == end->gpu ? driver().sticky_error.load() : invalid_context;
    });
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

} // namespace standin
