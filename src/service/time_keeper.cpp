#include "service/time_keeper.hpp"

#include "gpuvm/channel/futex.hpp"

#include <algorithm>
#include <utility>

namespace gpuvm::service {
namespace {

/// A guest counts as a user of its cards for this long after a launch. A worker that is not watched tells nothing
/// else, and its kernels may run for a while.
constexpr Duration user_linger{10'000};
/// The keeper steps this slowly while it divides no card, or once nobody has wanted one for `quick_linger`.
constexpr Duration slow_step_interval{20};
constexpr Duration quick_linger{100};

bool needs_dividing(const TurnOrder::Demands& demands) {
    return demands.size() > 1 &&
           std::ranges::any_of(demands, [](const auto& entry) { return entry.second.percent.has_value(); });
}

void set_gate(worker::Gate& gate, bool is_closed) {
    if (gate.is_closed.exchange(is_closed ? 1 : 0) != 0 && !is_closed) {
        channel::futex_wake(gate.is_closed);
    }
}

} // namespace

TimeClaim::TimeClaim(TimeKeeper& keeper) : keeper_(&keeper), id_(++keeper.claim_count_) {}

void TimeClaim::set_percent(std::optional<unsigned> percent) {
    const std::lock_guard lock(keeper_->mutex_);
    if (std::exchange(percent_, percent) != percent) {
        keeper_->changed_.notify_one();
    }
}

TurnPage::TurnPage(const TimeClaim& claim, std::vector<PciAddress> cards)
    : claim_(&claim), cards_(std::move(cards)), file_(make_sealed_file("gpuvm-turns", sizeof(worker::Turns))),
      mapping_(file_.get(), 0, sizeof(worker::Turns)) {
    cards_.resize(std::min(cards_.size(), turns().gates.size()));
    TimeKeeper& keeper = *claim_->keeper_;
    const std::lock_guard lock(keeper.mutex_);
    // The service has blocked its signals by now, and the thread inherits that.
    if (!keeper.thread_.joinable()) {
        keeper.thread_ = std::thread([&keeper] { keeper.run(); });
    }
    keeper.pages_.insert(this);
    keeper.changed_.notify_one();
}

TurnPage::~TurnPage() {
    const std::lock_guard lock(claim_->keeper_->mutex_);
    claim_->keeper_->pages_.erase(this);
}

void TurnPage::add_demands(std::map<PciAddress, TurnOrder::Demands>& users, Clock::time_point now) {
    last_demand_ = turns().has_launched.exchange(false) ? now : last_demand_;
    for (std::size_t ordinal = 0; ordinal < cards_.size(); ++ordinal) {
        worker::Gate& gate = turns().gates.at(ordinal);
        const bool is_waiting = gate.waiters != 0;
        const bool is_asking = gate.has_launched.exchange(false) || is_waiting;
        const bool is_busy = gate.is_busy;
        last_demand_ = is_asking || is_busy ? now : last_demand_;
        if (last_demand_ && now - *last_demand_ < user_linger) {
            TurnOrder::Demand& demand = users[cards_[ordinal]][claim_->id_];
            demand = {claim_->percent_, demand.is_busy || is_busy, demand.is_asking || is_asking};
        }
    }
}

bool TurnPage::set_gates(const std::map<PciAddress, std::set<TurnOrder::GuestId>>& held) const {
    bool is_watched = false;
    for (std::size_t ordinal = 0; ordinal < cards_.size(); ++ordinal) {
        const auto card = held.find(cards_[ordinal]);
        is_watched = is_watched || card != held.end();
        set_gate(turns().gates.at(ordinal), card != held.end() && card->second.contains(claim_->id_));
    }
    turns().is_watched = is_watched;
    return is_watched;
}

TimeKeeper::~TimeKeeper() {
    if (thread_.joinable()) {
        {
            const std::lock_guard lock(mutex_);
            is_ending_ = true;
        }
        changed_.notify_one();
        thread_.join();
    }
}

void TimeKeeper::run() {
    for (std::unique_lock lock(mutex_); !is_ending_;) {
        if (const auto pause = step(Clock::now())) {
            changed_.wait_for(lock, *pause);
        } else {
            changed_.wait(lock);
        }
    }
}

std::optional<Clock::duration> TimeKeeper::step(Clock::time_point now) {
    std::map<PciAddress, TurnOrder::Demands> present;
    std::map<PciAddress, TurnOrder::Demands> users;
    for (TurnPage* page : pages_) {
        page->add_demands(users, now);
        for (const PciAddress card : page->cards_) {
            present[card][page->claim_->id_].percent = page->claim_->percent_;
        }
    }

    std::map<PciAddress, std::set<TurnOrder::GuestId>> held;
    for (const auto& [card, demands] : users) {
        if (needs_dividing(demands)) {
            held[card] = orders_[card].step(demands, now);
        }
    }
    std::erase_if(orders_, [&](const auto& entry) { return !held.contains(entry.first); });

    bool is_quick = false;
    for (const TurnPage* page : pages_) {
        const bool is_watched = page->set_gates(held);
        is_quick = is_quick || (is_watched && page->last_demand_ && now - *page->last_demand_ < quick_linger);
    }
    if (is_quick) {
        return TurnOrder::step_interval;
    }
    const bool may_divide =
        std::ranges::any_of(present, [](const auto& entry) { return needs_dividing(entry.second); });
    return may_divide ? std::optional(slow_step_interval) : std::nullopt;
}

} // namespace gpuvm::service
