#pragma once

#include "gpuvm/sharing/service_status.hpp"
#include "service/stream/login.hpp"
#include "service/stream/wire.hpp"

namespace gpuvm::service::stream {

/// Returns the status of a share that is out of service for that reason.
[[nodiscard]] sharing::ShareStatus unserved(const sharing::ShareRecord& record, std::string fault);

/// Keeps a connection to a share's lender, and so knows its cards and its status before any program connects.
class Watcher {
public:
    explicit Watcher(sharing::ShareRecord record);

    /// Reads from the connection, or makes a new one after a pause. Returns whether there is news.
    bool poll(Clock::time_point now);
    /// Ends that pause, unless the last attempt was only a moment ago.
    void hurry();
    void note_death(pid_t pid, int wait_status);

    /// Returns nothing until the first attempt to connect has worked or failed.
    [[nodiscard]] const std::optional<sharing::ShareStatus>& status() const { return status_; }
    /// Returns the share as the lender last served it. Before that, the cards have no description.
    [[nodiscard]] const ShareView& view() const { return view_; }

private:
    struct Link {
        explicit Link(const sharing::ShareRecord& record)
            : login(record), wire(login.connection().get(), login.connection().get()) {}

        Login login;
        Wire wire;
    };

    bool read_link(Link& link, Clock::time_point now);
    void take_description(Frame frame, const std::string& lender);
    void fail(std::string fault, Clock::time_point now);

    sharing::ShareRecord record_;
    std::unique_ptr<Link> link_;
    std::optional<sharing::ShareStatus> status_;
    ShareView view_ = {};
    Clock::time_point failed_;
    Duration pause_ = {};
};

} // namespace gpuvm::service::stream
