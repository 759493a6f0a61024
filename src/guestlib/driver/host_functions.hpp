#pragma once

#include "gpuvm/channel/message.hpp"

namespace gpuvm::guestlib::driver {

/// A program's host function or stream callback. It runs in this process, in a thread of this library.
struct HostFunction {
    channel::Word function = 0;
    channel::Word data = 0;
    /// A stream callback also gets its stream and a status.
    bool is_stream_callback = false;
    channel::Word stream = 0;
};

/// A host function in a graph may run many times, so it is kept until the process ends.
enum class Runs : bool { once, in_graph };

/// Returns the number by which the worker asks for the function.
[[nodiscard]] channel::Word register_host_function(const HostFunction& function, Runs runs);

/// Starts the thread that runs host functions, unless it is running.
void start_host_function_thread();

/// Makes the thread that runs host functions look often for a while. It does nothing if there is no such thread.
void expect_host_function();

} // namespace gpuvm::guestlib::driver
