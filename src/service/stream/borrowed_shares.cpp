#include "service/stream/borrowed_shares.hpp"

namespace gpuvm::service::stream {

void BorrowedShares::keep_only(const std::map<std::string, WatchedRecord>& records, Clock::time_point now) {
    for (auto entry = shares_.begin(); entry != shares_.end();) {
        const auto watched = records.find(entry->first);
        if (watched == records.end()) {
            entry->second.log("has no share any more", now);
            entry->second.remove();
        } else if (watched->second.record && !is_borrowed(watched->second)) {
            entry->second.end_all("this guest's share was moved to another card; start the program again");
        } else {
            ++entry;
            continue;
        }
        entry = shares_.erase(entry);
    }
}

void BorrowedShares::follow(const sharing::ShareRecord& record, Clock::time_point now) {
    BorrowedShare& share = shares_.try_emplace(record.uuid, record, run_dir_).first->second;
    share.set_record(record);
    share.tidy(now); // A guest that starts next needs the file's new size at once.
}

void BorrowedShares::add_status(sharing::ServiceStatus& all) const {
    for (const auto& [uuid, share] : shares_) {
        if (const auto& status = share.status()) {
            all.try_emplace(uuid, *status);
        }
    }
}

} // namespace gpuvm::service::stream
