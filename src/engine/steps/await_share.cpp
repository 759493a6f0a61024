#include "engine/steps/await_share.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/process/watchdog.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

/// The service asks NVML first, which can take many seconds on a host whose cards are asleep.
constexpr Duration share_service_limit = std::chrono::seconds(90);
/// A fault that the service reports at first may be that of the record before.
constexpr Duration share_fault_patience = std::chrono::seconds(3);
/// The service logs in to another host again only after a pause, and reports the earlier fault until then.
constexpr Duration lender_fault_patience = std::chrono::seconds(30);

[[noreturn]] void throw_share_failed(const sharing::ShareRecord& record, const std::string& cause) {
    throw Error(
        codes::share_failed, fmt::format("the share service does not serve the share of domain '{}'", record.domain),
        cause,
        fmt::format("remove the cause, and run the command again; to read the service's log, run: journalctl -u {}",
                    sharing::service_unit));
}

} // namespace

void await_share(const HostControl& host, const sharing::ShareRecord& record) {
    const auto start = Clock::now();
    for (;; pause_for(std::chrono::milliseconds(20))) {
        const std::optional<sharing::ServiceStatus> service = host.share_service();
        const sharing::ShareStatus status =
            service && service->contains(record.uuid) ? service->at(record.uuid) : sharing::ShareStatus();
        const bool is_current = status.gpus() == record.gpus && status.memory_bytes == record.memory_bytes;
        if (is_current && status.fault.empty() && host.share_file_size(record.uuid) == record.file_bytes) {
            return;
        }
        const auto waited = Clock::now() - start;
        const Duration local_patience = is_current ? share_fault_patience : share_service_limit;
        if (!status.fault.empty() && waited >= (record.from.empty() ? local_patience : lender_fault_patience)) {
            throw_share_failed(record, status.fault);
        }
        if (waited >= share_service_limit) {
            throw_share_failed(record, service
                                           ? "the service has not taken the share up; it may watch another state folder"
                                           : "the service is not running");
        }
    }
}

} // namespace gpuvm
