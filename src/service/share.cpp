#include "service/share.hpp"

#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/error.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/text.hpp"

#include <unistd.h>

#include <numeric>

namespace gpuvm::service {
namespace {

constexpr Duration longest_wake_interval{16};
constexpr std::size_t longest_log_line = 500;

std::string share_command(const sharing::ShareRecord& record) {
    return gpuvm_command({"share", gpuvm_domain(record.domain, record.uuid), "--memory", "SIZE"});
}

/// Returns the cards that a seat asks for, or nothing if the list is not a choice of the share's cards.
std::optional<channel::CardList> chosen_cards(channel::CardList asked, std::size_t card_count) {
    if (asked.count == 0) {
        asked.count = static_cast<std::uint8_t>(card_count);
        std::iota(asked.cards.begin(), asked.cards.end(), 0);
    }
    const auto is_valid = [&](std::uint8_t card) {
        return card < card_count && std::ranges::count(asked.indexes(), card) == 1;
    };
    return asked.count <= card_count && std::ranges::all_of(asked.indexes(), is_valid) ? std::optional(asked)
                                                                                       : std::nullopt;
}

} // namespace

Share::Share(sharing::ShareRecord record, const Path& run_dir, const std::optional<Path>& cgroups, uid_t user,
             const Poller& poller, TimeKeeper& keeper, LibraryFinder find_libraries)
    : record_(std::move(record)), user_(user), poller_(&poller), time_claim_(keeper),
      find_libraries_(std::move(find_libraries)),
      file_(sharing::memory_file(record_.uuid, run_dir), record_.file_bytes),
      cache_(run_dir / "cache" / record_.uuid, user),
      ledger_file_(make_sealed_file("gpuvm-ledger", sizeof(channel::Ledger))),
      ledger_mapping_(ledger_file_.get(), 0, sizeof(channel::Ledger)) {
    watch_cards();
    time_claim_.set_percent(record_.compute_percent);
    if (cgroups) {
        cgroup_.emplace(*cgroups / record_.uuid);
    }
    if (file_.bytes() != record_.file_bytes) {
        file_.begin_reset(record_.file_bytes);
    }
}

void Share::watch_cards() {
    cards_.clear();
    for (std::size_t index = 0; index < record_.gpus.size(); ++index) {
        cards_.emplace_back(ledger(), index);
    }
}

CardWatch& Share::watch_of(PciAddress gpu) {
    return cards_.at(static_cast<std::size_t>(std::ranges::find(record_.gpus, gpu) - record_.gpus.begin()));
}

std::optional<sharing::ShareStatus> Share::status() const {
    if (!terms_) {
        return std::nullopt;
    }
    sharing::ShareStatus status{{}, limit_bytes(), 0, static_cast<unsigned>(worker_count_), terms_->fault};
    for (std::size_t index = 0; index < cards_.size(); ++index) {
        const auto& card = terms_->cards.at(index);
        const std::uint64_t used = cards_[index].used_bytes();
        status.cards.push_back({record_.gpus.at(index), used, card ? sharing::shareable_bytes(*card) : 0});
        status.used_bytes = std::max(status.used_bytes, used);
    }
    return status;
}

void Share::publish_use() {
    for (std::size_t index = 0; index < channel::max_cards; ++index) {
        file_.header().used_bytes.at(index) = index < cards_.size() ? cards_[index].used_bytes() : 0;
    }
}

void Share::log(std::string_view message, Clock::time_point now) {
    if (log_lines_.take(now)) {
        log::phase("{}: {}", record_.domain, message.substr(0, longest_log_line));
    }
}

void Share::set_record(sharing::ShareRecord record, Clock::time_point now) {
    const bool has_moved = record.gpus != record_.gpus;
    record_ = std::move(record);
    time_claim_.set_percent(record_.compute_percent);
    if (has_moved) {
        end_all("this guest's share was moved to other cards; start the program again");
        terms_.reset();
        watch_cards();
        publish_use();
    }
    // A guest that starts next needs the new size at once.
    if (file_.bytes() != record_.file_bytes) {
        tidy(now);
    }
}

void Share::set_terms(Terms terms, Clock::time_point now) {
    if (terms == terms_) {
        return;
    }
    log(terms.fault.empty() ? fmt::format("has {} of {}{}", format_bytes(terms.limit_bytes),
                                          record_.gpus.size() > 1 ? "each of " : "", join(record_.gpus))
                            : terms.fault,
        now);
    std::vector<channel::Card> described = file_.cards();
    described.resize(cards_.size());
    for (std::size_t index = 0; index < cards_.size(); ++index) {
        cards_[index].set_limit(terms.limit_bytes, now);
        // A card whose meter has failed keeps its description.
        if (const auto& card = terms.cards.at(index)) {
            described[index] = header_form(*card);
        }
    }
    ledger().limit_bytes = static_cast<std::int64_t>(terms.limit_bytes);
    terms_ = std::move(terms);
    file_.publish(described, terms_->limit_bytes);
}

void Share::end_all(const std::string& why) {
    for (std::size_t slot = 0; slot < workers_.size(); ++slot) {
        kill_worker(slot);
        file_.end_seat(slot, {FarewellResult::devices_unavailable, why});
    }
}

void Share::remove() {
    end_all("this guest's share of the GPU was taken away; to get one again, on the host, run: " +
            share_command(record_));
    unlink(file_.path().c_str());
}

void Share::end_for_greed(std::size_t slot, PciAddress gpu, Clock::time_point now) {
    const std::string why =
        fmt::format("the guest's programs took {} of the GPU {}, and its share is {}",
                    format_bytes(watch_of(gpu).used_bytes()), gpu.str(), format_bytes(limit_bytes()));
    log("a worker was ended, because " + why, now);
    kill_worker(slot);
    file_.end_seat(slot, {FarewellResult::out_of_memory,
                          fmt::format("the host ended this program's use of the GPU, because {}; use less memory, "
                                      "or on the host, run: {}",
                                      why, share_command(record_))});
}

void Share::kill_worker(std::size_t slot) {
    if (Worker* worker = workers_.at(slot).get(); worker != nullptr && !worker->is_killed) {
        worker->process.kill();
        worker->is_killed = true;
        for (CardWatch& card : cards_) {
            card.note_kill(slot);
        }
    }
}

// The interval goes on growing as a worker's own sleeps did before it parked. So a call is late by at most a small
// part of the pause before it, and an idle share costs little.
Duration Share::poll_interval(Clock::time_point now) const {
    constexpr auto shortest = std::chrono::ceil<Duration>(channel::wake_interval);
    constexpr int pause_divisor = 64;
    if (file_.is_clearing()) {
        return shortest;
    }
    if (worker_count_ == 0) {
        return vacant_poll_interval;
    }
    return std::clamp(std::chrono::floor<Duration>((now - last_awake_) / pause_divisor), shortest,
                      longest_wake_interval);
}

void Share::poll_seats(Clock::time_point now) {
    using State = channel::LifeMark::State;
    stale_ &= ~file_.finish_clearing();
    SeatSet dead;
    for (std::size_t slot = 0; slot < workers_.size(); ++slot) {
        const channel::Seat& seat = file_.header().seats.at(slot);
        const State state = stale_[slot] ? State::dead : channel::LifeMark::state_of(seat.client_mark);
        if (workers_.at(slot) && state == State::alive) {
            channel::wake_if_called(ledger().accounts.at(slot), seat);
            last_awake_ = ledger().accounts.at(slot).is_parked == 0 ? now : last_awake_;
        } else if (workers_.at(slot)) {
            kill_worker(slot);
        } else if (state == State::dead) {
            dead.set(slot);
        } else if (state == State::alive && seat.state == channel::SeatState::asking) {
            admit(slot, now);
        } else if (state == State::alive && seat.state == channel::SeatState::serving) {
            file_.end_seat(slot, {FarewellResult::devices_unavailable,
                                  "this program's worker on the host is gone, as it is after the guest was saved and "
                                  "restored; start the program again"});
        }
    }
    if (dead.any() && !file_.is_clearing() && clearings_.take(now)) {
        file_.begin_clearing(dead);
    }
}

std::string Share::why_not_served(const channel::CardList& cards) const {
    const Terms& terms = terms_.value();
    const bool has_all =
        std::ranges::all_of(cards.indexes(), [&](std::size_t card) { return terms.cards.at(card).has_value(); });
    const bool lacks_mps = record_.mps && !terms.mps;
    return has_all && !lacks_mps && terms.limit_bytes != 0 ? "" : "the shared GPU is out of service: " + terms.fault;
}

void Share::admit(std::size_t slot, Clock::time_point now) {
    channel::Seat& seat = file_.header().seats.at(slot);
    const auto cards = chosen_cards(seat.cards, cards_.size());
    const bool is_greedy =
        cards && std::ranges::any_of(cards->indexes(), [&](std::size_t card) { return cards_[card].is_greedy(now); });
    if (!terms_ || (terms_->mps && terms_->mps->is_starting()) || file_.is_clearing(slot) || is_greedy ||
        !starts_.take(now)) {
        return;
    }
    stale_ |= file_.seats_of_other_boots(seat);
    if (!cards) {
        file_.end_seat(slot, {FarewellResult::devices_unavailable,
                              "this program has asked for a GPU that the guest's share does not have; start it again"});
        return;
    }
    if (const std::string why = why_not_served(*cards); !why.empty()) {
        file_.end_seat(slot, {FarewellResult::devices_unavailable, why});
        return;
    }
    try {
        start_worker(slot, *cards, now);
        seat.state = channel::SeatState::serving;
    } catch (const Error& error) {
        log(error.what(), now);
        file_.end_seat(slot, {FarewellResult::devices_unavailable,
                              fmt::format("the host has no worker for this program: {}", error.what())});
    }
}

void Share::start_worker(std::size_t slot, const channel::CardList& cards, Clock::time_point now) {
    clear_account(slot);
    ledger().accounts.at(slot).cards = cards;
    Sandbox sandbox{user_, {}, cache_.folder()};
    for (const std::size_t card : cards.indexes()) {
        sandbox.cards.push_back({record_.gpus.at(card), terms_.value().cards.at(card).value().uuid});
    }
    sandbox.library_folders = find_libraries_();
    if (cgroup_) {
        cgroup_->limit_memory(file_.bytes());
        sandbox.cgroup = cgroup_->folder();
    }
    auto worker = std::make_unique<Worker>(sandbox, file_, slot, ledger_file_, time_claim_, terms_.value().mps);
    poller_->watch(worker->process.child().socket());
    for (const std::size_t card : cards.indexes()) {
        cards_.at(card).add(slot, worker->process.child().pid(), now);
    }
    workers_.at(slot) = std::move(worker);
    ++worker_count_;
    last_awake_ = now;
}

void Share::clear_account(std::size_t slot) const {
    channel::Account& account = ledger().accounts.at(slot);
    for (channel::Tally& tally : account.tallies) {
        tally.begun_bytes = 0;
        tally.finished_bytes = 0;
        tally.correction_bytes = 0;
    }
    account.is_parked = 0;
    account.parked_at = 0;
    for (std::size_t chunk = 0; chunk < (file_.bytes() - channel::window_offset) / channel::chunk_bytes; ++chunk) {
        auto mark = static_cast<std::uint8_t>(slot + 1);
        ledger().pinned_by.at(chunk).compare_exchange_strong(mark, 0);
    }
}

void Share::log_output(Worker& worker, Clock::time_point now) {
    const std::string output = worker.process.take_output();
    for (const std::string_view line : split(output, '\n')) {
        if (!line.empty()) {
            log(fmt::format("worker {} says: {}", worker.process.child().pid(), line), now);
        }
    }
}

void Share::note_death(pid_t pid, int wait_status, Clock::time_point now) {
    for (std::size_t slot = 0; slot < workers_.size(); ++slot) {
        if (!workers_.at(slot) || workers_.at(slot)->process.child().pid() != pid) {
            continue;
        }
        const std::unique_ptr<Worker> worker = std::move(workers_.at(slot));
        --worker_count_;
        clear_account(slot);
        for (CardWatch& card : cards_) {
            card.remove(slot);
        }
        publish_use();
        log_output(*worker, now);
        if (!worker->is_killed) {
            const Farewell farewell = worker->process.explain_death(wait_status);
            log(fmt::format("worker {}: {}", pid, farewell.text), now);
            file_.end_seat(slot, farewell);
        }
    }
}

void Share::tidy(Clock::time_point now) {
    file_.mend();
    for (const auto& worker : workers_) {
        if (worker) {
            log_output(*worker, now);
        }
    }
    for (std::size_t slot = 0; slot < workers_.size(); ++slot) {
        if (std::ranges::any_of(cards_, [&](const CardWatch& card) { return card.is_blind(now) && card.has(slot); })) {
            kill_worker(slot);
            file_.end_seat(slot,
                           {FarewellResult::devices_unavailable,
                            "the host can no longer measure the shared GPU's memory; on the host, run: nvidia-smi"});
        }
    }
    if (file_.is_clearing()) {
        return;
    }
    if (worker_count_ == 0) {
        if (file_.is_used() || file_.bytes() != record_.file_bytes) {
            file_.begin_reset(record_.file_bytes);
        }
        return;
    }
    // QEMU was killed or the guest has stopped, and no kernel has marked these seats.
    if (file_.is_abandoned()) {
        for (std::size_t slot = 0; slot < workers_.size(); ++slot) {
            stale_[slot] = stale_[slot] || workers_.at(slot) != nullptr;
        }
    }
}

void Share::read_requests() {
    for (std::size_t slot = 0; slot < workers_.size(); ++slot) {
        Worker* worker = workers_.at(slot).get();
        if (worker != nullptr && !worker->is_waiting && worker->process.take_request()) {
            worker->is_waiting = true;
            for (CardWatch& card : cards_) {
                card.note_request(slot);
            }
        }
    }
}

bool Share::wants_measurement(PciAddress gpu, Clock::time_point now) {
    return watch_of(gpu).wants_measurement(now);
}

void Share::begin_measurement(PciAddress gpu, Clock::time_point now) {
    watch_of(gpu).begin_measurement(now);
}

void Share::end_measurement(PciAddress gpu, const std::vector<ProcessUse>& uses, Clock::time_point now) {
    ledger().limit_bytes = static_cast<std::int64_t>(limit_bytes());
    for (const std::size_t slot : watch_of(gpu).end_measurement(uses, now)) {
        end_for_greed(slot, gpu, now);
    }
    publish_use();
    for (std::size_t slot = 0; slot < workers_.size(); ++slot) {
        Worker* worker = workers_.at(slot).get();
        if (worker == nullptr || worker->is_killed) {
            continue;
        }
        bool is_owed = false;
        unsigned listed = 0;
        for (std::size_t index = 0; index < cards_.size(); ++index) {
            file_.header().seats.at(slot).used_bytes.at(index) = cards_[index].used_bytes(slot);
            is_owed = is_owed || cards_[index].owes(slot);
            listed |= cards_[index].is_listed(slot) ? 1U << index : 0;
        }
        if (!is_owed && std::exchange(worker->is_waiting, false)) {
            worker->process.child().send(static_cast<char>(listed));
        }
    }
}

} // namespace gpuvm::service
