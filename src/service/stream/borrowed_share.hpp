#pragma once

#include "service/rate_limit.hpp"
#include "service/stream/relay.hpp"
#include "service/stream/watcher.hpp"

namespace gpuvm::service::stream {

/// Serves one guest whose cards are on another host: it gives each of its processes a relay and a connection. The
/// other host has the workers, and enforces the limits.
class BorrowedShare {
public:
    /// Throws `system-error`.
    BorrowedShare(sharing::ShareRecord record, const Path& run_dir);

    /// Returns nothing until the first attempt to reach the other host has worked or failed.
    [[nodiscard]] const std::optional<sharing::ShareStatus>& status() const { return watcher_.status(); }

    void set_record(sharing::ShareRecord record);
    /// Ends every seat and its connection. `why` is the farewell.
    void end_all(const std::string& why);
    /// Ends the share for good, and removes its file.
    void remove();

    /// Starts and ends relays, frees the seats of dead processes, and follows the other host's news.
    void poll(Clock::time_point now);
    /// Does the slower chores: a damaged file, and a guest that has stopped.
    void tidy(Clock::time_point now);
    /// Tells the share that a child of the service has ended, which may be one of its own.
    void note_death(pid_t pid, int wait_status);
    /// Logs a line about this share, unless there have been too many.
    void log(std::string_view message, Clock::time_point now);

private:
    struct Link {
        Link(const sharing::ShareRecord& record, const MemoryFile& file, std::size_t slot)
            : login(record), relay(record.uuid, file, slot, login.connection()) {}

        Login login;
        RelayProcess relay;
        bool is_killed = false;
        /// The relay's wait status, once it has ended. The seat can be cleared only after that.
        std::optional<int> relay_status;
    };

    void publish(Clock::time_point now);
    void admit(std::size_t slot, Clock::time_point now);
    void kill_link(std::size_t slot);
    void drop_link_if_ended(std::size_t slot, Clock::time_point now);

    sharing::ShareRecord record_;
    MemoryFile file_;
    Watcher watcher_;
    /// The last line about the share's state in the log.
    std::string logged_;
    std::array<std::unique_ptr<Link>, channel::slot_count> links_;
    /// The seats whose marks look alive, although their guest has been reset.
    SeatSet stale_;
    /// By default, sshd refuses some logins while more than 10 are under way.
    RateLimit logins_{Duration(250), 8};
    RateLimit clearings_{Duration(50), 64};
    RateLimit log_lines_{Duration(6000), 30};
};

} // namespace gpuvm::service::stream
