#pragma once

#include "gpuvm/plan/select/choice.hpp"

/// What a command that waits for cards can tell from the leases alone.
namespace gpuvm {

/// For Lease::request. `domain` is the template of a job, or the domain of an `attach`.
[[nodiscard]] std::string request_text(const ChoiceRequest& chooser, const std::string& domain, bool is_root);

struct QueuePosition {
    /// While these leases stay as they are, they leave the waiter too few cards. None if something else has the cards.
    Leases blockers = {};
    /// The blocker came earlier with the same request, so it will get its cards first whatever happens.
    bool follows = false;
    /// The waiters that came earlier, and the jobs that have cards which this one awaits.
    Leases ahead = {};
    /// How many different requests wait ahead of it.
    std::size_t earlier_requests = 0;
};

[[nodiscard]] QueuePosition position_in_queue(const Lease& waiter, const Leases& leases);

} // namespace gpuvm
