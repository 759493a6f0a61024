#pragma once

#include "generated/driver_calls.hpp"
#include "guestlib/driver/connection.hpp"

namespace gpuvm::guestlib::driver {

using channel::Call;

/// The state of the whole process, which every call reads.
struct Process {
    /// It is null before cuInit has succeeded, and in the child of a fork.
    std::atomic<Connection*> connection = nullptr;
    /// True if CUDA_LAUNCH_BLOCKING is 1.
    bool launches_block = false;
    /// After a kernel's fault, every call fails natively. So each call then waits for its answer.
    std::atomic<bool> has_faulted = false;
    /// True once the program has queued a host function, and a thread therefore runs them.
    std::atomic<bool> has_host_functions = false;
    /// The number of stream captures that have not ended. A call in a capture can fail for many reasons, so each call
    /// waits for its answer meanwhile.
    std::atomic<std::size_t> captures = 0;
    /// Counts the changes to kernels' attributes, which can make a launch fail that has worked, and the ends of modules
    /// and contexts. Each of those can also change the answer to a "query".
    std::atomic<Word> attribute_changes = 0;
    /// Counts the other calls that can change the answer to a "query".
    std::atomic<Word> state_changes = 0;
};
inline constinit Process process;

/// Returns the one object of its type. It is never destroyed, since programs call CUDA from their destructors at exit.
template <typename T>
[[nodiscard]] T& immortal() {
    static T* const object = new T();
    return *object;
}

/// Returns a copy of the text that a program may keep for good. Equal texts share one copy.
[[nodiscard]] const char* lasting_text(std::string text);

enum class Wait : bool { as_listed, always };

/// Sends a call to the worker, in the calling thread's context. An argument whose length varies, other than a text, is
/// a pointer to Bytes. Throws Failure if the worker has gone.
[[nodiscard]] Result forward(Call call, const channel::Words& arguments, Wait wait = Wait::as_listed);

/// Sends a message in the calling thread's context, and returns true. It sends nothing and returns false if every call
/// must wait for its answer at present.
[[nodiscard]] bool send_unless_it_must_wait(std::uint32_t function, std::span<const Bytes> pieces);
/// Sends a message in the calling thread's context, and returns the result of its call.
[[nodiscard]] Result exchange(const char* symbol, std::uint32_t function, std::span<const Bytes> pieces,
                              std::span<const Target> targets, channel::Way way);

template <typename... Args>
Result remote(Call call, Args... args) {
    return forward(call, {to_word(args)...});
}

/// Like `remote`, but it waits for the answer even to a call of the way "send".
template <typename... Args>
Result remote_now(Call call, Args... args) {
    return forward(call, {to_word(args)...}, Wait::always);
}

/// Throws Failure for any result but success.
inline void check(Result result) {
    if (result != cuda::success) {
        throw Failure{result};
    }
}

/// Returns the result for the exception that is being handled.
[[nodiscard]] Result result_of_exception() noexcept;

/// Returns what an argument of the program points to. Throws Failure if it is null.
template <typename T>
[[nodiscard]] T& required(T* pointer) {
    if (pointer == nullptr) {
        throw Failure{cuda::invalid_value};
    }
    return *pointer;
}

/// Stores an output that the program may have declined with a null pointer.
template <typename T, typename Value>
void store_if_wanted(T* pointer, Value value) {
    if (pointer != nullptr) {
        *pointer = value;
    }
}

/// Says that a share does not support `what`, which must be a literal, and throws Failure.
[[noreturn]] void refuse(const char* what, const char* reason);

} // namespace gpuvm::guestlib::driver
