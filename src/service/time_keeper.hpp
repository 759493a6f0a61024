#pragma once

#include "gpuvm/base/pci.hpp"
#include "gpuvm/worker/turns.hpp"
#include "service/system.hpp"
#include "service/turn_order.hpp"

#include <condition_variable>
#include <mutex>
#include <thread>

/// The division of the cards' time among guests. worker/pacer.hpp has the workers' part.
namespace gpuvm::service {

class TimeKeeper;

/// One guest's claim on the time of its cards.
class TimeClaim {
public:
    explicit TimeClaim(TimeKeeper& keeper);

    /// A guest without a percent gets an equal part of what the others leave.
    void set_percent(std::optional<unsigned> percent);

private:
    friend class TimeKeeper;
    friend class TurnPage;

    TimeKeeper* keeper_;
    TurnOrder::GuestId id_;
    std::optional<unsigned> percent_;
};

/// The keeper's connection to one worker.
class TurnPage {
public:
    /// `cards` is in the order of the worker's ordinals. The claim must outlive the page. Throws `system-error`.
    TurnPage(const TimeClaim& claim, std::vector<PciAddress> cards);
    TurnPage(const TurnPage&) = delete;
    TurnPage& operator=(const TurnPage&) = delete;
    ~TurnPage();

    /// The file of a worker::Turns.
    [[nodiscard]] const Fd& file() const { return file_; }

private:
    friend class TimeKeeper;

    [[nodiscard]] worker::Turns& turns() const { return mapping_.as<worker::Turns>(); }
    /// Adds what the worker is doing to its guest's demand on each card, if it has lately used one.
    void add_demands(std::map<PciAddress, TurnOrder::Demands>& users, Clock::time_point now);
    /// `held` has the held guests of each card that is being divided. Returns whether the worker has such a card.
    [[nodiscard]] bool set_gates(const std::map<PciAddress, std::set<TurnOrder::GuestId>>& held) const;

    const TimeClaim* claim_;
    std::vector<PciAddress> cards_;
    Fd file_;
    Mapping mapping_;
    std::optional<Clock::time_point> last_demand_;
};

/// Runs a TurnOrder for each card that several guests are using, if one of them has a percent. It has a thread of its
/// own, since a turn cannot wait for the service's other work. That thread sleeps while no card can need it.
class TimeKeeper {
public:
    TimeKeeper() = default;
    TimeKeeper(const TimeKeeper&) = delete;
    TimeKeeper& operator=(const TimeKeeper&) = delete;
    ~TimeKeeper();

private:
    friend class TimeClaim;
    friend class TurnPage;

    void run();
    /// Returns when the next step is due, or nothing if only a new worker or percent can make one necessary.
    [[nodiscard]] std::optional<Clock::duration> step(Clock::time_point now);

    /// This guards all members, and those of the claims and pages.
    std::mutex mutex_;
    std::condition_variable changed_;
    bool is_ending_ = false;
    TurnOrder::GuestId claim_count_ = 0;
    std::set<TurnPage*> pages_;
    std::map<PciAddress, TurnOrder> orders_;
    std::thread thread_;
};

} // namespace gpuvm::service
