#pragma once

#include "gpuvm/base/duration.hpp"

#include <optional>
#include <string>

/// Writes a remote script's output to a local stream whose reader may stall.
namespace gpuvm {

/// When `drain_to_stream` gives up on a slow reader.
struct WriteLimits {
    /// The time by which all of the text must be written.
    Clock::time_point deadline = Clock::time_point::max();
    /// How long the reader may go without taking a byte.
    std::optional<Duration> stall_limit = {};
    /// Whether the write throws as `check_stop` does when gpuvm is told to stop.
    bool is_interruptible = true;
};

/// Writes `text` to the descriptor, and empties it. Returns 0, the errno of a failed write, or ETIMEDOUT if a limit has
/// passed. Text that was not written is dropped.
[[nodiscard]] int drain_to_stream(std::string& text, int stream, const WriteLimits& limits = {});

} // namespace gpuvm
