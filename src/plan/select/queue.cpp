#include "gpuvm/plan/select/queue.hpp"

#include "gpuvm/base/ranges.hpp"

#include <fmt/ranges.h>

#include <algorithm>

namespace gpuvm {
namespace {

/// The last of the leases that keep the waiter from this card. Watching the last, each waiter wakes only one other.
const Lease* blocker_of(PciAddress gpu, const Leases& ahead) {
    const auto found = std::find_if(ahead.rbegin(), ahead.rend(), [&](const Lease& lease) {
        return has(lease.awaited, gpu) || has(lease.functions, gpu);
    });
    return found != ahead.rend() ? &*found : nullptr;
}

bool is_ahead(const Lease& other, const Lease& waiter) {
    const auto is_awaited = [&](PciAddress gpu) { return has(waiter.awaited, gpu); };
    const bool came_earlier = other.ticket < waiter.ticket && (other.waits() || !other.awaited.empty());
    return other.alive && (came_earlier || std::ranges::any_of(other.functions, is_awaited));
}

} // namespace

std::string request_text(const ChoiceRequest& chooser, const std::string& domain, bool is_root) {
    const auto& [count, model, memory, features, p2p, pool] = chooser.wanted;
    std::vector<std::string_view> names;
    names.reserve(features.size() + chooser.forced.size());
    for (const protocol::Feature feature : features) {
        names.push_back(name_of(feature));
    }
    for (const Code& code : chooser.forced) {
        names.push_back(code.name);
    }
    return fmt::format("count {}; model {}; memory {}; p2p {}; pool {}; with {}; beside {}; root {}; for {}", count,
                       model.value_or("any"), memory, p2p, pool ? join(pool->cards) : "none", fmt::join(names, ","),
                       join(chooser.present), is_root, domain);
}

QueuePosition position_in_queue(const Lease& waiter, const Leases& leases) {
    QueuePosition place;
    std::set<std::string_view> requests;
    const Lease* twin = nullptr;
    for (const Lease& other : leases) {
        if (is_ahead(other, waiter)) {
            place.ahead.push_back(other);
        }
        if (other.waits() && other.ticket < waiter.ticket) {
            requests.insert(other.request);
            twin = other.request == waiter.request && other.connection == waiter.connection ? &other : twin;
        }
    }
    place.earlier_requests = requests.size();
    // If the two await different cards, the host has changed since one of them looked.
    if (twin != nullptr && twin->awaited == waiter.awaited) {
        place.blockers = {*twin};
        place.follows = true;
        return place;
    }
    std::size_t open = 0;
    for (const PciAddress gpu : waiter.awaited) {
        if (const Lease* blocker = blocker_of(gpu, place.ahead); blocker == nullptr) {
            ++open;
        } else if (!has(place.blockers, *blocker)) {
            place.blockers.push_back(*blocker);
        }
    }
    if (open >= waiter.count) {
        place.blockers.clear();
    }
    return place;
}

} // namespace gpuvm
