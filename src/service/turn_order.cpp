#include "service/turn_order.hpp"

#include <algorithm>
#include <utility>

namespace gpuvm::service {
namespace {

/// A guest keeps its turn through a pause of this length, such as the one between a sync and the next launch.
constexpr Duration turn_linger{1};
/// A guest that has not wanted the card for this long leaves its part to the guests that have no percent.
constexpr Duration claim_linger{1000};
/// A late step charges no more than this, since nobody knows what happened meanwhile.
constexpr Duration longest_step{5};

/// A turn ends when its holder's pace is this far ahead. So one round of turns takes about twice as long.
constexpr double turn_lead = 0.03;
/// An idle guest falls at most this far behind. That is enough to get the turn at once.
constexpr double idle_credit = 0.1;
/// On a card that is not full, a guest gets at most this far ahead.
constexpr double free_lead = 0.2;
/// A guest that has been held for too long is put this far behind, which gives even 1% a turn of some milliseconds.
constexpr double starved_credit = 0.5;

/// Turns begin at the first fill. They end at the second, also if they are what leaves the card idle.
constexpr double full_fill = 0.9;
constexpr double spare_fill = 0.75;
constexpr double fill_seconds = 0.1;

/// A guest is *heavy* if it still has work this long after it was held. Beside such a guest, each sync of another one
/// would wait for a whole time slice of the driver. So a holder that keeps launching then counts as using the card.
constexpr Duration least_backlog{2};
constexpr Duration heavy_time{1000};
/// Light guests with many short kernels seem to fill the card, since the driver keeps switching between them. If turns
/// leave the card idle and no guest is heavy, there are none for this long.
constexpr Duration calm_time{1000};

} // namespace

std::set<TurnOrder::GuestId> TurnOrder::step(const Demands& demands, Clock::time_point now) {
    const Clock::duration passed = std::min<Clock::duration>(now - std::exchange(last_step_, now), longest_step);
    const double seconds = std::chrono::duration<double>(passed).count();
    note_demands(demands, now);
    note_fill(seconds, now);
    charge(seconds, now);
    pass_turn(now);

    std::set<GuestId> held;
    for (const auto& entry : guests_) {
        if (must_hold(entry.first, now)) {
            held.insert(entry.first);
        }
    }
    for (auto& [id, guest] : guests_) {
        guest.held_since = held.contains(id) ? std::optional(guest.held_since.value_or(now)) : std::nullopt;
    }
    return held;
}

void TurnOrder::note_demands(const Demands& demands, Clock::time_point now) {
    std::erase_if(guests_, [&](const auto& entry) { return !demands.contains(entry.first); });
    for (const auto& [id, demand] : demands) {
        const auto [entry, is_new] = guests_.try_emplace(id);
        Guest& guest = entry->second;
        guest.pace = is_new ? base_pace_ - idle_credit : guest.pace;
        guest.demand = demand;
        guest.last_demand = demand.is_busy || demand.is_asking ? now : guest.last_demand;
        guest.wants = guest.last_demand && now - *guest.last_demand <= turn_linger;
    }
}

void TurnOrder::note_fill(double seconds, Clock::time_point now) {
    bool is_busy = false;
    for (const auto& [id, guest] : guests_) {
        is_busy = is_busy || guest.demand.is_busy;
        has_held_ = has_held_ || (guest.held_since && guest.wants);
        if (guest.demand.is_busy && guest.held_since && now - *guest.held_since >= least_backlog) {
            heavy_until_ = now + heavy_time;
        }
    }
    const bool has_heavy = now < heavy_until_;
    const auto holder = holder_ ? guests_.find(*holder_) : guests_.end();
    const bool is_used = is_busy || (has_heavy && holder != guests_.end() && holder->second.demand.is_asking);
    fill_ += ((is_used ? 1 : 0) - fill_) * seconds / fill_seconds;
    if (is_full_ && fill_ <= spare_fill && std::exchange(has_held_, false) && !has_heavy) {
        calm_until_ = now + calm_time;
    }
    fill_ = now < calm_until_ ? std::min(fill_, full_fill) : fill_;
    is_full_ = fill_ > (is_full_ ? spare_fill : full_fill);
}

/// Returns the part of each guest that has lately wanted the card. The parts add up to 1.
std::map<TurnOrder::GuestId, double> TurnOrder::parts(Clock::time_point now) const {
    std::map<GuestId, double> parts;
    double promised = 0;
    double others = 0;
    for (const auto& [id, guest] : guests_) {
        if (guest.last_demand && now - *guest.last_demand <= claim_linger) {
            parts[id] = guest.demand.percent.value_or(0);
            promised += parts[id];
            others += parts[id] == 0 ? 1 : 0;
        }
    }
    double sum = 0;
    for (auto& [id, part] : parts) {
        part = part == 0 ? std::max((100 - promised) / others, 1.0) : part;
        sum += part;
    }
    for (auto& [id, part] : parts) {
        part /= sum;
    }
    return parts;
}

std::optional<TurnOrder::GuestId> TurnOrder::furthest_behind() const {
    std::optional<GuestId> found;
    for (const auto& [id, guest] : guests_) {
        if (guest.wants && (!found || guest.pace < guests_.at(*found).pace)) {
            found = id;
        }
    }
    return found;
}

/// A guest pays for its kernels, and for a turn in which it runs none. So it cannot hold the card for free.
void TurnOrder::charge(double seconds, Clock::time_point now) {
    const std::optional<GuestId> behind = furthest_behind();
    if (!behind) {
        return;
    }
    const double base_before = guests_.at(*behind).pace;
    for (const auto& [id, part] : parts(now)) {
        Guest& guest = guests_.at(id);
        if (guest.demand.is_busy || (id == holder_ && !guest.held_since)) {
            guest.pace += seconds / part;
        }
    }
    base_pace_ = guests_.at(furthest_behind().value_or(*behind)).pace;
    for (auto& [id, guest] : guests_) {
        // What another guest's long kernel has taken from this one is forgotten only slowly.
        if (!guest.wants) {
            guest.pace = std::max(guest.pace, base_pace_ - std::max(idle_credit, base_before - guest.pace - seconds));
        }
        if (!is_full_) {
            guest.pace = std::min(guest.pace, base_pace_ + free_lead);
        }
    }
}

void TurnOrder::pass_turn(Clock::time_point now) {
    const auto holder = holder_ ? guests_.find(*holder_) : guests_.end();
    const std::optional<GuestId> behind = furthest_behind();
    if (!is_full_ || !behind || holder == guests_.end() || !holder->second.wants ||
        holder->second.pace > base_pace_ + turn_lead) {
        holder_ = is_full_ ? behind : std::nullopt;
    }
    for (auto& [id, guest] : guests_) {
        if (holder_ && guest.wants && guest.held_since && now - *guest.held_since >= longest_hold) {
            guest.pace = std::min(guest.pace, base_pace_ - starved_credit);
            guest.held_since.reset();
            holder_ = id;
        }
    }
}

bool TurnOrder::must_hold(GuestId id, Clock::time_point now) const {
    if (!holder_) {
        return false;
    }
    const Guest& guest = guests_.at(id);
    if (id != *holder_) {
        // An idle guest that would get the turn anyway does not have to ask for it.
        return guest.wants || guest.pace + turn_lead > guests_.at(*holder_).pace;
    }
    return guest.held_since && std::ranges::any_of(guests_, [&](const auto& entry) {
               const Guest& other = entry.second;
               return entry.first != id && other.demand.is_busy &&
                      now - other.held_since.value_or(now) < longest_handover;
           });
}

} // namespace gpuvm::service
