#pragma once

#include "gpuvm/base/file.hpp"

#include <optional>
#include <vector>

/// What other hosts may hold for this host's domains. A loan is stored before the other host is asked for anything, and
/// stays until that host has confirmed the end. So no kill and no lost connection leaves a share there for good.
namespace gpuvm {

struct Loan {
    /// The domain's UUID and name.
    std::string uuid;
    std::string domain;
    /// The libvirt URI of the host that has the cards.
    std::string from;
    /// The name under which that host knows this one. It stays if this host gets another name.
    std::string borrower;
    /// The terms that the other host has confirmed. The list is empty if they are not known.
    std::vector<std::string> terms = {};
};

[[nodiscard]] Path loan_path(const Path& state_dir, const std::string& uuid);
/// Returns the UUID of each domain that has a loan.
[[nodiscard]] std::vector<std::string> domains_with_loans(const Path& state_dir);
/// Throws `state-damaged` or `format-newer`.
[[nodiscard]] std::optional<Loan> load_loan(const Path& state_dir, const std::string& uuid);
void store_loan(const Path& state_dir, const Loan& loan);

/// Keeps other commands away from one domain's loan for as long as the result is open. The result converts to false if
/// another command has the loan. The host's lock cannot do this, since two hosts that borrow from each other would then
/// wait for each other.
[[nodiscard]] Fd try_lock_loan(const Path& state_dir, const std::string& uuid);

} // namespace gpuvm
