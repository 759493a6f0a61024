#pragma once

#include "engine/store/loans.hpp"
#include "gpuvm/base/error.hpp"
#include "gpuvm/sharing/service_status.hpp"

/// Runs gpuvm on the host that has a share's cards. The login is root's own, as that of the share service is, so a
/// login that would fail there fails here first. Each function throws that gpuvm's error, or else `needs-root`,
/// `libvirt-unreachable` or `remote-outdated`.
namespace gpuvm {

/// What the other host's `gpuvm lend` has done, or in a dry run would do.
struct LenderAnswer {
    /// The share's cards. There are none after its end.
    std::vector<PciAddress> gpus;
    /// The description of each step that changes something.
    std::vector<std::string> steps;
    std::vector<std::string> reasons;
    Findings warnings;
};

/// Returns the options of `gpuvm lend` that ask for the cards and the terms of this record.
[[nodiscard]] std::vector<std::string> lend_terms(const sharing::ShareRecord& record);

/// Runs `gpuvm lend` for the loan. `arguments` follow the domain's UUID.
[[nodiscard]] LenderAnswer run_lend(const Loan& loan, const std::vector<std::string>& arguments);

} // namespace gpuvm
