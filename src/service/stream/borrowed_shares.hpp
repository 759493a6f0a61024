#pragma once

#include "service/record_watch.hpp"
#include "service/stream/borrowed_share.hpp"

namespace gpuvm::service::stream {

/// Returns whether a record that has been read names cards of another host.
[[nodiscard]] inline bool is_borrowed(const WatchedRecord& watched) {
    return watched.record && !watched.record->from.empty();
}

/// All shares of this host whose cards are on other hosts. No failure of one reaches the others.
class BorrowedShares {
public:
    explicit BorrowedShares(Path run_dir) : run_dir_(std::move(run_dir)) {}

    /// Ends the shares whose records are gone, or now name this host's cards.
    void keep_only(const std::map<std::string, WatchedRecord>& records, Clock::time_point now);
    /// Starts to serve a record, or follows its change. Throws `system-error`.
    void follow(const sharing::ShareRecord& record, Clock::time_point now);
    /// Adds the status of each share that has one, unless `all` has an entry for it.
    void add_status(sharing::ServiceStatus& all) const;

    /// Calls `work` with each BorrowedShare.
    template <typename Work>
    void each(Clock::time_point now, Work work) {
        for (auto& entry : shares_) {
            try {
                work(entry.second);
            } catch (const std::exception& exception) {
                entry.second.log(exception.what(), now);
            }
        }
    }

private:
    Path run_dir_;
    std::map<std::string, BorrowedShare> shares_;
};

} // namespace gpuvm::service::stream
