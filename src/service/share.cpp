#include "service/share.hpp"

#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/error.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/text.hpp"
#include "service/meter.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace gpuvm::service {
namespace {

constexpr Duration awake_sample_interval = MemoryGuard::grace;
constexpr Duration parked_sample_interval{1000};
constexpr Duration longest_wake_interval{16};
constexpr std::size_t longest_log_line = 500;

/// The seals keep a worker from truncating the file under the service.
Fd make_ledger_file() {
    Fd file(memfd_create("gpuvm-ledger", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    require(file.get(), "make a ledger");
    require(ftruncate(file.get(), sizeof(channel::Ledger)), "make a ledger");
    require(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL), "seal a ledger");
    return file;
}

std::string share_command(const sharing::ShareRecord& record) {
    return gpuvm_command({"share", gpuvm_domain(record.domain, record.uuid), "--memory", "SIZE"});
}

/// Returns nothing if NVML does not list the process.
std::optional<std::uint64_t> bytes_of(pid_t pid, const std::vector<ProcessUse>& uses) {
    std::optional<std::uint64_t> bytes;
    for (const ProcessUse& use : uses) {
        if (use.pid == static_cast<std::uint64_t>(pid)) {
            bytes = bytes.value_or(0) + use.bytes;
        }
    }
    return bytes;
}

} // namespace

Share::Share(sharing::ShareRecord record, const Path& run_dir, const std::optional<Path>& cgroups, uid_t user,
             const Poller& poller)
    : record_(std::move(record)), user_(user), poller_(&poller),
      file_(sharing::memory_file(record_.uuid, run_dir), record_.file_bytes),
      cache_(run_dir / "cache" / record_.uuid, user), ledger_file_(make_ledger_file()),
      ledger_mapping_(ledger_file_.get(), 0, sizeof(channel::Ledger)) {
    if (cgroups) {
        cgroup_.emplace(*cgroups / record_.uuid);
    }
    if (file_.bytes() != record_.file_bytes) {
        file_.begin_reset(record_.file_bytes);
    }
}

std::uint64_t Share::used_bytes() const {
    std::uint64_t sum = 0;
    for (const auto& worker : workers_) {
        sum += worker ? worker->used_bytes : 0;
    }
    return sum;
}

std::optional<sharing::ShareStatus> Share::status() const {
    if (!terms_) {
        return std::nullopt;
    }
    sharing::ShareStatus status{{{record_.gpus.front(), used_bytes()}},
                                limit_bytes(),
                                used_bytes(),
                                static_cast<unsigned>(worker_count_),
                                terms_->fault};
    status.cards.front().card_bytes = terms_->card ? sharing::shareable_bytes(*terms_->card) : 0;
    return status;
}

void Share::log(std::string_view message, Clock::time_point now) {
    if (log_lines_.take(now)) {
        log::phase("{}: {}", record_.domain, message.substr(0, longest_log_line));
    }
}

void Share::set_record(sharing::ShareRecord record, Clock::time_point now) {
    if (record.gpus.front() != record_.gpus.front()) {
        end_all("this guest's share was moved to another card; start the program again");
        terms_.reset();
        guard_ = {};
    }
    record_ = std::move(record);
    // A guest that starts next needs the new size at once.
    if (file_.bytes() != record_.file_bytes) {
        tidy(now);
    }
}

void Share::set_terms(Terms terms, Clock::time_point now) {
    if (terms == terms_) {
        return;
    }
    log(terms.fault.empty() ? fmt::format("has {} of {}", format_bytes(terms.limit_bytes), record_.gpus.front().str())
                            : terms.fault,
        now);
    guard_.set_limit(terms.limit_bytes, now);
    ledger().limit_bytes = static_cast<std::int64_t>(terms.limit_bytes);
    terms_ = std::move(terms);
    file_.publish(terms_->card, terms_->limit_bytes);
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

void Share::end_for_greed(std::size_t slot, Clock::time_point now) {
    const std::string why = fmt::format("the guest's programs took {} of GPU memory, and its share is {}",
                                        format_bytes(used_bytes()), format_bytes(limit_bytes()));
    log("a worker was ended, because " + why, now);
    kill_worker(slot);
    file_.end_seat(slot, {FarewellResult::out_of_memory,
                          fmt::format("the host ended this program's use of the GPU, because {}; use less memory, "
                                      "or on the host, run: {}",
                                      why, share_command(record_))});
}

void Share::kill_worker(std::size_t slot) {
    if (Worker* worker = workers_.at(slot).get(); worker != nullptr && !worker->is_killed) {
        worker->process.child().kill();
        worker->is_killed = true;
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

void Share::note_boot(const std::array<char, 36>& boot_id) {
    for (std::size_t slot = 0; slot < workers_.size(); ++slot) {
        const channel::Seat& seat = file_.header().seats.at(slot);
        if (seat.state != channel::SeatState::free && seat.boot_id != boot_id) {
            stale_.set(slot);
        }
    }
}

void Share::admit(std::size_t slot, Clock::time_point now) {
    channel::Seat& seat = file_.header().seats.at(slot);
    const bool is_greedy = (worker_count_ > 0 && guard_.is_over()) || guard_.is_barred(now);
    if (!terms_ || file_.is_clearing(slot) || is_greedy || !starts_.take(now)) {
        return;
    }
    note_boot(seat.boot_id);
    if (!terms_->card || terms_->limit_bytes == 0) {
        file_.end_seat(slot,
                       {FarewellResult::devices_unavailable, "the shared GPU is out of service: " + terms_->fault});
        return;
    }
    try {
        clear_account(slot);
        Sandbox sandbox{user_, record_.gpus.front(), terms_->card->uuid, cache_.folder(), {}};
        if (cgroup_) {
            cgroup_->limit_memory(file_.bytes());
            sandbox.cgroup = cgroup_->folder();
        }
        auto worker = std::make_unique<Worker>(sandbox, file_, slot, ledger_file_);
        poller_->watch(worker->process.child().socket());
        workers_.at(slot) = std::move(worker);
    } catch (const Error& error) {
        log(error.what(), now);
        file_.end_seat(slot, {FarewellResult::devices_unavailable,
                              fmt::format("the host has no worker for this program: {}; try again", error.what())});
        return;
    }
    if (worker_count_++ == 0) {
        measurement_ended_ = now;
    }
    last_awake_ = now;
    seat.state = channel::SeatState::serving;
}

void Share::clear_account(std::size_t slot) const {
    channel::Account& account = ledger().accounts.at(slot);
    account.begun_bytes = 0;
    account.finished_bytes = 0;
    account.correction_bytes = 0;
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
        guard_.forget(slot);
        file_.header().used_bytes = used_bytes();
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
    if (worker_count_ > 0 && now - measurement_ended_ > nvml_patience) {
        end_all("the host can no longer measure the shared GPU's memory; on the host, run: nvidia-smi");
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
    for (const auto& worker : workers_) {
        if (worker && worker->request == Request::none && worker->process.take_request()) {
            worker->request = Request::waiting;
        }
    }
}

bool Share::wants_measurement(Clock::time_point now) {
    if (worker_count_ == 0) {
        return false;
    }
    bool is_asked = false;
    bool is_awake = guard_.is_over();
    for (std::size_t slot = 0; slot < workers_.size(); ++slot) {
        if (const Worker* worker = workers_.at(slot).get()) {
            is_asked = is_asked || worker->request != Request::none;
            is_awake = is_awake || ledger().accounts.at(slot).is_parked == 0;
        }
    }
    return now - measurement_begun_ >= (is_awake ? awake_sample_interval : parked_sample_interval) ||
           (is_asked && requests_.take(now));
}

void Share::begin_measurement(Clock::time_point now) {
    measurement_begun_ = now;
    for (std::size_t slot = 0; slot < workers_.size(); ++slot) {
        if (Worker* worker = workers_.at(slot).get()) {
            worker->finished_before = ledger().accounts.at(slot).finished_bytes;
            worker->request = worker->request == Request::none ? Request::none : Request::being_measured;
        }
    }
}

void Share::end_measurement(const std::vector<ProcessUse>& uses, Clock::time_point now) {
    measurement_ended_ = now;
    ledger().limit_bytes = static_cast<std::int64_t>(limit_bytes());
    MemoryGuard::Sample sample{};
    MemoryGuard::Sample allocated{};
    SeatSet listed;
    for (std::size_t slot = 0; slot < workers_.size(); ++slot) {
        Worker* worker = workers_.at(slot).get();
        if (worker == nullptr || !worker->finished_before) {
            continue;
        }
        const auto bytes = bytes_of(worker->process.child().pid(), uses);
        listed[slot] = bytes.has_value();
        worker->used_bytes = bytes.value_or(0);
        allocated.at(slot) = static_cast<std::uint64_t>(*worker->finished_before);
        // The subtraction is unsigned, so that no value from a worker can make it overflow.
        ledger().accounts.at(slot).correction_bytes =
            static_cast<std::int64_t>(worker->used_bytes - allocated.at(slot));
        worker->finished_before.reset();
        if (!worker->is_killed) {
            sample.at(slot) = worker->used_bytes;
            file_.header().seats.at(slot).used_bytes = worker->used_bytes;
        }
    }
    file_.header().used_bytes = used_bytes();

    for (const std::size_t slot : guard_.judge(sample, allocated, measurement_begun_)) {
        end_for_greed(slot, now);
    }
    for (std::size_t slot = 0; slot < workers_.size(); ++slot) {
        if (Worker* worker = workers_.at(slot).get(); worker != nullptr && worker->request == Request::being_measured) {
            worker->request = Request::none;
            worker->process.child().send(
                static_cast<char>(listed[slot] ? channel::Measured::listed : channel::Measured::not_listed));
        }
    }
}

} // namespace gpuvm::service
