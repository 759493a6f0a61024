#pragma once

#include "service/card_watch.hpp"
#include "service/control_group.hpp"
#include "service/rate_limit.hpp"
#include "service/terms.hpp"
#include "service/worker_process.hpp"

#include <functional>

namespace gpuvm::service {

/// How often the service reads the seats of a share that has no worker.
inline constexpr Duration vacant_poll_interval{25};

/// Returns the folders with NVIDIA's maths libraries for a worker that is about to start.
using LibraryFinder = std::function<std::vector<Path>()>;

/// Serves one guest: it gives each of its processes a worker, and holds them all to the share's limit on
/// each card.
class Share {
public:
    /// The workers get a cgroup below `cgroups`, if there is one. Throws `system-error`.
    Share(sharing::ShareRecord record, const Path& run_dir, const std::optional<Path>& cgroups, uid_t user,
          const Poller& poller, TimeKeeper& keeper, LibraryFinder find_libraries);

    [[nodiscard]] const sharing::ShareRecord& record() const { return record_; }
    [[nodiscard]] uid_t user() const { return user_; }
    [[nodiscard]] std::uint64_t limit_bytes() const { return cards_.front().limit_bytes(); }
    /// Returns nothing until the share has its terms.
    [[nodiscard]] std::optional<sharing::ShareStatus> status() const;
    /// Returns how soon `poll_seats` is needed again.
    [[nodiscard]] Duration poll_interval(Clock::time_point now) const;

    void set_record(sharing::ShareRecord record, Clock::time_point now);
    void set_terms(Terms terms, Clock::time_point now);
    /// Ends every seat and kills its worker. `why` is the farewell.
    void end_all(const std::string& why);
    /// Ends the share for good, and removes its file.
    void remove();

    /// Wakes, starts and kills workers, and frees the seats of dead processes.
    void poll_seats(Clock::time_point now);
    /// Does the slower chores: the workers' output, a damaged file, and a guest that has stopped.
    void tidy(Clock::time_point now);
    /// Tells the share that a child of the service has ended, which may be one of its workers.
    void note_death(pid_t pid, int wait_status, Clock::time_point now);
    /// Logs a line about this share, unless there have been too many.
    void log(std::string_view message, Clock::time_point now);

    void read_requests();
    /// These three are CardWatch's, for a card of the share.
    [[nodiscard]] bool wants_measurement(PciAddress gpu, Clock::time_point now);
    void begin_measurement(PciAddress gpu, Clock::time_point now);
    void end_measurement(PciAddress gpu, const std::vector<ProcessUse>& uses, Clock::time_point now);

private:
    struct Worker {
        Worker(const Sandbox& sandbox, const MemoryFile& file, std::size_t slot, const Fd& ledger,
               const TimeClaim& claim, std::shared_ptr<Mps> mps)
            : process(sandbox, file, slot, ledger, claim, std::move(mps)) {}

        WorkerProcess process;
        bool is_killed = false;
        /// True from its request for a measurement until the answer.
        bool is_waiting = false;
    };

    [[nodiscard]] channel::Ledger& ledger() const { return ledger_mapping_.as<channel::Ledger>(); }
    [[nodiscard]] CardWatch& watch_of(PciAddress gpu);
    void watch_cards();
    void publish_use();
    /// Returns why no worker can start on these cards, or an empty text.
    [[nodiscard]] std::string why_not_served(const channel::CardList& cards) const;
    void admit(std::size_t slot, Clock::time_point now);
    void start_worker(std::size_t slot, const channel::CardList& cards, Clock::time_point now);
    void end_for_greed(std::size_t slot, PciAddress gpu, Clock::time_point now);
    void kill_worker(std::size_t slot);
    void clear_account(std::size_t slot) const;
    void log_output(Worker& worker, Clock::time_point now);

    sharing::ShareRecord record_;
    uid_t user_;
    const Poller* poller_;
    TimeClaim time_claim_;
    LibraryFinder find_libraries_;
    MemoryFile file_;
    CompilerCache cache_;
    std::optional<ControlGroup> cgroup_;
    Fd ledger_file_;
    Mapping ledger_mapping_;
    std::optional<Terms> terms_;
    /// These are in the record's order.
    std::vector<CardWatch> cards_;
    std::array<std::unique_ptr<Worker>, channel::slot_count> workers_;
    std::size_t worker_count_ = 0;
    /// The seats whose marks look alive, although their guest has been reset.
    SeatSet stale_;
    Clock::time_point last_awake_;
    RateLimit starts_{Duration(100), 64};
    RateLimit clearings_{Duration(50), 64};
    RateLimit log_lines_{Duration(6000), 30};
};

} // namespace gpuvm::service
