#pragma once

#include "service/child.hpp"
#include "service/memory_file.hpp"

/// The process that stands in for a worker on the guest's host. It copies between one seat and one connection.
namespace gpuvm::service::stream {

class RelayProcess {
public:
    /// `connection` leads to `gpuvm-share stream` on the lender. Throws `system-error`.
    RelayProcess(const std::string& uuid, const MemoryFile& file, std::size_t slot, const Fd& connection);

    [[nodiscard]] const Child& child() const { return child_; }

    /// The rest is for a relay that has ended. This returns nothing if only the connection's end has ended it.
    /// `lender` is the other host's name.
    [[nodiscard]] std::optional<Farewell> explain_death(int wait_status, const std::string& lender) const;
    /// Returns whether the lender had answered before the connection ended.
    [[nodiscard]] static bool was_connected(int wait_status);

private:
    Child child_;
};

/// The body of `gpuvm-share relay`.
[[noreturn]] void run_relay(const std::vector<std::string>& arguments);

} // namespace gpuvm::service::stream
