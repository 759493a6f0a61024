#pragma once

#include "gpuvm/base/duration.hpp"

#include <map>
#include <set>

namespace gpuvm::service {

/// Decides whose turn it is on one card.
///
/// While the card has time to spare, nobody is held back. Once it is full, one guest at a time may launch, so that a
/// guest's time does not depend on how the driver mixes short and long kernels. Each guest's *pace* is the time for
/// which it has had the card, divided by its part. The turn goes to the guest with the lowest pace that wants it.
class TurnOrder {
public:
    using GuestId = std::uint64_t;

    /// What the workers of one guest are doing.
    struct Demand {
        std::optional<unsigned> percent;
        /// The card has unfinished kernels of the guest.
        bool is_busy = false;
        /// The guest has launched since the last step, or waits to launch.
        bool is_asking = false;
    };
    using Demands = std::map<GuestId, Demand>;

    /// How often `step` is needed while a guest is busy or asking.
    static constexpr std::chrono::microseconds step_interval{500};
    /// For how long a turn waits for the kernels of the turn before it.
    static constexpr Duration longest_handover{250};
    /// After this time a guest gets a turn, whatever it owes. Its running kernel may be waiting for its next launch.
    static constexpr Duration longest_hold{5000};

    /// Returns the guests that may not launch now. It forgets a guest that is not in `demands`.
    [[nodiscard]] std::set<GuestId> step(const Demands& demands, Clock::time_point now);

private:
    struct Guest {
        Demand demand;
        /// In seconds.
        double pace = 0;
        bool wants = false;
        std::optional<Clock::time_point> last_demand;
        std::optional<Clock::time_point> held_since;
    };

    void note_demands(const Demands& demands, Clock::time_point now);
    void note_fill(double seconds, Clock::time_point now);
    [[nodiscard]] std::map<GuestId, double> parts(Clock::time_point now) const;
    [[nodiscard]] std::optional<GuestId> furthest_behind() const;
    void charge(double seconds, Clock::time_point now);
    void pass_turn(Clock::time_point now);
    [[nodiscard]] bool must_hold(GuestId id, Clock::time_point now) const;

    std::map<GuestId, Guest> guests_;
    std::optional<GuestId> holder_;
    Clock::time_point last_step_;
    /// The lowest pace of the guests that have last wanted the card.
    double base_pace_ = 0;
    /// The part of the recent time in which the card was in use.
    double fill_ = 0;
    bool is_full_ = false;
    /// A guest has had to wait since the card became full.
    bool has_held_ = false;
    Clock::time_point heavy_until_;
    Clock::time_point calm_until_;
};

} // namespace gpuvm::service
