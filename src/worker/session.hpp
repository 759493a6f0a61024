#pragma once

#include "worker/budget.hpp"
#include "worker/guest_output.hpp"
#include "worker/handles.hpp"
#include "worker/late_failures.hpp"
#include "worker/maths/libraries.hpp"
#include "worker/maths/objects.hpp"
#include "worker/pacer.hpp"
#include "worker/pinned_ranges.hpp"

#include <optional>

namespace gpuvm::worker {

/// The worker's own copy of a message, which the guest can no longer change. Nothing in it has been checked.
struct Message {
    channel::MessageHeader header = {};
    /// What follows the header.
    std::vector<Word> body = {};
};

/// The answer to a call, with the room that the call works in. A thread uses one for all its calls.
class Answer {
public:
    Result result = cuda::success;
    /// The pointers to a kernel's parameters.
    std::vector<void*> parameters;

    /// Makes the outputs that many zero bytes. They are aligned as a tensor map must be.
    void reset_outputs(std::size_t bytes) {
        bytes_ = bytes;
        lines_.assign((bytes + sizeof(Line) - 1) / sizeof(Line), {});
    }
    [[nodiscard]] std::span<std::byte> outputs() { return {reinterpret_cast<std::byte*>(lines_.data()), bytes_}; }

private:
    struct alignas(64) Line {
        std::array<std::byte, 64> bytes;
    };
    std::vector<Line> lines_;
    std::size_t bytes_ = 0;
};

/// Returns the forwarded call with that number, or nothing.
[[nodiscard]] std::optional<Call> find_call(std::uint32_t number);

/// All that the worker knows of one guest process. Several threads may execute messages at a time.
class Session {
public:
    Session(const Driver::Lookup& lookup, maths::Libraries::Lookup maths_lookup, std::size_t window_bytes,
            channel::Ledger& ledger, std::size_t slot, Budget::Meter meter);

    /// Checks the message, makes its call, and fills in the answer. It may change the message.
    void execute(Message& message, Answer& answer);
    /// Makes each thread look up its current context again.
    static void note_context_change();

    const Driver driver;
    Pacer pacer{driver};
    Handles handles;
    maths::Libraries maths_libraries;
    maths::Objects maths_objects;
    Budget budget;
    PinnedRanges pinned;
    GuestOutput output;
    LateFailures late_failures;
    /// The driver's handle of each device's primary context, once the guest has retained it.
    std::array<std::atomic<Word>, channel::max_cards> primary_contexts = {};

private:
    [[nodiscard]] Result run(Call call, Message& message, Answer& answer);
    void execute_maths(const maths::Signature& signature, Message& message, Answer& answer);
    [[nodiscard]] Result run_maths(const maths::Signature& signature, Message& message, Answer& answer);
    void select_context(Word number) const;
};

} // namespace gpuvm::worker
