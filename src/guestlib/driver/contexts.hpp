#pragma once

#include "guestlib/driver/forward.hpp"

#include <utility>

namespace gpuvm::guestlib::driver {

/// What each thread has, in a form that outlasts the thread's destructors.
struct ThreadState {
    Word context = 0;
    /// It is 0 until the thread's first message.
    std::uint32_t number = 0;
    /// True during a call through a symbol that ends in _ptsz or _ptds.
    bool has_own_default_stream = false;
    bool runs_host_functions = false;
};
inline constinit thread_local ThreadState this_thread;

[[nodiscard]] inline Word current_context() {
    return this_thread.context;
}

/// Makes another context current for the calls of one scope.
class ContextScope {
public:
    explicit ContextScope(Word context) : before_(std::exchange(this_thread.context, context)) {}
    ContextScope(const ContextScope&) = delete;
    ContextScope& operator=(const ContextScope&) = delete;
    ~ContextScope() { this_thread.context = before_; }

private:
    Word before_;
};

/// Makes the null stream mean the thread's own default stream, for one call.
class PerThreadDefault {
public:
    PerThreadDefault() { this_thread.has_own_default_stream = true; }
    PerThreadDefault(const PerThreadDefault&) = delete;
    PerThreadDefault& operator=(const PerThreadDefault&) = delete;
    ~PerThreadDefault() { this_thread.has_own_default_stream = false; }
};

/// Returns the calling thread's default stream in its context. The worker has no thread for each thread of the guest,
/// so this is an ordinary stream, which orders itself with the legacy stream in the same way.
[[nodiscard]] Word own_default_stream();

/// Returns the stream that the worker knows for a program's stream.
[[nodiscard]] inline Word resolve_stream(Word stream) {
    const bool is_own = stream == cuda::per_thread_stream || (stream == 0 && this_thread.has_own_default_stream);
    return is_own ? own_default_stream() : stream;
}

/// Returns a context's device. That takes no round trip for a primary context. Throws Failure.
[[nodiscard]] int device_of(Word context);

/// Returns the context of a program's stream, which need not be the current one.
[[nodiscard]] Word context_of_stream(Word stream);

/// Waits for the work of each device's primary context, except that of `context`. Throws Failure.
void synchronize_other_devices(Word context);

[[nodiscard]] bool is_capturing(Word stream);

} // namespace gpuvm::guestlib::driver
